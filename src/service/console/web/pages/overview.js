// The page for a wall.
import {ask} from '../api.js';
import {h} from '../dom.js';
import {bound, count, plural, short, size, sum} from '../format.js';
import {busHistory, sampleOf} from '../history.js';
import {askChannels, channelLayout, groupLayout, noChannels} from '../listings.js';
import {button, card, heading, note, surveyAge, tiles} from '../parts.js';
import {plots} from '../plot.js';
import {link, refine} from '../route.js';
import {briefTable} from '../table.js';

const SPANS = [['1 min', 1], ['5 min', 5], ['1 h', 60]];
const FIRST = {order: 'down', limit: 6};

function figures({sums, nodes, store}) {
  const latest = sampleOf(0, nodes, sums.backlog);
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
    ['Nodes', silent ? `${nodes.length - silent} of ${nodes.length}` : count(nodes.length),
      silent ? `${silent} down or cut off` : 'answering', silent && 'red']);
}

function lists({channels, groups}, now) {
  const all = page => h('a', {class: 'controls', href: link(page)}, `All ${page}`);
  return h('div', {key: 'lists', class: 'pair'},
    card('Busiest channels', all('channels'), briefTable(channelLayout(channels, now, true), channels)),
    card('Groups furthest behind', all('groups'),
      groups.length ? briefTable(groupLayout(groups, now, true), groups) : note('No stream has a group yet.')));
}

export default {
  title: 'Overview',
  async load(query, survey, signal) {
    const [channels, groups] = await Promise.all([
      askChannels({...FIRST, sort: 'traffic', internal: 'used'}, survey, signal),
      ask('groups', {...FIRST, sort: 'backlog'}, signal),
    ]);
    return {channels: channels.rows, groups: groups.rows};
  },
  view({survey, query, data}) {
    const minutes = Number(query.minutes) > 0 ? Number(query.minutes) : 5;
    const {channels} = data;
    return [
      heading('Overview', surveyAge(survey),
        SPANS.map(([label, each]) => button(label, () => refine({minutes: each}), each === minutes))),
      channels.length === 0 && noChannels(survey.broker),
      figures(survey),
      plots(busHistory(), minutes * 60e3),
      channels.length > 0 && lists(data, survey.broker.now),
    ];
  },
};
