// The columns for lists of channels and of groups, which several pages show, whole or in brief.
import {ask} from './api.js';
import {h} from './dom.js';
import {bound, count, short, size, visible} from './format.js';
import {channelHistory, recordChannels} from './history.js';
import {age, amount, badge, channelLink, empty, gauge, nothing} from './parts.js';
import {sparkline} from './plot.js';
import {field} from './table.js';

// An application's partition logs and views. The built-in Spaces always have some.
export const isInternal = address => /^\w+:@/.test(address);

export async function askChannels(query, {broker}, signal) {
  const page = await ask('channels', query, signal);
  recordChannels(page.rows, broker.now);
  return page;
}

export function stateBadge(each) {
  if (each.paused) return badge('paused', 'amber');
  if (each.backlog && !each.consumers) return badge('no consumer', 'amber');
  if (each.backlog && !each.held && each.blocked) return badge('blocked', 'amber');
  if (each.backlog && !each.held && each.retrying) return badge('retrying', 'amber');
  if (each.backlog) return badge('working', 'blue');
  return badge('caught up', 'green');
}

const rate = (title, name, kind) => ({
  title, kind: `number ${kind}`, sort: name,
  cell: row => (row.per_second[name] >= 0.05 ? short(row.per_second[name]) : amount(0)),
});

function backlog(title, rows) {
  const most = rows.reduce((largest, row) => Math.max(largest, row.backlog), 0);
  return {...field(title, 'backlog'), cell: row => [bound(row), gauge(row.backlog, most)]};
}

const oldest = now => ({title: 'Oldest', kind: 'number minor', sort: 'oldest',
  value: row => (row.oldest ? now - Date.parse(row.oldest) : 0), cell: row => age(row.oldest, now)});

export function channelLayout(rows, now, brief) {
  const columns = [
    {title: 'Channel', kind: 'wraps', sort: 'address',
      cell: row => [channelLink(row.address), row.paused && [' ', badge('paused', 'amber')],
        row.keeps_latest && [' ', badge('latest', 'blue')],
        row.matching_group && h('div', {class: 'dim'}, `with the group ${row.matching_group}`)]},
    {title: 'Last minute', kind: 'minor', cell: row => sparkline(channelHistory(row.address))},
    rate('In/s', 'published', ''),
    rate('Out/s', 'delivered', 'minor'),
    backlog('Backlog', rows),
    ...(brief ? [] : [
      oldest(now),
      field('Delayed', 'delayed', 'minor'),
      field('Producers', 'producers', 'minor'),
      field('Consumers', 'consumers', 'minor'),
      {...field('Dead', 'dead'), cell: row => (row.dead ? badge(count(row.dead), 'red') : amount(0))},
      {...field('Stored', 'bytes', 'minor'), cell: row => ('bytes' in row ? size(row.bytes) : nothing)},
      rows.some(row => row.owner) && {title: 'Owner', kind: 'minor', sort: 'owner', cell: row => row.owner},
    ]),
  ];
  return {name: brief ? 'Busiest channels' : 'Channels', columns, key: row => row.address};
}

// A guarded console is not told the patterns.
function filterOf({filtered, match_keys: keys = [], match_types: types = []}) {
  const list = (what, patterns) => patterns.length > 0 &&
    h('div', {}, h('span', {class: 'dim'}, what), patterns.map(each => [' ', h('code', {}, visible(each))]));
  if (!filtered) return nothing;
  return keys.length + types.length ? [list('key', keys), list('type', types)] : 'not shown';
}

// A narrow screen has no columns for the stream and the filter, so they stand below the name.
const groupName = row => [row.name,
  h('div', {class: 'narrow'}, channelLink(row.address), row.filtered && h('div', {}, filterOf(row)))];

export function groupLayout(rows, now, brief) {
  const columns = [
    {title: 'Group', kind: 'wraps', sort: 'name', value: row => row.name, cell: row => (brief
      ? channelLink(row.address, row.name, h('span', {class: 'dim'}, ` ${row.address.slice('stream:'.length)}`))
      : groupName(row))},
    !brief && {title: 'Stream', kind: 'wraps minor', sort: 'address', cell: row => channelLink(row.address)},
    !brief && rows.some(row => row.filtered) && {title: 'Filter', kind: 'wraps minor', cell: filterOf},
    {title: 'State', cell: stateBadge},
    backlog('Lag', rows),
    ...(brief ? [] : [
      oldest(now),
      field('Offset', 'offset', 'minor'),
      field('Held', 'held', 'minor'),
      field('Retrying', 'retrying', 'minor'),
      field('Blocked', 'blocked', 'minor'),
      field('Expired', 'expired', 'minor'),
      field('Consumers', 'consumers', 'minor'),
    ]),
    {...field('Dead', 'dead'), cell: row => (row.dead
      ? channelLink(`${row.address}.dead.${row.name}`, badge(`${count(row.dead)} ›`, 'red')) : amount(0))},
  ];
  return {name: brief ? 'Groups furthest behind' : 'Groups', columns, key: row => `${row.address} ${row.name}`};
}

export const client = broker => `busker -s '${broker.url.replace(/\/\/(\*|0\.0\.0\.0):/, `//${location.hostname}:`)}'`;

export const noChannels = broker => empty('Nothing has been published yet',
  'Channels are made on first use. Try these in a terminal, and watch this page.',
  `${client(broker)} pub stream:hello 'first message'`,
  `${client(broker)} sub stream:hello --group readers`);
