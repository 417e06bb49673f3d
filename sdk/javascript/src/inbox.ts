/** Holds a client's unread events within a bound, and counts the messages that do not fit. */

import { TrefoilError } from "./errors.js";
import { notice, toTopic, type ClientEvent, type Message } from "./messages.js";
import { Queue } from "./queue.js";

/** What an event is charged beyond its bytes. */
const EVENT_OVERHEAD_BYTES = 256;
/** Losses on further topics are counted under "#". */
const MAX_TALLIES = 1024;
/** Notices may take this much beyond the bound, since they are never dropped. */
const NOTICE_RESERVE_BYTES = 16 * 1024 * 1024;

export interface Source {
  setPaused(paused: boolean): void;
  fail(error: TrefoilError): void;
}

interface Entry {
  event: ClientEvent;
  bytes: number;
}

export class Inbox {
  readonly #queue = new Queue<Entry>();
  /** For each topic, the unread `MISSED` notice that no message follows yet. */
  readonly #tallies = new Map<string, { missed: number }>();
  readonly #maxBytes: number;
  readonly #source: Source;
  #messageBytes = 0;
  #otherBytes = 0;
  /** The latest large unread message. It is not held against those that were read with it. */
  #large: { event: Message; bytes: number } | undefined;

  constructor(maxBytes: number, source: Source) {
    this.#maxBytes = maxBytes;
    this.#source = source;
  }

  message(message: Message, frameBytes: number): void {
    const held = this.#messageBytes - (this.#large?.bytes ?? 0);
    if (held >= this.#maxBytes) return this.#skip(message.topic);
    const bytes = frameBytes + EVENT_OVERHEAD_BYTES;
    if (bytes >= this.#maxBytes / 4) this.#large = { event: message, bytes };
    this.#messageBytes += bytes;
    if (this.#tallies.size > 0) this.#tallies.delete(message.topic);
    this.#queue.push({ event: message, bytes });
    // Early, so that what has been read already still fits.
    if (this.#messageBytes >= this.#maxBytes / 2) this.#source.setPaused(true);
  }

  event(event: Exclude<ClientEvent, Message>): void {
    this.#otherBytes += EVENT_OVERHEAD_BYTES;
    this.#queue.push({ event, bytes: EVENT_OVERHEAD_BYTES });
    if (this.#otherBytes > this.#maxBytes + NOTICE_RESERVE_BYTES) {
      this.#source.fail(
        new TrefoilError("LIMIT_EXCEEDED", "too many notices are unread: read the client's events"),
      );
    }
  }

  end(error?: TrefoilError): void {
    this.#queue.end(error);
  }

  take(timeoutMs?: number): Promise<ClientEvent | undefined> {
    return this.#queue.take((entry) => this.#release(entry), timeoutMs);
  }

  /** The next event, if it is there already. */
  poll(): ClientEvent | undefined {
    const entry = this.#queue.shift();
    return entry && this.#release(entry);
  }

  #release({ event, bytes }: Entry): ClientEvent {
    if (event.type === "message") this.#messageBytes -= bytes;
    else this.#otherBytes -= bytes;
    if (event === this.#large?.event) this.#large = undefined;
    if (event.type === "notice" && this.#tallies.get(event.topic.id) === event)
      this.#tallies.delete(event.topic.id);
    if (this.#messageBytes < this.#maxBytes / 4) this.#source.setPaused(false);
    return event;
  }

  #skip(topic: string): void {
    const id = this.#tallies.has(topic) || this.#tallies.size < MAX_TALLIES ? topic : "#";
    const tally = this.#tallies.get(id);
    if (tally) return void tally.missed++;
    const first = { ...notice("MISSED", toTopic({ id })), missed: 1 };
    this.#tallies.set(id, first);
    this.event(first);
  }
}
