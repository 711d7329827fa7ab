import {ask} from '../api.js';
import {count, plural, sum} from '../format.js';
import {badge, card, empty, gauge, heading, panel} from '../parts.js';
import {numbers, table} from '../table.js';

const nameOf = row => `${row.app} / ${row.name}`;

function byProjector(partitions) {
  const all = new Map(partitions.map(row => [nameOf(row), []]));
  for (const row of partitions) all.get(nameOf(row)).push(row);
  return [...all].map(([name, parts]) => ({name, parts, lag: sum(parts, part => part.lag)}));
}

function stateOf({parts, lag}) {
  if (parts.some(part => part.state === 'stuck')) return badge('stuck', 'red');
  if (parts.some(part => part.state === 'unknown')) return badge('not answering', 'red');
  if (parts.some(part => part.state === 'rebuilding')) return badge('rebuilding', 'amber');
  return lag ? badge('working', 'blue') : badge('caught up', 'green');
}

function projectors(rows) {
  const most = rows.reduce((largest, row) => Math.max(largest, row.lag), 0);
  return table({name: 'Projections', rows, key: row => row.name, columns: [
    {title: 'Projector', kind: 'wraps', value: row => row.name},
    {title: 'State', cell: stateOf},
    {title: 'Lag', kind: 'number', value: row => row.lag, cell: row => gauge(row.lag, most)},
    numbers('Events passed', row => sum(row.parts, part => part.offset), 'minor'),
    numbers('Skipped', row => sum(row.parts, part => part.skipped), 'minor'),
    numbers('Partitions', row => row.parts.length, 'minor'),
  ]});
}

const troubles = rows => table({name: 'Troubles', kind: 'stacks', rows, key: row => `${nameOf(row)} ${row.partition}`, columns: [
  {title: 'Projector', kind: 'wraps', value: nameOf},
  {title: 'Partition', kind: 'number', value: row => row.partition},
  {title: 'Where', cell: row => row.state === 'stuck' && `offset ${count(row.error_offset)}, ${plural(row.attempts, 'attempt')}`},
  {title: 'Why', kind: 'wraps', value: row => row.error ?? ''},
]});

export default {
  title: 'Projections',
  load: (query, survey, signal) => ask('projections', {}, signal),
  view({data: projections}) {
    const troubled = projections.filter(row => ['stuck', 'unknown'].includes(row.state));
    return [
      heading('Projections'),
      projections.length ? panel(projectors(byProjector(projections))) : empty('No projections are running',
        'A projector turns events into views. Async ones appear here, with their lag, while a node of this bus hosts their application.'),
      troubled.length > 0 && card('Partitions that need attention', null, troubles(troubled)),
    ];
  },
};
