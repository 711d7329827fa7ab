import {askChannels, channelLayout, noChannels} from '../listings.js';
import {button, empty, heading, panel, search, surveyAge} from '../parts.js';
import {refine} from '../route.js';
import {brokerTable, paging} from '../table.js';

const USUAL = {sort: 'address', order: 'up'};

export default {
  title: 'Channels',
  load: (query, survey, signal) =>
    askChannels({...paging(query, USUAL), match: query.match, internal: query.internal}, survey, signal),
  view({survey, query, data}) {
    const match = query.match?.trim(), chosen = paging(query, USUAL);
    const none = match ? empty('No channel matches', `No address or group holds “${match}”.`) : noChannels(survey.broker);
    return [
      heading('Channels', surveyAge(survey), search('Search addresses and groups'),
        button('Internal channels', () => refine({internal: query.internal ? '' : 'yes', skip: ''}), Boolean(query.internal))),
      data.matched ? panel(brokerTable(channelLayout(data.rows, survey.broker.now), data, chosen)) : none,
    ];
  },
};
