// Follows the network for as long as the page is open, and keeps the history that charts draw.

import * as api from "./api.js";
import { refresh, sleep } from "./poll.js";
import { Rates } from "./rates.js";
import { isLocked, unlocked } from "./session.js";

/** @import { Overview } from "./shapes.js" */
/** @typedef {{ atMs: number, values: Record<string, number | null> }} Sample */

const INTERVAL_MS = 1000;
const HISTORY_MS = 15 * 60_000;
const COUNTERS = ["num_msgs.received", "num_msgs.sent", "drops"];
const DELAYS = ["e2e_time.mean", "e2e_time.max"];

const changes = new EventTarget();

export const network = {
  /** @type {Overview | null} The last answer. */
  overview: null,
  /** @type {unknown} Why the last request failed, if it did. */
  error: null,
  /** Keyed by a counter's name, or by `received`, `sent`, `to` or `from` and a broker's id. */
  rates: new Rates(),
  /** @type {Sample[]} The metrics, with counters as rates, and the network's `published` and `delivered`. */
  history: [],
};

/** @type {number[]} How far the broker's clock was ahead of ours in the last answers. */
let clockOffsetsMs = [];

/** The time at the broker, once that is known. A late answer gives too small an offset, never too large. */
export const brokerNowMs = () =>
  clockOffsetsMs.length ? Date.now() + Math.max(...clockOffsetsMs) : null;

/**
 * Calls `show` now, and after every request.
 * @param {() => void} show
 * @param {AbortSignal} [signal]
 */
export function follow(show, signal) {
  changes.addEventListener("change", show, { signal });
  show();
}

/** @param {Overview} overview */
function sample({ uptimeMs, brokers, links, metrics, longestWaitSeconds }) {
  /** @type {[string, number | undefined][]} */
  const counters = COUNTERS.map((name) => [name, metrics[name]]);
  for (const { id, received, sent } of brokers)
    counters.push([`received ${id}`, received], [`sent ${id}`, sent]);
  for (const link of links)
    counters.push([`to ${link.peer}`, link.sentBytes], [`from ${link.peer}`, link.receivedBytes]);
  network.rates.record(uptimeMs, counters);

  /** @param {string} counter */
  const total = (counter) => {
    const known = brokers
      .map(({ id }) => network.rates.of(`${counter} ${id}`))
      .filter((rate) => rate !== null);
    return known.length ? known.reduce((sum, rate) => sum + rate) : null;
  };
  const own = Object.fromEntries(COUNTERS.map((name) => [name, network.rates.of(name)]));
  // After a second in which no message was written, the broker gives zeros for the delays.
  const delays = Object.fromEntries(DELAYS.map((name) => [name, metrics[name] || null]));
  const traffic = { published: total("received"), delivered: total("sent") };
  return { ...metrics, ...own, ...delays, ...traffic, waiting: longestWaitSeconds };
}

export async function monitor() {
  for (;;) {
    await unlocked();
    /** @type {Sample["values"]} */
    let values = {};
    try {
      network.overview = await api.overview();
      clockOffsetsMs = [...clockOffsetsMs.slice(-9), network.overview.unixMs - Date.now()];
      values = sample(network.overview);
      if (network.error) refresh();
      network.error = null;
    } catch (error) {
      if (!isLocked()) network.error = error;
    }
    const atMs = Date.now();
    network.history = [
      ...network.history.filter((old) => atMs - old.atMs <= HISTORY_MS),
      { atMs, values },
    ];
    changes.dispatchEvent(new Event("change"));
    await sleep(INTERVAL_MS);
  }
}
