/** Hands items, in order, to those who wait for them. Its users bound it. */

import type { TrefoilError } from "./errors.js";
import { whole } from "./options.js";

export class Queue<Item> {
  /** Two stacks, since taking from the front of a long array is slow. */
  #newest: Item[] = [];
  #oldest: Item[] = [];
  readonly #waiters = new Set<() => void>();
  #end: { error: TrefoilError | undefined } | undefined;

  push(item: Item): void {
    this.#newest.push(item);
    this.#wake();
  }

  /** What is queued can still be taken. */
  end(error?: TrefoilError): void {
    this.#end ??= { error };
    this.#wake();
  }

  /** Drops the items that pass `test`, and gives them. */
  remove(test: (item: Item) => boolean): Item[] {
    const all = this.#oldest.reverse().concat(this.#newest);
    [this.#oldest, this.#newest] = [[], all.filter((item) => !test(item))];
    return all.filter(test);
  }

  /** The oldest item, if there is one. */
  shift(): Item | undefined {
    if (this.#oldest.length === 0) [this.#oldest, this.#newest] = [this.#newest.reverse(), []];
    return this.#oldest.pop();
  }

  /** Gives `undefined` after the time or the end. `taken` sees the item before anything else can happen. */
  async take<Result>(
    taken: (item: Item) => Result,
    timeoutMs?: number,
  ): Promise<Result | undefined> {
    const deadline =
      performance.now() + (timeoutMs === undefined ? Infinity : whole("timeoutMs", timeoutMs, 0));
    for (;;) {
      const item = this.shift();
      if (item !== undefined) return taken(item);
      if (this.#end?.error) throw this.#end.error;
      const left = deadline - performance.now();
      if (this.#end || left <= 0) return undefined;
      await this.#change(left);
    }
  }

  #change(withinMs: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.#waiters.delete(wake);
        resolve();
      };
      const timer = withinMs === Infinity ? undefined : setTimeout(wake, withinMs);
      this.#waiters.add(wake);
    });
  }

  #wake(): void {
    if (this.#waiters.size > 0) for (const wake of this.#waiters) wake();
  }
}
