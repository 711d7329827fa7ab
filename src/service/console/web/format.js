// Numbers, sizes and times for people.

const exact = new Intl.NumberFormat('en');
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

export const count = value => exact.format(value);
export const short = value => compact.format(value < 10 ? Math.round(value * 10) / 10 : value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
export const sentence = text => text.replace(/^./, first => first.toUpperCase()).replace(/\.?$/, '.');
export const sum = (rows, of) => rows.reduce((total, row) => total + (of(row) ?? 0), 0);

export const nodeName = (node, broker) => node.name || (node.asked && broker.name) || node.id;

// A group with a filter has not looked at all of its backlog, so fewer messages may match.
export const bound = row => (row.backlog_is_bound ? '≤ ' : '');

export function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  let unit = 0;
  for (; bytes >= 1024 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${bytes.toFixed(unit && bytes < 100 ? 1 : 0)} ${units[unit]}`;
}

export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [length, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']]
    .find(([each]) => seconds >= 2 * each) || [1, 's'];
  return `${Math.floor(seconds / length)} ${unit}`;
}

export const clock = ms => new Date(ms).toLocaleTimeString('en-GB');
export const moment = ms => `${new Date(ms).toLocaleDateString('sv')} ${clock(ms)}`;

// Controls, and the marks that reverse the text around them, could hide what a message says.
export const visible = text => text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu,
  character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
