// The pages of a stream's log. In the query, `from` is the page's first offset, `at` is the offset
// or the time of the marked message, and `of` is the identity that the stream had then. With
// neither `from` nor `at`, the page follows the stream.
import {ask} from './api.js';
import {h, redraw} from './dom.js';
import {count, moment, size} from './format.js';
import {isInternal} from './listings.js';
import {hasExpired, headerOf, textOf, whole} from './messages.js';
import {badge, button, card, note, problem, stepButton} from './parts.js';
import {parsePlace} from './place.js';
import {currentRoute, link, refine} from './route.js';
import {currentToken} from './token.js';

const PREVIEW_CHARACTERS = 200;
const REREAD_MS = 5000;

let lastRead = {}, lastDrawn = {};

window.addEventListener('tokenchange', () => {
  lastRead = {};
  lastDrawn = {};
});

// An application may erase an entity's events in place, which changes no offset.
function isUnchanged({address, start, end}, {from, at}) {
  const {page, extent, time} = lastRead;
  if (isInternal(address) && performance.now() - time > REREAD_MS) return false;
  if (extent.start === start && extent.end === end) return true;
  return (from || (at && page.sought < extent.end)) && page.messages.length === page.page_size &&
    page.first >= start && page.first + page.page_size <= end;
}

// Reading counts as delivery, so a page is read again only if it may have changed. Another identity
// or another run of the broker may mean other messages at the same offsets.
export async function readMessages(stream, query, nodes, signal) {
  const {address, identity, start, end} = stream, {from, at} = query, token = currentToken();
  const place = JSON.stringify([address, identity, nodes.find(node => node.asked)?.id, from, at]);
  if (place === lastRead.place && isUnchanged(stream, query)) {
    const {page} = lastRead;
    // The token may have lost its rights. The page after the last message is empty, and checks them.
    if (token) await ask('messages', {address, from: Number.MAX_SAFE_INTEGER}, signal);
    return page;
  }
  const page = {...await ask('messages', {address, from, at}, signal), place};
  if (token === currentToken()) lastRead = {place, page, extent: {start, end}, time: performance.now()};
  return page;
}

const listElement = () => document.querySelector('.messages');
const placeKey = ({from = '', at = ''}) => `${from} ${at}`;
const isFollowing = ({from, at}) => !from && !at;

// Brings the marked message, or the note in its place, into view once for each place gone to.
function reveal(query) {
  const list = listElement(), key = placeKey(query);
  if (!list || list.dataset.revealed === key || key !== placeKey(currentRoute().query)) return;
  list.dataset.revealed = key;
  const marked = list.querySelector('.marked');
  if (marked) marked.open = true;
  marked?.firstChild.focus({preventScroll: true});
  (list.querySelector('.missed') || marked?.firstChild)?.scrollIntoView({block: 'center'});
}

// Opening a message puts it into the URL, which also stops the page from following the stream.
function onToggle(event, message, stream, first) {
  if (event.currentTarget.parentNode.open) return;
  const place = {from: first, at: message.offset};
  listElement().dataset.revealed = placeKey(place);
  refine({...place, of: stream.identity ?? ''});
}

function row(message, {stream, page, redriven, marked, now}) {
  const {offset} = message, {address, identity = ''} = stream;
  const reason = headerOf(message, 'busker-reason');
  return h('details', {key: `${identity} ${offset}`, class: `message ${offset === marked ? 'marked' : ''}`},
    h('summary', {'aria-current': offset === marked && 'true', onclick: event => onToggle(event, message, stream, page.first)},
      h('code', {}, offset),
      h('span', {class: 'dim minor'}, moment(message.time)),
      message.key.size > 0 && badge(textOf(message.key), 'blue'),
      h('code', {class: 'preview'}, textOf(message.payload).slice(0, PREVIEW_CHARACTERS)),
      redriven.some(({from, to}) => from <= offset && offset < to) && badge('redriven', 'green'),
      message.deletes && badge('deletion', 'amber'),
      hasExpired(message, now) && badge('expired', 'amber'),
      reason && badge(textOf(reason), 'red'),
      h('span', {class: 'dim minor'}, size(message.payload.size))),
    whole(message, now, h('a', {href: link('channel', {address, at: offset, of: identity})}, 'Link to this message')));
}

// What became of `at`: the offset to mark, and what to say above or below the messages.
function outcome({start, end, identity}, {sought}, {at, of}) {
  if (!at) return {};
  if (of && identity && of !== identity) {
    return {above: 'This link was made before the stream was made anew or restored, so its message may be gone.'};
  }
  const oldest = start < end ? `The oldest message is at offset ${count(start)}.` : '';
  const last = start < end ? `The last is at offset ${count(end - 1)}.` : '';
  if (/^\d+$/.test(at)) {
    const offset = BigInt(at);
    if (offset < start) return {below: `Offset ${count(offset)} has been trimmed. ${oldest}`};
    return offset < end ? {marked: Number(offset)} : {above: `There is no message at offset ${count(offset)} yet. ${last}`};
  }
  if (sought >= end) return {above: `No message is from ${moment(at)} or later. ${last}`};
  return {marked: sought, below: start > 0 && sought <= start && `Earlier messages have been trimmed. ${oldest}`};
}

function goTo(event, {identity = ''}, now) {
  event.preventDefault();
  const at = parsePlace(event.target.elements.place.value, now);
  if (!at) return;
  delete listElement().dataset.revealed;
  refine({at, of: identity, from: ''});
  redraw(); // the same place as before does not change the URL
}

function controls(stream, {first = stream.end, page_size: step = 0}, query, now) {
  const go = from => refine({from, at: '', of: ''});
  const move = (label, from, possible) => stepButton(label, () => go(from), possible);
  const label = 'Go to an offset or a time';
  return h('div', {class: 'controls'},
    h('form', {onsubmit: event => goTo(event, stream, now)},
      h('input', {type: 'search', name: 'place', placeholder: label, 'aria-label': label, autocomplete: 'off'})),
    move('Oldest', stream.start, first > stream.start),
    move('Older', Math.max(stream.start, first - step), first > stream.start),
    move('Newer', first + step, first + step < stream.end),
    button('Follow', () => go(isFollowing(query) ? first : ''), isFollowing(query)));
}

// `latest` is what the broker answered, or {error}. `redriven` lists ranges of a dead-letter stream.
// While the focus is on a message, following waits, or that message would leave the page.
export function messageBrowser(title, stream, latest, query, redriven, now) {
  const waits = isFollowing(query) && latest.place && lastDrawn.place === latest.place &&
    listElement()?.contains(document.activeElement);
  const page = lastDrawn = waits ? lastDrawn : latest;
  const {marked, above, below} = page.error ? {} : outcome(stream, page, query);
  const missed = text => text && h('p', {key: text, class: 'missed amber', role: 'status'}, text);
  const none = stream.start === stream.end ? 'This stream holds no messages.'
    : `There are none from there on. The last is at offset ${count(stream.end - 1)}.`;
  queueMicrotask(() => reveal(query));
  return card(title, [waits && badge('paused while a message has the focus', 'dim minor'), controls(stream, page, query, now)],
    h('div', {key: 'messages', class: 'messages', onfocusout: redraw}, page.error ? problem(page.error) : [
      missed(above),
      [...page.messages].reverse().map(message => row(message, {stream, page, redriven, marked, now})),
      missed(below),
      page.messages.length === 0 && note(none),
    ]));
}
