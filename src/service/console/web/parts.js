// The small pieces that pages share.
import {h} from './dom.js';
import {clock, count, duration} from './format.js';
import {currentRoute, link, refine} from './route.js';

export const heading = (title, ...controls) =>
  h('div', {key: 'heading', class: 'bar'}, h('h1', {}, title), h('div', {class: 'controls'}, controls));

export const card = (title, controls, ...body) =>
  h('section', {key: title, class: 'card'}, h('div', {class: 'bar'}, h('h2', {}, title), controls), body);

export const panel = (...body) => h('section', {key: 'panel', class: 'card'}, body);
export const note = (...text) => h('p', {class: 'note'}, text);
export const badge = (text, colour) => h('span', {class: `badge ${colour}`}, text);
export const problem = (text, colour = 'red', ...more) =>
  h('p', {key: text, class: `problem ${colour}`, role: 'alert'}, text, more);
export const nothing = h('span', {class: 'dim'}, '–');

// Each is [label, figure, detail, colour].
export const tiles = (...each) => h('dl', {class: 'tiles'}, each.filter(Boolean).map(
  ([label, figure, detail, colour]) => h('div', {class: 'tile'}, h('dt', {}, label),
    h('dd', {class: `figure ${colour || ''}`}, figure), h('dd', {class: 'detail'}, detail))));

export const empty = (title, explanation, ...commands) =>
  h('section', {key: 'empty', class: 'card empty'}, h('h2', {}, title), h('p', {}, explanation),
    commands.length > 0 && h('pre', {}, commands.join('\n')));

export const button = (label, onclick, pressed) =>
  h('button', {type: 'button', onclick, 'aria-pressed': pressed !== undefined && String(pressed)}, label);

// A button that is really disabled would lose the focus.
export const stepButton = (label, onclick, possible) =>
  h('button', {type: 'button', 'aria-disabled': String(!possible), onclick: event => possible && onclick(event)}, label);

// The field shows the URL's text, which may be ahead of the list that the broker last gave.
export const search = label => h('input', {
  type: 'search', placeholder: label, 'aria-label': label, value: currentRoute().query.match || '',
  oninput: event => refine({match: event.target.value, skip: ''}),
});

// A large bus is surveyed only every few seconds.
export const surveyAge = ({broker, surveyed}) =>
  broker.now - surveyed > 3000 && h('span', {key: 'age', class: 'dim'}, `as of ${clock(surveyed)}`);

// A narrow cell may break the name after each dot.
const breakable = name => name.split('.').map((part, i) => [i > 0 && '.', h('wbr', {}), part]);

export const channelLink = (address, ...text) => h('a', {href: link('channel', {address})},
  text.length ? text : [h('span', {class: 'dim'}, address.slice(0, address.indexOf(':') + 1)),
    breakable(address.slice(address.indexOf(':') + 1))]);

export const amount = value => (value ? count(value) : h('span', {class: 'dim'}, '0'));
export const age = (time, now) => (time ? duration(now - Date.parse(time)) : nothing);

// A number beside a bar that compares it with the largest of its kind.
export const gauge = (value, most) => [amount(value),
  h('svg', {class: 'gauge amber minor', 'aria-hidden': 'true'},
    h('rect', {height: '100%', width: `${value && Math.max(3, 100 * value / most)}%`}))];
