import {channelTable, isInternal, leftOut, noChannels} from '../listings.js';
import {button, empty, heading, panel, search} from '../parts.js';
import {refine} from '../route.js';

export default {
  title: 'Channels',
  match: query => query.match,
  view({survey, query}) {
    const rows = survey.channels.filter(each => query.internal || query.match || !isInternal(each));
    const none = query.match ? empty('No channel matches', `No address holds “${query.match}”.`)
      : noChannels(survey.broker);
    return [
      heading('Channels', search('Search addresses', query),
        button('Internal channels', () => refine({internal: query.internal ? '' : 'yes'}), Boolean(query.internal))),
      rows.length ? panel(channelTable(rows, survey.broker.now), leftOut(survey)) : none,
    ];
  },
};
