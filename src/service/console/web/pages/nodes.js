import {h} from '../dom.js';
import {moment, nodeName, short} from '../format.js';
import {badge, heading, note, nothing, panel, surveyAge} from '../parts.js';
import {numbers, table} from '../table.js';

function rate(title, name, kind) {
  const value = node => node.per_second?.[name] ?? 0;
  return {title, kind: `number ${kind}`, value, cell: node => short(value(node))};
}

function stateOf({lapsed, error}) {
  if (lapsed) return [badge('down', 'red'), ` Its lease ran out at ${moment(lapsed)}, and the others took over its share.`];
  return error ? [badge('not answering', 'red'), ' ', error] : badge('answering', 'green');
}

// A node that does not answer has no figures, which is not the same as zeros.
const ifAnswering = column => ({...column, cell: node => (node.error ? nothing : column.cell(node))});

export default {
  title: 'Nodes',
  view({survey}) {
    const {broker, nodes} = survey;
    const nameOf = node => nodeName(node, broker);
    const columns = [
      {title: 'Node', kind: 'wraps', value: nameOf, cell: node => [nameOf(node), node.asked && [' ', badge('this one', 'dim')]]},
      {title: 'State', kind: 'wraps', cell: stateOf},
      {title: 'Address', kind: 'minor', cell: node => h('code', {}, node.url || (node.asked && broker.url))},
      ...[
        rate('In/s', 'published', ''),
        rate('Out/s', 'delivered', 'minor'),
        numbers('Published', node => node.totals?.published ?? 0, 'minor'),
        numbers('Actors', node => node.actors ?? 0, 'minor'),
        numbers('Unhandled mail', node => node.dead_letters ?? 0, 'minor'),
      ].map(ifAnswering),
    ];
    return [
      heading('Nodes', surveyAge(survey)),
      panel(table({name: 'Nodes', columns, rows: nodes, key: node => node.id})),
      nodes.some(node => node.lapsed) && note('A node that is down stays here for an hour, or until it is started again.'),
      nodes.length === 1 && note('Brokers that are started with the same --store form a cluster, and all appear here.'),
    ];
  },
};
