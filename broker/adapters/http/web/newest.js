// A list that forgets its oldest items.

/**
 * The newest items that fit both bounds, oldest first.
 * @template T
 */
export class Newest {
  /** @type {{ item: T, size: number }[]} */
  #entries = [];
  #size = 0;
  #bounds;

  /** @param {{ items: number, size: number }} bounds One item is kept whatever its size. */
  constructor(bounds) {
    this.#bounds = bounds;
  }

  /**
   * @param {T} item
   * @param {number} size
   * @param {(item: T) => void} [dropped]
   */
  add(item, size, dropped) {
    this.#entries.push({ item, size });
    this.#size += size;
    while (
      this.#entries.length > this.#bounds.items ||
      (this.#size > this.#bounds.size && this.#entries.length > 1)
    ) {
      const oldest = this.#entries.shift();
      this.#size -= oldest?.size ?? 0;
      if (oldest) dropped?.(oldest.item);
    }
  }

  take() {
    this.#size = 0;
    return this.#entries.splice(0).map(({ item }) => item);
  }
}
