// Asks the broker again and again, and draws the page that the address names. A page has a `title`
// and a `view`, and may `load` data of its own. The survey is asked for apart from that data, so
// that a slow page cannot hide the broker's state.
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
import {badge, note, problem} from './parts.js';
import {currentRoute, link} from './route.js';
import {account, checkCaller} from './sign_in.js';
import {alerts, staleness} from './status.js';
import {startTheme} from './theme.js';

const PAGES = new Map(Object.entries({'': overview, channels, groups, projections, actors, nodes, channel}));
const PERIOD_MS = 1000, HIDDEN_PERIOD_MS = 10000;
const SILENCE_MS = 3000; // a broker that runs answers the survey within two seconds
const REST = 4; // times as long as a page's data took, so that a large bus is not kept busy

const main = document.querySelector('main');
let survey = null, silent = false, timer = null;
let shown = {}; // {place, page, query, data, loaded, error, late}; `query` is what `data` was asked with
let loading = null, loadDue = 0;

function drawFrame(page, stale) {
  render(document.querySelector('nav'), [...PAGES].filter(([, each]) => !each.under).map(([name, each]) =>
    h('a', {href: link(name), 'aria-current': (each === page || name === page.under) && 'page'}, each.title)));
  render(document.getElementById('status'),
    stale ? badge(stale.label, `dot ${stale.colour}`) : survey && badge('live', 'dot green'));
  render(document.getElementById('account'), account());
  render(document.getElementById('alerts'), alerts(survey, stale));
  if (!survey) return;
  const {program, name, url, version, uptime} = survey.broker;
  render(document.getElementById('about'), `${name || program} · ${url} · ${version} · up ${duration(uptime)}`);
  document.title = `${stale ? `(${stale.label}) ` : ''}${page.title} · ${name || 'Busker'}`;
}

function draw(onlyFrame = false) {
  const {page, error, loaded, late} = shown;
  const stale = staleness(survey, silent, late);
  drawFrame(page, stale);
  main.classList.toggle('stale', Boolean(stale));
  if (onlyFrame) return;
  if (error) render(main, problem(error));
  else if (loaded && survey.sums) render(main, page.view({...shown, survey}));
  else render(main, h('div', {class: 'loading'}, note(stale ? 'This page will appear once the broker can answer.' : 'Loading…')));
}

// If the broker is in trouble, the page keeps what it has. Any other refusal replaces the page.
async function fetchData(page, query, signal) {
  try {
    return {query, data: await page.load?.(query, survey, signal), loaded: true, error: null, late: null};
  } catch (error) {
    if (error.status < 500) return {error: error.message, loaded: false, late: null};
    return {late: error.message};
  }
}

async function load() {
  loading?.abort();
  const {signal} = loading = new AbortController(), began = performance.now();
  const watchdog = setTimeout(() => {
    if (!signal.aborted) shown.late ??= 'the broker is slow to answer';
    draw();
  }, SILENCE_MS);
  const found = await fetchData(shown.page, currentRoute().query, signal);
  clearTimeout(watchdog);
  if (signal.aborted) return; // the user has moved on
  loading = null;
  loadDue = performance.now() + Math.min(HIDDEN_PERIOD_MS, REST * (performance.now() - began));
  Object.assign(shown, found);
  draw();
}

function navigate() {
  const {page: name, query} = currentRoute(), place = `${name} ${query.address}`;
  if (place !== shown.place) {
    if (shown.place) main.focus({preventScroll: true});
    shown = {place, page: PAGES.get(name) || overview};
    window.scrollTo(0, 0);
  }
  draw();
  if (survey?.sums) load();
}

async function poll() {
  clearTimeout(timer);
  timer = null;
  const watchdog = setTimeout(() => {
    silent = true;
    draw();
  }, SILENCE_MS);
  const [found] = await Promise.all([ask('survey').catch(() => null), checkCaller()]);
  clearTimeout(watchdog);
  timer = setTimeout(poll, document.hidden ? HIDDEN_PERIOD_MS : PERIOD_MS);
  silent = !found;
  if (found) survey = {...survey, trouble: null, ...found};
  if (found?.sums && !found.trouble) record(survey);
  const loads = found?.sums && !loading && performance.now() >= loadDue;
  if (loads) load();
  draw(loads); // the page is drawn when its data comes
}

// What the former caller was allowed to see goes at once.
function changeCaller() {
  shown = {place: shown.place, page: shown.page};
  navigate();
}

startTheme();
startKeys();
window.addEventListener('redraw', () => requestAnimationFrame(() => draw()));
window.addEventListener('hashchange', navigate);
window.addEventListener('tokenchange', changeCaller);
document.addEventListener('visibilitychange', () => timer !== null && poll());
navigate();
poll();
