// The browser for a stream's messages, dead letters among them.
import {h} from './dom.js';
import {count, moment, size, visible} from './format.js';
import {badge, button, card, note, problem} from './parts.js';
import {refine} from './route.js';

const PREVIEW_CHARACTERS = 200;

const textOf = excerpt =>
  ('hex' in excerpt ? excerpt.hex.replace(/../g, '$& ') : visible(excerpt.text)) +
  (excerpt.shown < excerpt.size ? '…' : '');

function facts(message) {
  const {payload, headers} = message;
  const pairs = [
    ['time', new Date(message.time).toISOString()],
    ['key', textOf(message.key)], ['type', textOf(message.type)], ['sender', message.sender],
    ['payload', size(payload.size) + ('hex' in payload ? ', not UTF-8, in hexadecimal' : '') +
      (payload.shown < payload.size ? `; the first ${size(payload.shown)} are shown` : '')],
    ['headers', message.header_count > headers.length && `the last ${headers.length} of ${message.header_count}`],
  ].filter(([, value]) => value).concat(headers.map(({name, value}) => [textOf(name), textOf(value)]));
  return h('dl', {class: 'facts'}, pairs.map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]));
}

// Opening one stops the page from following the stream, or it would scroll away.
function row(message, first, redriven) {
  const reason = message.headers.filter(({name}) => name.text === 'busker-reason').pop();
  return h('details', {key: message.offset, class: 'message'},
    h('summary', {onclick: () => refine({from: first})},
      h('code', {}, message.offset),
      h('span', {class: 'dim minor'}, moment(message.time)),
      message.key.size > 0 && badge(textOf(message.key), 'blue'),
      h('code', {class: 'preview'}, textOf(message.payload).slice(0, PREVIEW_CHARACTERS)),
      redriven.some(({from, to}) => from <= message.offset && message.offset < to) && badge('redriven', 'green'),
      reason && badge(textOf(reason.value), 'red'),
      h('span', {class: 'dim minor'}, size(message.payload.size))),
    h('div', {}, facts(message), h('pre', {}, textOf(message.payload))));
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
export function messageBrowser(stream, page, query, redriven) {
  const none = stream.start === stream.end ? 'This stream holds no messages.'
    : `There are none from there on. The last is at offset ${count(stream.end - 1)}.`;
  return card(/\.dead\.[^.]+$/.test(stream.address) ? 'Dead letters' : 'Messages',
    controls(stream, page, query),
    page.error ? problem(page.error) : [
      [...page.messages].reverse().map(message => row(message, page.first, redriven)),
      page.messages.length === 0 && note(none),
    ]);
}
