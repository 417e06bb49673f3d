// Turns counters into rates.

/** Peers' counters come by heartbeat, so a shorter window would jitter. */
const WINDOW_MS = 4000;

export class Rates {
  /** @type {{ atMs: number, counters: Map<string, number | null | undefined> }[]} */
  #samples = [];

  /**
   * @param {number} atMs The broker's clock, which falls if it restarts.
   * @param {[string, number | null | undefined][]} counters
   */
  record(atMs, counters) {
    const earlier = this.#samples.filter((sample) => sample.atMs < atMs);
    const recent = earlier.filter((sample) => atMs - sample.atMs <= WINDOW_MS);
    this.#samples = [
      ...(recent.length ? recent : earlier.slice(-1)),
      { atMs, counters: new Map(counters) },
    ];
  }

  /**
   * Per second. It is unknown until a counter has been seen twice, and when one has restarted.
   * @param {string} key
   */
  of(key) {
    const last = this.#samples.at(-1);
    const first = this.#samples.find((sample) => typeof sample.counters.get(key) === "number");
    const from = first?.counters.get(key);
    const to = last?.counters.get(key);
    if (!first || !last || first === last || typeof from !== "number" || typeof to !== "number")
      return null;
    return to < from ? null : ((to - from) * 1000) / (last.atMs - first.atMs);
  }
}
