// A table that the user can sort. A column is {title, value, cell, kind}: `value` gives what a row
// sorts by, `cell` what it shows if that differs, and `kind` is the cells' class.
import {h, redraw} from './dom.js';
import {count} from './format.js';
import {amount, note} from './parts.js';

const MOST_ROWS = 500;
const orders = new Map(); // the user's, by the table's name

const isNumber = column => (column.kind || '').includes('number');
const firstOrder = column => ({title: column.title, down: isNumber(column)});

export const numbers = (title, value, kind = '') =>
  ({title, value, cell: row => amount(value(row)), kind: `number ${kind}`});

function header(name, column, order) {
  if (!column.value) return h('th', {scope: 'col', class: column.kind}, column.title);
  const sorted = column.title === order.title;
  const onclick = () => {
    orders.set(name, sorted ? {...order, down: !order.down} : firstOrder(column));
    redraw();
  };
  return h('th', {scope: 'col', class: column.kind, 'aria-sort': sorted && (order.down ? 'descending' : 'ascending')},
    h('button', {type: 'button', onclick}, column.title));
}

export function table({name, columns, rows, key, sortBy, limit = MOST_ROWS}) {
  const present = columns.filter(Boolean);
  const titled = title => present.find(column => column.title === title) || present[0];
  const order = orders.get(name) || firstOrder(titled(sortBy));
  const {value} = titled(order.title);
  const compare = (a, b) => (a > b) - (a < b);
  const sorted = [...rows].sort((a, b) =>
    (order.down ? -1 : 1) * compare(value(a), value(b)) || compare(key(a), key(b)));
  return [
    h('div', {key: name, class: 'scroll'}, h('table', {'aria-label': name},
      h('thead', {}, h('tr', {}, present.map(column => header(name, column, order)))),
      h('tbody', {}, sorted.slice(0, limit).map(row => h('tr', {key: key(row)},
        present.map(column => h('td', {class: column.kind}, (column.cell || column.value)(row)))))))),
    limit === MOST_ROWS && rows.length > limit && note(`and ${count(rows.length - limit)} more`),
  ];
}
