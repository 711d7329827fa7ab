// The tables of channels and of groups, which several pages show, whole or in brief.
import {h} from './dom.js';
import {bound, count, short, size, visible} from './format.js';
import {channelHistory} from './history.js';
import {age, amount, badge, channelLink, empty, gauge, note, nothing} from './parts.js';
import {sparkline} from './plot.js';
import {numbers, table} from './table.js';

// An application's partition logs and views. The built-in Spaces always have some.
export const isInternal = channel => /^\w+:@/.test(channel.address);

export const groupsOf = channels => channels.flatMap(({address, groups = []}) => groups.map(group => ({...group, address})));

export function stateBadge(each) {
  if (each.paused) return badge('paused', 'amber');
  if (each.backlog && !each.consumers) return badge('no consumer', 'amber');
  if (each.backlog && !each.held && each.blocked) return badge('blocked', 'amber');
  if (each.backlog && !each.held && each.retrying) return badge('retrying', 'amber');
  if (each.backlog) return badge('working', 'blue');
  return badge('caught up', 'green');
}

const rate = (title, name, kind) => ({
  title, kind: `number ${kind}`, value: row => row.per_second[name],
  cell: row => (row.per_second[name] >= 0.05 ? short(row.per_second[name]) : amount(0)),
});

function backlog(title, rows) {
  const most = rows.reduce((largest, row) => Math.max(largest, row.backlog), 0);
  return {title, kind: 'number', value: row => row.backlog, cell: row => [bound(row), gauge(row.backlog, most)]};
}

const oldest = now => ({title: 'Oldest', kind: 'number minor',
  value: row => (row.oldest ? now - Date.parse(row.oldest) : 0), cell: row => age(row.oldest, now)});

export function channelTable(rows, now, brief) {
  const columns = [
    {title: 'Channel', kind: 'wraps', value: row => row.address,
      cell: row => [channelLink(row.address), row.paused && [' ', badge('paused', 'amber')],
        row.keeps_latest && [' ', badge('latest', 'blue')]]},
    {title: 'Last minute', kind: 'minor', cell: row => sparkline(channelHistory(row.address))},
    rate('In/s', 'published', ''),
    !brief && rate('Out/s', 'delivered', 'minor'),
    backlog('Backlog', rows),
    ...(brief ? [] : [
      oldest(now),
      rows.some(row => row.delayed) && numbers('Delayed', row => row.delayed ?? 0, 'minor'),
      numbers('Producers', row => row.producers, 'minor'),
      numbers('Consumers', row => row.consumers, 'minor'),
      {title: 'Dead', kind: 'number', value: row => row.dead ?? 0,
        cell: row => (row.dead ? badge(count(row.dead), 'red') : amount(0))},
      {title: 'Stored', kind: 'number minor', value: row => row.bytes || 0,
        cell: row => ('bytes' in row ? size(row.bytes) : nothing)},
      rows.some(row => row.owner) && {title: 'Owner', kind: 'minor', value: row => row.owner ?? ''},
    ]),
  ];
  return table({columns, rows, key: row => row.address,
    ...(brief ? {name: 'Busiest channels', sortBy: 'In/s', limit: 6} : {name: 'Channels'})});
}

// A guarded console is not told the patterns.
function filterOf({filtered, match_keys: keys = [], match_types: types = []}) {
  const list = (what, patterns) => patterns.length > 0 &&
    h('div', {}, h('span', {class: 'dim'}, what), patterns.map(each => [' ', h('code', {}, visible(each))]));
  if (!filtered) return nothing;
  return keys.length + types.length ? [list('key', keys), list('type', types)] : 'not shown';
}

export function groupTable(rows, now, brief) {
  const columns = [
    {title: 'Group', kind: 'wraps', value: row => row.name, cell: row => (brief
      ? channelLink(row.address, row.name, h('span', {class: 'dim'}, ` ${row.address.slice('stream:'.length)}`))
      : row.name)},
    !brief && {title: 'Stream', kind: 'wraps', value: row => row.address, cell: row => channelLink(row.address)},
    !brief && rows.some(row => row.filtered) && {title: 'Filter', kind: 'wraps', cell: filterOf},
    {title: 'State', kind: brief ? '' : 'minor', cell: stateBadge},
    backlog('Lag', rows),
    ...(brief ? [] : [
      oldest(now),
      numbers('Offset', row => row.offset, 'minor'),
      numbers('Held', row => row.held, 'minor'),
      numbers('Retrying', row => row.retrying, 'minor'),
      numbers('Blocked', row => row.blocked, 'minor'),
      rows.some(row => row.expired) && numbers('Expired', row => row.expired, 'minor'),
      numbers('Consumers', row => row.consumers, 'minor'),
    ]),
    {title: 'Dead', kind: 'number', value: row => row.dead, cell: row => (row.dead
      ? channelLink(`${row.address}.dead.${row.name}`, badge(`${count(row.dead)} ›`, 'red')) : amount(0))},
  ];
  return table({columns, rows, key: row => `${row.address} ${row.name}`, sortBy: 'Lag',
    ...(brief ? {name: 'Groups furthest behind', limit: 6} : {name: 'Groups'})});
}

export const leftOut = ({sums, channels}) => sums.matched > channels.length && note(
  `These are of the ${count(channels.length)} busiest of ${count(sums.matched)} channels. Search to find others.`);

export const client = broker => `busker -s '${broker.url.replace(/\/\/(\*|0\.0\.0\.0):/, `//${location.hostname}:`)}'`;

export const noChannels = broker => empty('Nothing has been published yet',
  'Channels are made on first use. Try these in a terminal, and watch this page.',
  `${client(broker)} pub stream:hello 'first message'`,
  `${client(broker)} sub stream:hello --group readers`);
