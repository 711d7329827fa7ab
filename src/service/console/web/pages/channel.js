// One channel: its figures, groups and clients, and a stream's messages.
import {ask} from '../api.js';
import {h} from '../dom.js';
import {bound, count, duration, plural, sentence, short, size, visible} from '../format.js';
import {CHANNEL_SPAN_MS, channelHistory, recordChannels} from '../history.js';
import {client, groupLayout} from '../listings.js';
import {messageBrowser, readMessages} from '../message_browser.js';
import {headerOf, latestValue, scheduledMessages} from '../messages.js';
import {age, badge, card, channelLink, heading, nothing, note, tiles} from '../parts.js';
import {plots} from '../plot.js';
import {acceptsTokens, signInButton} from '../sign_in.js';
import {brokerTable, field, paging, table} from '../table.js';
import {currentToken} from '../token.js';

const USUAL_CLIENTS = {sort: 'role', order: 'up'};

// A refusal is shown in its card. Any other failure leaves the whole page as it was.
const orRefusal = answer => answer.catch(error => {
  if (error.status < 500) return {error: error.message, denied: error.status === 403};
  throw error;
});

async function readStream(stream, query, {broker, nodes}, signal) {
  if (broker.withheld && !currentToken()) return {withheld: broker.withheld};
  const {address} = stream, {key} = query;
  const [page, latest, scheduled] = await Promise.all([
    readMessages(stream, query, nodes, signal),
    stream.keeps_latest && key && ask('latest', {address, key}, signal),
    stream.delayed > 0 && ask('scheduled', {address}, signal),
  ].map(answer => (answer ? orRefusal(answer) : null)));
  return page.denied ? {withheld: page.error} : {page, latest, scheduled};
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

function clients(channel, query) {
  const summary = `${plural(channel.producers, 'producer')}, ${plural(channel.consumers, 'consumer')}`;
  const columns = [
    {title: 'Role', sort: 'role', cell: row => row.role},
    {title: 'Group', kind: 'wraps', sort: 'group', cell: row => row.group || nothing},
    {title: 'Key', kind: 'minor', sort: 'sender', cell: row => row.sender || nothing},
    {title: 'PID', kind: 'minor', sort: 'pid', cell: row => h('code', {}, row.pid)},
    field('Held', 'held'),
  ];
  return card('Clients', h('span', {class: 'controls dim'}, summary),
    channel.clients.matched > 0 &&
      brokerTable({name: 'Clients', columns, key: row => row.pid}, channel.clients, paging(query, USUAL_CLIENTS)));
}

function groupTable({address, groups = []}, now) {
  const rows = groups.map(group => ({...group, address}));
  return rows.length > 0 && card('Groups', null, table({...groupLayout(rows, now), rows, sortBy: 'Lag'}));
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

// Gives {stream, name, group} if the address has the form of a group's dead letters. `group` is
// absent if there is no such group.
async function readOrigin(address, signal) {
  const [, stream, name] = /^(stream:.+)\.dead\.([^.]+)$/.exec(address) ?? [];
  if (!stream) return null;
  const found = await orRefusal(ask('channel', {address: stream, limit: 1}, signal));
  return {stream, name, group: found[0]?.groups?.find(group => group.name === name)};
}

// Any stream may have such a name. Dead letters outlive their group, and then only their headers tell.
const holdsDeadLetters = (origin, page) => Boolean(origin?.group ||
  (origin && page?.messages?.some(message => headerOf(message, 'busker-origin')?.text === origin.stream)));

function redriveHint({stream, name, group}, broker) {
  return card('What a group gave up on', null, group
    ? note(`The group ${name} of `, channelLink(stream), ' gets these again with ', command(broker, 'redrive', stream, name),
      ', or some of them with ', h('code', {}, '--from'), ' and ', h('code', {}, '--to'))
    : note(`The group ${name} of ${stream} has been removed.`));
}

function withheldMessages(title, reason) {
  const offer = acceptsTokens() && signInButton(currentToken() ? 'Sign in with another token' : 'Sign in');
  return card(title, h('div', {class: 'controls'}, offer), note(sentence(reason),
    !currentToken() && [acceptsTokens() ? ' Sign in, or read them with ' : ' Read them with ', h('code', {}, 'busker sub'), '.']));
}

export default {
  title: 'Channel',
  under: 'channels',
  async load(query, survey, signal) {
    const [channel] = await ask('channel', {address: query.address || '', ...paging(query, USUAL_CLIENTS)}, signal);
    recordChannels([channel], survey.broker.now);
    if (channel.kind !== 'stream') return {channel};
    const [origin, read] = await Promise.all([readOrigin(channel.address, signal), readStream(channel, query, survey, signal)]);
    return {channel, origin, ...read};
  },
  view({survey: {broker}, data, query}) {
    const {channel, origin, withheld, page, latest, scheduled} = data;
    const dead = holdsDeadLetters(origin, page), title = dead ? 'Dead letters' : 'Messages';
    return [
      heading(channel.address, channel.paused && badge('paused', 'amber'), rules(channel),
        channel.owner && badge(`on ${channel.owner}`, 'dim')),
      figures(channel, broker.now),
      dead ? redriveHint(origin, broker) : plots(channelHistory(channel.address), CHANNEL_SPAN_MS),
      groupTable(channel, broker.now),
      waits(channel, broker),
      page && messageBrowser(title, channel, page, query, origin?.group?.redriven ?? [], broker.now),
      page && channel.keeps_latest && latestValue(latest, broker.now),
      scheduled && scheduledMessages(channel, scheduled, broker.now,
        h('code', {}, `${client(broker)} scheduled ${quoted(channel.address)}`)),
      withheld && withheldMessages(title, withheld),
      clients(channel, query),
    ];
  },
};
