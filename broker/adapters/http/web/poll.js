// Repeats a request for as long as its view is shown.

const INTERVAL_MS = 1500;
const wakers = new EventTarget();
let refreshCount = 0;

/** Makes every poll ask now, as after a change. */
export function refresh() {
  refreshCount += 1;
  wakers.dispatchEvent(new Event("wake"));
}

/** How often that has happened. */
export const refreshes = () => refreshCount;

/** @type {(react: () => void, signal: AbortSignal) => void} */
export const onRefresh = (react, signal) => wakers.addEventListener("wake", react, { signal });

document.addEventListener("visibilitychange", refresh);

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Has one request out at a time, and none while the page is hidden. No stale answer is shown.
 * @template T
 * @param {AbortSignal} signal Ends it.
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {(value: T) => void} show
 * @param {(error: unknown) => void} fail
 * @param {number} [intervalMs]
 * @returns {() => void} Drops the request in flight, and asks again now.
 */
export function poll(signal, load, show, fail, intervalMs = INTERVAL_MS) {
  let round = new AbortController();
  let timer = 0;

  function stop() {
    round.abort();
    clearTimeout(timer);
  }

  async function ask() {
    stop();
    if (signal.aborted || document.hidden) return;
    round = new AbortController();
    const mine = round.signal;
    try {
      const value = await load(mine);
      if (!mine.aborted) show(value);
    } catch (error) {
      if (!mine.aborted) fail(error);
    }
    if (!mine.aborted) timer = setTimeout(ask, intervalMs);
  }

  signal.addEventListener("abort", stop);
  onRefresh(ask, signal);
  queueMicrotask(ask);
  return ask;
}
