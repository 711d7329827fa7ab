// What every page says about the state of the broker and its cluster.
import {h} from './dom.js';
import {moment, nodeName, sentence} from './format.js';
import {problem} from './parts.js';
import {link} from './route.js';
import {wasRevoked} from './token.js';

// Why the page is not up to date, as {label, colour, text}; or null. `silent` is set while the
// survey is not answered, and `late` says why the page's own data has not come.
export function staleness(survey, silent, late) {
  const {kind, detail} = survey?.trouble ?? {};
  const since = survey?.surveyed ? ` The figures are from ${moment(survey.surveyed)}.` : '';
  if (silent) return {label: 'offline', colour: 'red', text: `The broker does not answer.${since} Trying again.`};
  if (kind === 'database') {
    return {label: 'no database', colour: 'red', detail,
      text: 'The database is away. Streams and entities wait for it to return, and after a lease so do queues. ' +
        `Topics go on.${since}`};
  }
  if (kind === 'failed') return {label: 'failing', colour: 'red', text: `The bus cannot be surveyed. ${sentence(detail)}${since}`};
  if (kind) return {label: 'delayed', colour: 'amber', text: `The broker is slow to survey the bus.${since}`};
  return late ? {label: 'delayed', colour: 'amber', text: `This page is not up to date. ${sentence(late)}`} : null;
}

function nodesDown({broker, nodes = []}) {
  const names = nodes.filter(node => node.error).map(node => nodeName(node, broker));
  if (!names.length) return null;
  const which = names.length === 1 ? `The node ${names[0]} is` : `${names.length} nodes are`;
  return problem(`${which} down or cut off. `, 'red', h('a', {href: link('nodes')}, 'See the nodes'));
}

export const alerts = (survey, stale) => [
  stale && problem(stale.text, stale.colour, stale.detail && h('span', {class: 'minor'}, ' ', sentence(stale.detail))),
  survey?.store?.full && problem('The store is full, so publishes to streams fail.'),
  survey && !stale && nodesDown(survey),
  wasRevoked() && problem('You have been signed out, because the broker no longer accepts your token.', 'amber'),
];
