// A stream's messages: the browser for its log or its dead letters, latest values, and delayed ones.
import {h} from './dom.js';
import {count, duration, moment, size, visible} from './format.js';
import {badge, button, card, note, nothing, problem} from './parts.js';
import {refine} from './route.js';
import {table} from './table.js';

const PREVIEW_CHARACTERS = 200;

const textOf = excerpt =>
  ('hex' in excerpt ? excerpt.hex.replace(/../g, '$& ') : visible(excerpt.text)) +
  (excerpt.shown < excerpt.size ? '…' : '');

const hasExpired = (message, now) => message.expired || message.expires <= now;
const fromNow = (time, now) => (time - now < 1000 ? 'now' : `in ${duration(time - now)}`);

function expiry(message, now) {
  if (hasExpired(message, now)) return 'it has expired, so groups skip it';
  return message.expires && `${moment(message.expires)}, ${fromNow(message.expires, now)}`;
}

function facts(message, now) {
  const {payload, headers} = message;
  const pairs = [
    ['offset', String(message.offset)], ['time', new Date(message.time).toISOString()],
    ['key', textOf(message.key)], ['type', textOf(message.type)], ['sender', message.sender],
    ['id', textOf(message.id)], ['expiry', expiry(message, now)],
    ['deletion', message.deletes && 'it removes the latest value of its key'],
    ['payload', size(payload.size) + ('hex' in payload ? ', not UTF-8, in hexadecimal' : '') +
      (payload.shown < payload.size ? `; the first ${size(payload.shown)} are shown` : '')],
    ['headers', message.header_count > headers.length && `the last ${headers.length} of ${message.header_count}`],
  ].filter(([, value]) => value).concat(headers.map(({name, value}) => [textOf(name), textOf(value)]));
  return h('dl', {class: 'facts'}, pairs.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]));
}

const whole = (message, now) => h('div', {}, facts(message, now), h('pre', {}, textOf(message.payload)));

// Opening one stops the page from following the stream, or it would scroll away.
function row(message, first, redriven, now) {
  const reason = message.headers.filter(({name}) => name.text === 'busker-reason').pop();
  return h('details', {key: message.offset, class: 'message'},
    h('summary', {onclick: () => refine({from: first})},
      h('code', {}, message.offset),
      h('span', {class: 'dim minor'}, moment(message.time)),
      message.key.size > 0 && badge(textOf(message.key), 'blue'),
      h('code', {class: 'preview'}, textOf(message.payload).slice(0, PREVIEW_CHARACTERS)),
      redriven.some(({from, to}) => from <= message.offset && message.offset < to) && badge('redriven', 'green'),
      message.deletes && badge('deletion', 'amber'),
      hasExpired(message, now) && badge('expired', 'amber'),
      reason && badge(textOf(reason.value), 'red'),
      h('span', {class: 'dim minor'}, size(message.payload.size))),
    whole(message, now));
}

function controls(stream, {first = stream.end, page_size: step = 0}, query) {
  const move = (label, from, possible) => h('button', {
    type: 'button', 'aria-disabled': String(!possible), onclick: () => possible && refine({from}),
  }, label);
  return h('div', {class: 'controls'},
    h('input', {type: 'search', placeholder: 'Go to an offset or a time', 'aria-label': 'Go to an offset or a time',
      onchange: event => refine({from: event.target.value.trim()})}),
    move('Oldest', stream.start, first > stream.start),
    move('Older', Math.max(stream.start, first - step), first > stream.start),
    move('Newer', first + step, first + step < stream.end),
    button('Follow', () => refine({from: query.from ? '' : first}), !query.from));
}

// `page` is what the broker answered, or {error}. `redriven` lists ranges of a dead-letter stream.
export function messageBrowser(stream, page, query, redriven, now) {
  const none = stream.start === stream.end ? 'This stream holds no messages.'
    : `There are none from there on. The last is at offset ${count(stream.end - 1)}.`;
  return card(/\.dead\.[^.]+$/.test(stream.address) ? 'Dead letters' : 'Messages',
    controls(stream, page, query),
    page.error ? problem(page.error) : [
      [...page.messages].reverse().map(message => row(message, page.first, redriven, now)),
      page.messages.length === 0 && note(none),
    ]);
}

// `found` is the message, or {error}, once a key has been asked for.
export function latestValue(found, query, now) {
  const field = h('input', {type: 'search', placeholder: 'Look up a key', 'aria-label': 'Look up a key',
    value: query.key || '', onchange: event => refine({key: event.target.value})});
  return card('Latest value', h('div', {class: 'controls'}, field),
    found && (found.error ? note(visible(found.error)) : h('div', {class: 'message latest'}, whole(found, now))));
}

// `first` are those that are due soonest, or {error}. `command` lists them all.
export function scheduledMessages(stream, first, now, command) {
  if (first.error) return card('Scheduled', null, problem(first.error));
  const text = (title, field, kind) => ({title, kind: `wraps ${kind}`, cell: each => textOf(each[field]) || nothing});
  const columns = [
    {title: 'Due', value: each => each.place,
      cell: each => [fromNow(each.due, now), h('span', {class: 'dim minor'}, ` ${moment(each.due)}`)]},
    text('Name', 'name', ''), text('Key', 'key', ''), text('Id', 'id', 'minor'), text('Sender', 'sender', 'minor'),
    {title: 'Size', kind: 'number minor', cell: each => size(each.size)},
  ];
  const rows = first.map((each, place) => ({...each, place}));
  return card('Scheduled', null, table({name: 'Scheduled', columns, rows, key: each => each.place}),
    stream.delayed > rows.length && note(`These are the first ${rows.length} of ${count(stream.delayed)}. List them all with `, command));
}
