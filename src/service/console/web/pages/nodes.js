import {h} from '../dom.js';
import {short} from '../format.js';
import {badge, heading, note, panel} from '../parts.js';
import {numbers, table} from '../table.js';

function rate(title, name, kind) {
  const value = node => node.per_second?.[name] ?? 0;
  return {title, kind: `number ${kind}`, value, cell: node => short(value(node))};
}

export default {
  title: 'Nodes',
  view({survey: {broker, nodes}}) {
    const nameOf = node => node.name || (node.asked && broker.name) || node.id;
    const columns = [
      {title: 'Node', kind: 'wraps', value: nameOf, cell: node => [nameOf(node), node.asked && [' ', badge('this one', 'dim')]]},
      {title: 'State', kind: 'wraps', cell: node => (node.error ? [badge('not answering', 'red'), ' ', node.error] : badge('answering', 'green'))},
      {title: 'Address', kind: 'minor', cell: node => h('code', {}, node.url || (node.asked && broker.url))},
      rate('In/s', 'published', ''),
      rate('Out/s', 'delivered', 'minor'),
      numbers('Published', node => node.totals?.published ?? 0, 'minor'),
      numbers('Actors', node => node.actors ?? 0, 'minor'),
      numbers('Unhandled mail', node => node.dead_letters ?? 0, 'minor'),
    ];
    return [
      heading('Nodes'),
      panel(table({name: 'Nodes', columns, rows: nodes, key: node => node.id})),
      nodes.length === 1 && note('Brokers that are started with the same --store form a cluster, and all appear here.'),
    ];
  },
};
