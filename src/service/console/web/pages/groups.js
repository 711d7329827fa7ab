import {ask} from '../api.js';
import {client, groupLayout} from '../listings.js';
import {empty, heading, panel, search, surveyAge} from '../parts.js';
import {brokerTable, paging} from '../table.js';

const USUAL = {sort: 'backlog', order: 'down'};

export default {
  title: 'Groups',
  load: (query, survey, signal) => ask('groups', {...paging(query, USUAL), match: query.match}, signal),
  view({survey, query, data}) {
    const match = query.match?.trim(), chosen = paging(query, USUAL);
    const none = match ? empty('No group matches', `No group has “${match}” in its name or in its stream’s address.`)
      : empty('No groups yet', 'A group shares a stream among its consumers, and remembers what they have acked.',
        `${client(survey.broker)} sub stream:hello --group readers`);
    return [
      heading('Groups', surveyAge(survey), search('Search groups and streams')),
      data.matched ? panel(brokerTable(groupLayout(data.rows, survey.broker.now), data, chosen)) : none,
    ];
  },
};
