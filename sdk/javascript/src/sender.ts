/** Messages that have no answer each. They go in batches, and a ping confirms each batch. */

import type { TrefoilError } from "./errors.js";
import { nextId, PREFIX_BYTES } from "./frames.js";
import type { Link } from "./link.js";
import type { Bytes } from "./messages.js";
import { PublicationWriter, type PublishOptions } from "./publications.js";

/** A longer burst is divided, so that the writer seldom has to move what it holds. */
const BATCH_BYTES = 64 * 1024;
/** How many microtasks may pass between two messages of a batch, and how long it may stay open. */
const LINGER_MICROTASKS = 4;
const LINGER_MS = 1;

export class Sender {
  readonly #link: Link;
  readonly #onFailure: (error: TrefoilError, count: number) => void;
  readonly #writer = new PublicationWriter();
  /** The messages in the writer. */
  #count = 0;
  #unsettledBatches = 0;
  #lastBatch: Promise<unknown> = Promise.resolve();
  /** Refusals name no message, so those ahead of a ping's answer are reported together. */
  #refused: { error: TrefoilError; count: number } | undefined;
  /** The first since the last flush. */
  #failure: TrefoilError | undefined;

  constructor(link: Link, onFailure: (error: TrefoilError, count: number) => void) {
    this.#link = link;
    this.#onFailure = onFailure;
  }

  send(topic: string, data: Bytes, options: PublishOptions | undefined): void {
    if (this.#count === 0) this.#link.admit();
    const before = this.#writer.length;
    this.#writer.publication(topic, data, options, 0);
    const tooLong = this.#link.connection.sizeError(this.#writer.length - before - PREFIX_BYTES);
    if (tooLong) {
      this.#writer.truncate(before);
      throw tooLong;
    }
    if (++this.#count === 1) void this.#linger();
    if (this.#writer.length >= BATCH_BYTES) this.endBatch();
  }

  endBatch(): void {
    const count = this.#count;
    if (count === 0) return;
    this.#count = 0;
    const id = nextId();
    this.#writer.ping(id);
    this.#unsettledBatches++;
    // At once, or the error with which a broker then takes its leave would count as a refusal.
    const onAnswer = (): void => this.#settle(this.#refused);
    this.#lastBatch = this.#link
      .request({ id, bytes: this.#writer.take() }, { isBatch: true, onAnswer })
      .catch((error: TrefoilError) => this.#settle({ error, count }));
  }

  /** Takes an error that answers no request. */
  refuse(error: TrefoilError): void {
    if (this.#unsettledBatches > 0) (this.#refused ??= { error, count: 0 }).count++;
  }

  async flush(): Promise<void> {
    this.endBatch();
    await this.#lastBatch;
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) throw failure;
  }

  /** A loop that awaits between its sends, as one that forwards does, still makes one batch. */
  async #linger(): Promise<void> {
    const [previous, deadline] = [this.#lastBatch, performance.now() + LINGER_MS];
    for (let idle = 0; idle < LINGER_MICROTASKS; idle++) {
      const count = this.#count;
      await Promise.resolve();
      if (this.#lastBatch !== previous) return;
      if (performance.now() >= deadline) break;
      if (this.#count > count) idle = -1;
    }
    this.endBatch();
  }

  #settle(failed: { error: TrefoilError; count: number } | undefined): void {
    this.#unsettledBatches--;
    this.#refused = undefined;
    if (!failed) return;
    this.#failure ??= failed.error;
    this.#onFailure(failed.error, failed.count);
  }
}
