// A table that the user can sort and page. A column is {title, cell, kind, sort, value}: `cell`
// gives what a row shows, and `kind` is the cells' class. `sort` is the broker's name for the
// column, and `value` gives what a row sorts by where the page has all the rows.
import {h, redraw} from './dom.js';
import {count} from './format.js';
import {amount, stepButton} from './parts.js';
import {refine} from './route.js';

const PAGE_ROWS = 50;
const choices = new Map(); // the user's {sort, order, skip}, by the table's name

const firstOrder = column => ((column.kind || '').includes('number') ? 'down' : 'up');

export const numbers = (title, value, kind = '') =>
  ({title, value, cell: row => amount(value(row)), kind: `number ${kind}`});

// A column of one numeric field, by which the broker can sort.
export const field = (title, name, kind) => ({...numbers(title, row => row[name] ?? 0, kind), sort: name});

function header(column, {sort, order}, choose) {
  if (!choose || !column.sort) return h('th', {key: column.title, scope: 'col', class: column.kind}, column.title);
  const sorted = column.sort === sort, reversed = order === 'down' ? 'up' : 'down';
  const onclick = () => choose({sort: column.sort, order: sorted ? reversed : firstOrder(column), skip: ''});
  return h('th', {key: column.title, scope: 'col', class: column.kind,
    'aria-sort': sorted && (order === 'down' ? 'descending' : 'ascending')},
  h('button', {type: 'button', onclick}, column.title));
}

// The pager below the table goes back to the top, where the next page begins.
function pager(name, {rows, matched, skip, limit}, choose) {
  const move = (label, to, possible) => stepButton(label, event => {
    const card = event.currentTarget.closest('.card');
    if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
    choose({skip: to || ''});
  }, possible);
  const last = Math.floor((matched - 1) / limit) * limit;
  return matched > rows.length && h('div', {key: `pages of ${name}`, class: 'bar pager'},
    h('span', {class: 'dim'}, `${count(skip + 1)}–${count(skip + rows.length)} of ${count(matched)}`),
    h('div', {class: 'controls'},
      move('First', 0, skip > 0), move('Previous', Math.max(0, skip - limit), skip > 0),
      move('Next', skip + limit, skip < last), move('Last', last, skip < last)));
}

function grid({name, columns, key, kind}, page, chosen, choose) {
  const present = columns.filter(Boolean);
  const cell = (column, row) => h('td', {key: column.title, class: column.kind, 'data-title': column.title},
    (column.cell || column.value)(row));
  return [
    choose && pager(name, page, choose),
    h('div', {key: name, class: 'scroll'}, h('table', {'aria-label': name, class: kind},
      h('thead', {}, h('tr', {}, present.map(column => header(column, chosen, choose)))),
      h('tbody', {}, page.rows.map(row => h('tr', {key: key(row)}, present.map(column => cell(column, row))))))),
    choose && pager(name, page, choose),
  ];
}

// The first few rows of a longer list, in the order given.
export const briefTable = (layout, rows) => grid(layout, {rows}, {}, null);

// What to ask the broker for, given the page's query and the list's usual order.
export const paging = (query, usual) =>
  ({sort: query.sort || usual.sort, order: query.order || usual.order, skip: query.skip});

// One page of a list that the broker has sorted. The user's choices go into the page's query.
export const brokerTable = (layout, page, chosen) => grid(layout, page, chosen, refine);

// A list of which the page has every row.
export function table({rows, sortBy, ...layout}) {
  const {name, key} = layout;
  const columns = layout.columns.filter(Boolean).map(column => ({...column, sort: column.value && column.title}));
  const titled = title => columns.find(column => column.title === title) || columns[0];
  const chosen = choices.get(name) || {sort: titled(sortBy).title, order: firstOrder(titled(sortBy))};
  const {value} = titled(chosen.sort);
  const compare = (a, b) => (a > b) - (a < b);
  const sorted = [...rows].sort((a, b) =>
    (chosen.order === 'down' ? -1 : 1) * compare(value(a), value(b)) || compare(key(a), key(b)));
  const skip = chosen.skip < rows.length ? Number(chosen.skip) : 0;
  const page = {rows: sorted.slice(skip, skip + PAGE_ROWS), matched: rows.length, skip, limit: PAGE_ROWS};
  return grid({...layout, columns}, page, chosen, changes => {
    choices.set(name, {...chosen, ...changes});
    redraw();
  });
}
