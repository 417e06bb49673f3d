/** Writes to a stored topic in batches, each of which is stored once however often it is sent. */

import type { Dialer } from "./dialer.js";
import { describe, hasCode, isTransient, TrefoilError } from "./errors.js";
import { storedAnswer, storedFrame } from "./frames.js";
import { Partitioner } from "./generated/bus_pb.js";
import { closed, Link, sleep, tooMuchPending } from "./link.js";
import {
  toWire,
  weigh,
  type Bytes,
  type MessageOptions,
  type Position,
  type WireContent,
} from "./messages.js";
import { whole, type Settings } from "./options.js";
import { hashOf } from "./partitioners.js";

const MAX_BATCH_BYTES = 256 * 1024;
/** What a record is charged beyond its content. It covers the encoding, and so bounds a batch's frame. */
const RECORD_OVERHEAD_BYTES = 64;
const RETRY_PAUSE_MS = 100;

export interface SendOptions extends MessageOptions {
  /** Default: that of the key, or with no key the next in turn. */
  partition?: number;
}

interface Batch {
  records: WireContent[];
  bytes: number;
  deadline: number;
  /** The offset of its first record. */
  stored: Promise<number>;
}

/** One partition's batches. One is under way at a time, and the next fills meanwhile. */
interface Lane {
  partition: number;
  producer: Uint8Array;
  sequence: bigint;
  filling?: Batch | undefined;
  /** Resolves when the newest batch has been stored or has failed. */
  idle: Promise<unknown>;
}

/** Made by `Client.producer`. */
export class Producer {
  readonly #link: Link;
  readonly #settings: Settings;
  readonly #lanes = new Map<number, Lane>();
  #partitions = 1;
  #partitioner = Partitioner.CRC32;
  /** Resolves when all is decided that was sent before the topic last grew. */
  #grown: Promise<unknown> = Promise.resolve();
  #turn = 0;
  #pendingBytes = 0;
  #isClosed = false;

  private constructor(
    dialer: Dialer,
    readonly topic: string,
    ended: () => void,
  ) {
    this.#link = new Link(dialer, { ended });
    this.#settings = dialer.settings;
  }

  /** @internal */
  static async open(dialer: Dialer, topic: string, ended: () => void): Promise<Producer> {
    const producer = new Producer(dialer, topic, ended);
    await producer.#link.open();
    try {
      const request = storedFrame(topic, { case: "describe", value: {} });
      const answer = await producer.#link.request(request, { repeatable: true });
      const details = storedAnswer(answer, "details");
      producer.#partitions = details.partitions.length || 1;
      producer.#partitioner = details.topic?.durable?.partitioner ?? Partitioner.CRC32;
      producer.#turn = Math.floor(Math.random() * producer.#partitions);
      return producer;
    } catch (error) {
      producer.#link.end();
      throw error;
    }
  }

  /** Resolves once the message is synced on a majority. For speed, send many and then await them all. */
  async send(data: Bytes | null, options: SendOptions = {}): Promise<Position> {
    if (this.#isClosed) throw closed();
    if (this.#pendingBytes >= this.#settings.maxPendingBytes) throw tooMuchPending();
    const record = toWire(data, options);
    const bytes = weigh(record) + RECORD_OVERHEAD_BYTES;
    const lane = this.#laneFor(record.key, options.partition);
    // A record that a broker might refuse for its size travels alone, and so fails alone.
    const isRisky = bytes - record.data.length > 32 * 1024;
    const room = Math.min(MAX_BATCH_BYTES, this.#link.terms.maxDataBytes);
    const batch =
      lane.filling && !isRisky && lane.filling.bytes + bytes <= room
        ? lane.filling
        : this.#openBatch(lane);
    lane.filling = isRisky ? undefined : batch;
    const index = batch.records.push(record) - 1;
    batch.bytes += bytes;
    this.#pendingBytes += bytes;
    return { partition: lane.partition, offset: (await batch.stored) + index };
  }

  /** Waits until every message is stored or has failed. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#lanes.values()].map((lane) => lane.idle));
    await this.#link.close();
  }

  #laneFor(key: Uint8Array, chosen: number | undefined): Lane {
    const partition =
      chosen === undefined
        ? (key.length > 0 ? hashOf(this.#partitioner, key) : this.#turn++) % this.#partitions
        : whole("partition", chosen, 0, this.#partitions - 1);
    const lane = this.#lanes.get(partition) ?? {
      partition,
      ...newIdentity(),
      idle: this.#grown,
    };
    this.#lanes.set(partition, lane);
    return lane;
  }

  /** A key moves to its new partition only behind its earlier messages. */
  #grow(partitions: number): void {
    const lanes = [...this.#lanes.values()];
    this.#partitions = partitions;
    this.#grown = Promise.all(lanes.map((lane) => lane.idle));
    for (const lane of lanes) Object.assign(lane, { filling: undefined, idle: this.#grown });
  }

  #openBatch(lane: Lane): Batch {
    const batch: Batch = {
      records: [],
      bytes: 0,
      deadline: performance.now() + this.#settings.patienceMs,
      stored: lane.idle
        .then(() => this.#store(lane, batch))
        .finally(() => (this.#pendingBytes -= batch.bytes)),
    };
    // Each `send` reports the failure.
    lane.idle = batch.stored.catch(() => undefined);
    return batch;
  }

  async #store(lane: Lane, batch: Batch): Promise<number> {
    if (lane.filling === batch) lane.filling = undefined;
    let obstacle: unknown;
    while (performance.now() < batch.deadline) {
      const { partition, producer, sequence } = lane;
      const value = { partition, producer, sequence, records: batch.records };
      try {
        const answer = await this.#link.request(
          storedFrame(this.topic, { case: "produce", value }),
        );
        const { offset, partitions } = storedAnswer(answer, "produced");
        if (partitions > this.#partitions) this.#grow(partitions);
        lane.sequence++;
        return Number(offset);
      } catch (error) {
        obstacle = error;
        if (!isTransient(error) || this.#link.hasEnded) {
          // The sequence is broken: this batch is refused, or the broker has forgotten its predecessor.
          Object.assign(lane, newIdentity());
          if (!hasCode(error, "OUT_OF_SEQUENCE")) throw error;
        }
        await sleep(RETRY_PAUSE_MS);
      }
    }
    const late = `not acknowledged within ${this.#settings.patienceMs} ms`;
    if (obstacle === undefined) throw new TrefoilError("UNAVAILABLE", `${late}, and not sent`);
    // If it is stored after all, its sequence would make the next batch look like a repeat.
    Object.assign(lane, newIdentity());
    throw new TrefoilError("INTERRUPTED", `${late}, but it may be stored: ${describe(obstacle)}`, {
      cause: obstacle,
    });
  }
}

function newIdentity(): Pick<Lane, "producer" | "sequence"> {
  return { producer: crypto.getRandomValues(new Uint8Array(16)), sequence: 0n };
}
