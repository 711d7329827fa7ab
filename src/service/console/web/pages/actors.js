// The supervision tree of each node.
import {ask} from '../api.js';
import {h} from '../dom.js';
import {count, plural} from '../format.js';
import {badge, card, heading, note, search} from '../parts.js';

const MOST_CHILDREN = 200;
const OPEN_UP_TO = 12; // a larger family starts folded

const idOf = actor => parseInt(actor.pid.split('.')[1], 16);

// An actor whose parent was not listed stands at the top.
function grow(actors) {
  const byPid = new Map(actors.map(actor => [actor.pid, {...actor, children: []}]));
  const roots = [];
  for (const actor of [...byPid.values()].sort((a, b) => idOf(a) - idOf(b))) {
    const parent = byPid.get(actor.parent);
    (parent && parent !== actor ? parent.children : roots).push(actor);
  }
  return roots;
}

// As the broker searches channels: for each word, whatever its case or Unicode form.
const fold = text => text.normalize('NFKC').toUpperCase();

const matching = (actors, words) => actors.flatMap(actor => {
  const text = fold(`${actor.type} ${actor.name ?? ''} ${actor.pid}`);
  if (words.every(word => text.includes(word))) return [actor];
  const children = matching(actor.children, words);
  return children.length ? [{...actor, children, leadsToMatch: true}] : [];
});

function branch(actor, depth) {
  const {children} = actor;
  const label = [
    h('span', {}, actor.type),
    actor.name && badge(actor.name, 'blue'),
    actor.queued > 0 && badge(`${count(actor.queued)} queued`, 'amber'),
    children.length > 0 && h('span', {class: 'dim'}, `supervises ${count(children.length)}`),
    h('code', {class: 'dim', title: actor.pid}, `.${actor.pid.split('.')[1]}`),
  ];
  const open = actor.leadsToMatch || depth === 0 || children.length <= OPEN_UP_TO;
  return h('li', {key: actor.pid}, children.length
    ? h('details', {open}, h('summary', {}, label), h('ul', {}, branches(children, depth + 1)))
    : h('div', {class: 'leaf'}, label));
}

const branches = (actors, depth) => [
  actors.slice(0, MOST_CHILDREN).map(actor => branch(actor, depth)),
  actors.length > MOST_CHILDREN && h('li', {class: 'leaf dim'}, `and ${count(actors.length - MOST_CHILDREN)} more`),
];

function tree(node, actors, words) {
  const own = actors.filter(actor => actor.pid.startsWith(`${node.id}.`));
  const roots = matching(grow(own), words);
  return card(`Node ${node.name || node.id}`, h('span', {class: 'controls dim'}, plural(own.length, 'actor')),
    roots.length ? h('ul', {class: 'tree'}, branches(roots, 0)) : note(node.error || 'No actor matches.'));
}

export default {
  title: 'Actors',
  load: (query, survey, signal) => ask('actors', {}, signal),
  view: ({survey, data, query}) => [
    heading('Supervision tree', search('Search types and names')),
    survey.nodes.filter(node => !node.lapsed).map(node => tree(node, data, fold(query.match || '').split(/\s+/))),
  ],
};
