// The page for a wall.
import {h} from '../dom.js';
import {bound, count, plural, short, size, sum} from '../format.js';
import {busHistory} from '../history.js';
import {channelTable, groupTable, groupsOf, isInternal, noChannels} from '../listings.js';
import {button, card, heading, note, tiles} from '../parts.js';
import {plots} from '../plot.js';
import {link, refine} from '../route.js';

const SPANS = [['1 min', 1], ['5 min', 5], ['1 h', 60]];

function figures({sums, nodes, store}) {
  const latest = busHistory()[busHistory().length - 1];
  const silent = nodes.filter(node => node.error).length;
  const failed = sum(nodes, node => node.totals?.failed_publishes);
  const share = store && store.limit && `the store is ${Math.min(100, Math.floor(100 * store.bytes / store.limit))}% full`;
  return tiles(
    ['Published a second', short(latest.published), `${size(latest.bytes)}/s from ${plural(sums.producers, 'producer')}`],
    failed > 0 && ['Failed publishes', short(failed), 'since the start', nodes.some(node => node.per_second?.failed_publishes) && 'red'],
    ['Delivered a second', short(latest.delivered), `to ${plural(sums.consumers, 'consumer')}`],
    ['Backlog', bound(sums) + short(sums.backlog), 'not yet acked'],
    ['Dead letters', short(sums.dead), sums.dead ? 'waiting to be redriven' : 'none waiting', sums.dead && 'red'],
    ['Stored', size(sums.bytes), share || 'in streams', store && store.full && 'red'],
    ['Nodes', count(nodes.length), silent ? `${silent} not answering` : 'answering', silent && 'red']);
}

function lists(channels, now) {
  const all = page => h('a', {class: 'controls', href: link(page)}, `All ${page}`);
  const groups = groupsOf(channels);
  return h('div', {key: 'lists', class: 'pair'},
    card('Busiest channels', all('channels'), channelTable(channels, now, true)),
    card('Groups furthest behind', all('groups'),
      groups.length ? groupTable(groups, now, true) : note('No stream has a group yet.')));
}

export default {
  title: 'Overview',
  view({survey, query}) {
    const minutes = Number(query.minutes) > 0 ? Number(query.minutes) : 5;
    const channels = survey.channels.filter(each => !isInternal(each) || each.end || each.groups?.length);
    return [
      heading('Overview', SPANS.map(([label, each]) => button(label, () => refine({minutes: each}), each === minutes))),
      channels.length === 0 && noChannels(survey.broker),
      figures(survey),
      plots(busHistory(), minutes * 60e3),
      channels.length > 0 && lists(channels, survey.broker.now),
    ];
  },
};
