import {client, groupTable, groupsOf, leftOut} from '../listings.js';
import {empty, heading, panel, search} from '../parts.js';

export default {
  title: 'Groups',
  match: query => query.match,
  view({survey, query}) {
    const rows = groupsOf(survey.channels);
    const none = query.match ? empty('No group matches', `No stream with “${query.match}” in its address has one.`)
      : empty('No groups yet', 'A group shares a stream among its consumers, and remembers what they have acked.',
        `${client(survey.broker)} sub stream:hello --group readers`);
    return [
      heading('Groups', search('Search streams', query)),
      rows.length ? panel(groupTable(rows, survey.broker.now), leftOut(survey)) : none,
    ];
  },
};
