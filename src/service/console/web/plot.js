// Figures over time, as SVG that stretches to its box. The labels are HTML, so they do not.
import {h, redraw} from './dom.js';
import {clock, short} from './format.js';
import {card} from './parts.js';

const WIDTH = 1000, HEIGHT = 100;
const BOX = {viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none'};
const GAP_MS = 15000; // a longer silence breaks the line
const SHORTEST_MS = 20000;

let pointer = null; // from 0 to 1, along every plot at once

function roundUp(value) {
  const least = Math.max(value, 4), power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 1.2, 1.6, 2, 2.4, 3.2, 4, 6, 8, 10].find(step => step * power >= least);
}

// Until there is enough history for the span, it shows what there is.
function frame(history, fields, spanMs) {
  const end = history.length ? history[history.length - 1].time : Date.now();
  const samples = history.filter(sample => sample.time >= end - spanMs);
  const start = Math.min(samples.length ? samples[0].time : end, end - SHORTEST_MS);
  const top = roundUp(Math.max(...samples.map(each => Math.max(...fields.map(name => each[name])))));
  return {samples, start, end, top, x: time => (WIDTH * (time - start) / (end - start)).toFixed(1)};
}

function curve({samples, top, x}, field, colour) {
  const runs = [];
  samples.forEach((sample, i) => {
    if (!i || sample.time - samples[i - 1].time > GAP_MS) runs.push([]);
    runs[runs.length - 1].push([x(sample.time), (HEIGHT * (1 - sample[field] / top)).toFixed(1)]);
  });
  const line = run => `M${run.join('L')}`;
  return [
    h('path', {class: `area ${colour}`, d: runs.map(run => `${line(run)}V${HEIGHT}H${run[0][0]}Z`).join('')}),
    h('path', {class: `line ${colour}`, d: runs.map(line).join('')}),
  ];
}

function point(at) {
  pointer = at === null ? null : Math.min(1, Math.max(0, at));
  redraw();
}

const pointing = {
  tabindex: 0,
  onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    point((event.clientX - box.left) / box.width);
  },
  onkeydown(event) {
    const step = {ArrowLeft: -0.02, ArrowRight: 0.02}[event.key];
    if (step) point((pointer === null ? 1 : pointer) + step);
  },
  onpointerleave: () => point(null),
  onblur: () => point(null),
};

function plot(title, history, spanMs, series) {
  const view = frame(history, series.map(([field]) => field), spanMs);
  const {samples, start, end, top} = view;
  const wanted = pointer === null ? end : start + pointer * (end - start);
  const chosen = samples.find(sample => sample.time >= wanted);
  const pointed = chosen && pointer !== null;
  const legend = h('div', {class: 'controls legend'},
    pointed && h('span', {key: 'time', class: 'dim'}, clock(chosen.time)),
    series.map(([field, colour]) =>
      h('span', {class: `dot ${colour}`}, `${field} ${short(chosen ? chosen[field] : 0)}`)));
  const quarters = [0, 0.25, 0.5, 0.75, 1];
  return card(title, legend, h('div', {class: 'plot'},
    h('div', {class: 'up'}, quarters.map(part => h('span', {}, short(top * (1 - part))))),
    h('svg', {...BOX, ...pointing, role: 'img', 'aria-label': `${title}, over time`},
      h('path', {class: 'grid', d: quarters.map(part => `M0 ${part * HEIGHT}H${WIDTH}`).join('')}),
      [...series].reverse().map(([field, colour]) => curve(view, field, colour)),
      pointed && h('path', {class: 'cursor', d: `M${view.x(chosen.time)} 0V${HEIGHT}`})),
    h('div', {class: 'along'}, [start, (start + end) / 2, end].map(time => h('span', {}, clock(time))))));
}

export function plots(history, spanMs) {
  return h('div', {key: 'plots', class: 'pair'},
    plot('Messages a second', history, spanMs,
      [['published', 'blue'], ['delivered', 'green'], ['failed', 'red']]),
    plot('Backlog', history, spanMs, [['backlog', 'amber']]));
}

export function sparkline(history) {
  return h('svg', {...BOX, class: 'spark', 'aria-hidden': 'true'},
    curve(frame(history, ['published'], 60e3), 'published', 'blue'));
}
