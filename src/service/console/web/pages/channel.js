// One channel: its figures, groups and clients, and a stream's messages.
import {ask} from '../api.js';
import {h} from '../dom.js';
import {bound, count, duration, plural, short, size, visible} from '../format.js';
import {CHANNEL_SPAN_MS, channelHistory} from '../history.js';
import {client, groupTable, groupsOf} from '../listings.js';
import {latestValue, messageBrowser, scheduledMessages} from '../messages.js';
import {age, badge, card, channelLink, heading, nothing, note, tiles} from '../parts.js';
import {plots} from '../plot.js';
import {numbers, table} from '../table.js';

let lastRead = {}; // reading counts as delivery, so a page is read again only if it has changed

async function readMessages({address, start, end}, from = '') {
  const {page} = lastRead;
  const stays = from && page && page.messages.length === page.page_size && page.first >= start &&
    page.first + page.page_size <= end;
  const place = `${address} ${from}`, extent = `${start} ${end}`;
  if (place === lastRead.place && (stays || extent === lastRead.extent)) return page;
  try {
    lastRead = {place, extent, page: await ask('messages', {address, from})};
    return lastRead.page;
  } catch (error) {
    return {error: error.message};
  }
}

const askOrError = (what, query) => ask(what, query).catch(error => ({error: error.message}));

async function readStream(stream, {from, key}) {
  const {address} = stream;
  const [page, redriven, latest, scheduled] = await Promise.all([
    readMessages(stream, from),
    readRedriven(address),
    stream.keeps_latest && key && askOrError('latest', {address, key}),
    stream.delayed > 0 && askOrError('scheduled', {address}),
  ]);
  return {page, redriven, latest: latest || null, scheduled};
}

function retention(stream) {
  const rules = [stream.retain_age_ms && `for ${duration(stream.retain_age_ms)}`,
    stream.retain_bytes && `up to ${size(stream.retain_bytes)}`, stream.retain_acked && 'until acked'];
  return `kept ${rules.filter(Boolean).join(', ') || 'for good'}`;
}

function rules({keeps_latest: keepsLatest, id_window_ms: window}) {
  return [keepsLatest && badge('keeps latest values', 'blue'),
    window && badge(`remembers ids for ${window > Number.MAX_SAFE_INTEGER ? 'good' : duration(window)}`, 'dim')];
}

function nextRetry({next_retry: time}, now) {
  if (!time) return 'none has a time set';
  const wait = Date.parse(time) - now;
  return `the next is due ${wait < 1000 ? 'now' : `in ${duration(wait)}`}`;
}

function figures(channel, now) {
  const {per_second: rates, totals} = channel;
  return tiles(
    ['Published a second', short(rates.published), `${count(totals.published)} since the start`],
    totals.failed_publishes > 0 && ['Failed publishes', short(totals.failed_publishes), 'since the start', rates.failed_publishes && 'red'],
    totals.duplicates > 0 && ['Duplicates', short(totals.duplicates), 'not stored, since the start'],
    ['Delivered a second', short(rates.delivered), `${count(totals.failed)} failed, ${count(totals.lost)} lost`],
    ['Backlog', bound(channel) + short(channel.backlog), channel.oldest ? `the oldest for ${age(channel.oldest, now)}` : 'nothing waits'],
    channel.retrying > 0 && ['Retrying', short(channel.retrying), nextRetry(channel, now)],
    channel.delayed > 0 && ['Delayed', short(channel.delayed), 'waiting to be appended'],
    'end' in channel && ['Messages', short(channel.end - channel.start), `the next offset is ${count(channel.end)}`],
    'end' in channel && ['Stored', size(channel.bytes), retention(channel)]);
}

function clients(channel) {
  const rows = channel.clients ?? [];
  const summary = `${plural(channel.producers, 'producer')}, ${plural(channel.consumers, 'consumer')}`;
  const columns = [
    {title: 'Role', value: row => row.role},
    {title: 'Group', kind: 'wraps', value: row => row.group ?? '', cell: row => row.group || nothing},
    {title: 'Key', kind: 'minor', value: row => row.sender ?? '', cell: row => row.sender || nothing},
    {title: 'PID', kind: 'minor', value: row => row.pid, cell: row => h('code', {}, row.pid)},
    numbers('Held', row => row.held),
  ];
  return card('Clients', h('span', {class: 'controls dim'}, summary),
    rows.length > 0 && table({name: 'Clients', columns, rows, key: row => row.pid}));
}

const quoted = text => `'${text.replace(/'/g, "'\\''")}'`;
const command = (broker, name, stream, group) =>
  h('code', {}, `${client(broker)} ${name} ${quoted(stream)} --group ${quoted(group)}`);

function waits({address, groups = []}, broker) {
  const waiting = groups.filter(group => group.retrying || group.blocked);
  return waiting.length > 0 && card('Why messages wait', null, waiting.map(group => note(
    `The group ${group.name} has ${count(group.held)} held`,
    group.retrying > 0 && `, ${count(group.retrying)} waiting for a retry (${nextRetry(group, broker.now)})`,
    group.blocked > 0 && `, ${count(group.blocked)} blocked`,
    'blocking_key' in group && [', most of all by the key ', h('code', {}, visible(group.blocking_key))],
    '. List them with ', command(broker, 'pending', address, group.name),
    group.retrying > 0 && [', and make the retries due now with ', command(broker, 'retry', address, group.name)])));
}

// The stream and the group whose dead letters are at that address, if any.
const originOf = address => (/^(stream:.+)\.dead\.([^.]+)$/.exec(address) || []).slice(1);

// Dead letters outlive their stream and their group.
async function readRedriven(address) {
  const [stream, name] = originOf(address);
  const [origin] = stream ? await ask('channel', {address: stream}).catch(() => []) : [];
  return origin?.groups?.find(group => group.name === name)?.redriven ?? [];
}

function redriveHint(address, broker) {
  const [stream, group] = originOf(address);
  return stream && card('What a group gave up on', null, note(`The group ${group} of `, channelLink(stream),
    ' gets these again with ', command(broker, 'redrive', stream, group),
    ', or some of them with ', h('code', {}, '--from'), ' and ', h('code', {}, '--to')));
}

export default {
  title: 'Channel',
  under: 'channels',
  match: query => query.address,
  async load(query, {broker}) {
    const [channel] = await ask('channel', {address: query.address || ''});
    return {channel, ...('end' in channel && !broker.withheld && await readStream(channel, query))};
  },
  view({survey: {broker}, data, query}) {
    const {channel, page, redriven, latest, scheduled} = data;
    const hint = redriveHint(channel.address, broker);
    return [
      heading(channel.address, channel.paused && badge('paused', 'amber'), rules(channel),
        channel.owner && badge(`on ${channel.owner}`, 'dim')),
      figures(channel, broker.now),
      hint || plots(channelHistory(channel.address), CHANNEL_SPAN_MS),
      channel.groups?.length > 0 && card('Groups', null, groupTable(groupsOf([channel]), broker.now)),
      waits(channel, broker),
      page && messageBrowser(channel, page, query, redriven, broker.now),
      page && channel.keeps_latest && latestValue(latest, query, broker.now),
      scheduled && scheduledMessages(channel, scheduled, broker.now,
        h('code', {}, `${client(broker)} scheduled ${quoted(channel.address)}`)),
      'end' in channel && broker.withheld && card('Messages', null,
        note(`Here ${broker.withheld}. Read them with `, h('code', {}, 'busker sub'), '.')),
      clients(channel),
    ];
  },
};
