// What the plots show. The page gathers it, so a broker that nobody watches does no work.
import {sum} from './format.js';

export const BUS_SPAN_MS = 3600e3;
export const CHANNEL_SPAN_MS = 300e3;

const bus = [];
let channels = new Map();

function append(samples, sample, spanMs) {
  while (samples.length && samples[samples.length - 1].time >= sample.time) samples.pop();
  samples.push(sample);
  while (samples[0].time < sample.time - spanMs) samples.shift();
  return samples;
}

export function sampleOf(time, sources, backlog) {
  const rate = name => sum(sources, source => source.per_second?.[name]);
  return {time, backlog, published: rate('published'), delivered: rate('delivered'),
    failed: rate('failed'), bytes: rate('published_bytes')};
}

export const busHistory = () => bus;
export const channelHistory = address => channels.get(address) || [];

export function record({broker, nodes, sums}) {
  append(bus, sampleOf(broker.now, nodes, sums.backlog), BUS_SPAN_MS);
  channels = new Map([...channels]
    .filter(([, samples]) => samples[samples.length - 1].time > broker.now - CHANNEL_SPAN_MS));
}

// A channel has a history only for the time that a page has shown it.
export function recordChannels(rows, now) {
  for (const channel of rows) {
    const sample = sampleOf(now, [channel], channel.backlog);
    channels.set(channel.address, append(channelHistory(channel.address), sample, CHANNEL_SPAN_MS));
  }
}
