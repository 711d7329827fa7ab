// Asks the broker again and again, and draws the page that the address names. A page has a `title`
// and a `view`; it may `load` data of its own, and narrow the survey with `match`.
import {ask} from './api.js';
import {h, render} from './dom.js';
import {duration} from './format.js';
import {record} from './history.js';
import {startKeys} from './keys.js';
import actors from './pages/actors.js';
import channel from './pages/channel.js';
import channels from './pages/channels.js';
import groups from './pages/groups.js';
import nodes from './pages/nodes.js';
import overview from './pages/overview.js';
import projections from './pages/projections.js';
import {badge, problem} from './parts.js';
import {currentRoute, link} from './route.js';
import {startTheme} from './theme.js';

const PAGES = new Map(Object.entries({'': overview, channels, groups, projections, actors, nodes, channel}));
const PERIOD_MS = 1000, HIDDEN_PERIOD_MS = 10000;
const REST = 4; // times as long as it took, so that a large bus is not kept busy answering

const main = document.querySelector('main');
let shown = {}; // {place, page, query, survey, data, error}
let outage = null, timer, latestRound = 0;

function drawFrame(page, survey) {
  render(document.querySelector('nav'), [...PAGES].filter(([, each]) => !each.under).map(([name, each]) =>
    h('a', {href: link(name), 'aria-current': (each === page || name === page.under) && 'page'}, each.title)));
  render(document.getElementById('status'), outage ? badge('offline', 'dot red') : badge('live', 'dot green'));
  if (!survey) return;
  const {program, name, url, version, uptime} = survey.broker;
  render(document.getElementById('about'), `${name || program} · ${url} · ${version} · up ${duration(uptime)}`);
  document.title = `${page.title} · ${name || 'Busker'}`;
}

function draw() {
  const {page, survey, error} = shown;
  drawFrame(page || overview, survey);
  main.classList.toggle('stale', Boolean(outage));
  render(main, [
    outage && problem(`Not up to date: ${outage}. Trying again.`),
    survey && survey.store && survey.store.full && problem('The store is full, so publishes to streams fail.'),
    error ? problem(error) : survey && page.view(shown),
  ]);
}

async function gather() {
  const {page: name, query} = currentRoute();
  const page = PAGES.get(name) || overview;
  const survey = await ask('survey', {match: (page.match && page.match(query)) || ''});
  const found = {place: `${name} ${query.address}`, page, query, survey};
  try {
    return {...found, data: page.load && await page.load(query, survey)};
  } catch (error) {
    return {...found, error: error.message};
  }
}

function show(found) {
  record(found.survey);
  if (shown.place && found.place !== shown.place) {
    render(main, []);
    main.focus({preventScroll: true});
    window.scrollTo(0, 0);
  }
  shown = found;
}

async function refresh() {
  clearTimeout(timer);
  const round = ++latestRound, began = performance.now();
  const found = await gather().catch(error => ({outage: error.message}));
  if (round !== latestRound) return; // the user has moved on
  const rest = Math.min(HIDDEN_PERIOD_MS, REST * (performance.now() - began));
  timer = setTimeout(refresh, Math.max(document.hidden ? HIDDEN_PERIOD_MS : PERIOD_MS, rest));
  outage = found.outage;
  if (!outage) show(found);
  draw();
}

startTheme();
startKeys();
window.addEventListener('redraw', () => requestAnimationFrame(draw));
window.addEventListener('hashchange', refresh);
document.addEventListener('visibilitychange', refresh);
refresh();
