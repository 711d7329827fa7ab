// Showing one message in full, a key's latest value, and a stream's delayed messages.
import {h} from './dom.js';
import {count, duration, moment, size, visible} from './format.js';
import {card, note, nothing, problem} from './parts.js';
import {currentRoute, refine} from './route.js';
import {table} from './table.js';

export const textOf = excerpt =>
  ('hex' in excerpt ? excerpt.hex.replace(/../g, '$& ') : visible(excerpt.text)) +
  (excerpt.shown < excerpt.size ? '…' : '');

export const headerOf = ({headers}, wanted) => headers.filter(({name}) => name.text === wanted).pop()?.value;
export const hasExpired = (message, now) => message.expired || message.expires <= now;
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

export const whole = (message, now, ...more) =>
  h('div', {}, facts(message, now), h('pre', {}, textOf(message.payload)), more);

// `found` is the message, or {error}, once a key has been asked for.
export function latestValue(found, now) {
  const lookUp = event => refine({key: event.target.value});
  const field = h('input', {type: 'search', placeholder: 'Look up a key', 'aria-label': 'Look up a key',
    value: currentRoute().query.key || '', onchange: lookUp, oninput: event => event.target.value || lookUp(event)});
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
