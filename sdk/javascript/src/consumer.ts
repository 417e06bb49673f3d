/** A member of a stored topic's group, or a watch, which joins again whenever it has lost its place. */

import type { MessageInitShape } from "@bufbuild/protobuf";

import type { Connection } from "./connection.js";
import type { Dialer } from "./dialer.js";
import { hasCode, isTransient, refusal, TrefoilError } from "./errors.js";
import { storedAnswer, storedFrame, type Answer } from "./frames.js";
import type * as bus from "./generated/bus_pb.js";
import { Link } from "./link.js";
import { Content, toHeaders, weigh, type Position } from "./messages.js";
import { whole } from "./options.js";
import { Queue } from "./queue.js";

export interface ConsumerOptions {
  group: string;
  /** Where a new group begins. Default: "oldest". */
  start?: "oldest" | "latest" | Date;
  /** Makes a new group a work queue, whose members share messages rather than partitions. */
  queue?: { ackTimeoutMs?: number; maxTries?: number; deadLetterTopic?: string };
  /** How many records may be fetched ahead. Default: 1,000, or 16 in a work queue. */
  prefetch?: number;
}

export class StoredRecord extends Content implements Position {
  readonly type = "record";
  readonly partition: number;
  readonly offset: number;
  /** In a work queue: 1 on the first delivery. */
  readonly tries: number;

  /** @internal */
  constructor(topic: string, wire: bus.Record) {
    const source = wire.headers?.all.find(({ name }) => name === ":topic");
    super(source ? new TextDecoder().decode(source.value) : topic, wire, toHeaders(wire.headers));
    this.partition = wire.partition;
    this.offset = Number(wire.offset);
    this.tries = wire.tries;
  }
}

/** Later releases may add types. */
export type ConsumerEvent =
  | StoredRecord
  /** Retention has removed the records from `from` up to `to`, where reading goes on. */
  | { readonly type: "gap"; readonly partition: number; readonly from: number; readonly to: number }
  /** The member has joined again, so what was not committed or settled comes again. */
  | { readonly type: "rejoined" };

type Join = MessageInitShape<typeof bus.JoinSchema>;
type Joining = [join: Join, prefetch?: number | undefined];

/** Made by `Client.consumer` or `Keys.watch`. */
export class Consumer implements AsyncIterable<ConsumerEvent> {
  readonly #link: Link;
  readonly #join: Join;
  readonly #prefetch: number | undefined;
  readonly #unread = new Queue<{ event: ConsumerEvent; bytes: number }>();
  /** For each partition, the offset after what the program has taken and not committed. */
  readonly #progress = new Map<number, number>();
  /** Partitions that were lost with progress in them. */
  readonly #forfeited = new Set<number>();
  readonly #window: { records: number; bytes: number };
  /** For each partition, the offset after what has arrived. A group's new home may repeat some. */
  #arrived = new Map<number, bigint>();
  #owed = { records: 0, bytes: 0 };
  #member = "";
  #isQueue = false;

  private constructor(
    dialer: Dialer,
    readonly topic: string,
    [join, prefetch]: Joining,
    ended: () => void,
  ) {
    this.#join = join;
    this.#prefetch = prefetch === undefined ? undefined : whole("prefetch", prefetch, 1);
    this.#window = { records: 0, bytes: dialer.settings.maxUnreadBytes };
    this.#link = new Link(dialer, {
      prepare: (connection) => this.#enter(connection),
      pushed: (answer) => this.#pushed(answer),
      lost: () => {
        // A watch keeps what it has, and resumes behind it.
        if (!this.#join.group) return;
        this.#arrived.clear();
        this.#keepOnly(new Set());
      },
      ended: (error) => {
        this.#unread.remove(() => true);
        this.#unread.end(error);
        ended();
      },
    });
  }

  /** @internal */
  static async open(
    dialer: Dialer,
    topic: string,
    options: Joining,
    ended: () => void,
  ): Promise<Consumer> {
    const consumer = new Consumer(dialer, topic, options, ended);
    await consumer.#link.open();
    return consumer;
  }

  /** The next event, or `undefined` if none comes in time or the consumer is closed. */
  receive({ timeoutMs }: { timeoutMs?: number } = {}): Promise<ConsumerEvent | undefined> {
    this.#link.connection.keepAlive();
    return this.#unread.take(({ event, bytes }) => {
      if (event.type === "gap") this.#progress.set(event.partition, event.to);
      if (event.type === "record") {
        this.#progress.set(event.partition, event.offset + 1);
        this.#repay(bytes);
      }
      return event;
    }, timeoutMs);
  }

  /** Ends when the consumer is closed. Leaving the loop does not close it. */
  async *[Symbol.asyncIterator](): AsyncGenerator<ConsumerEvent, void> {
    for (let event; (event = await this.receive());) yield event;
  }

  /**
   * Commits all that has been received. It gives the partitions whose progress was not committed,
   * because this member has lost them meanwhile; their records are delivered again.
   */
  async commit(): Promise<{ refused: number[] }> {
    if (this.#isQueue)
      throw new TrefoilError("BAD_REQUEST", "a work queue has no commits: settle each record");
    const progress = [...this.#progress];
    if (progress.length > 0) {
      const next = progress.map(([partition, offset]) => ({ partition, offset: BigInt(offset) }));
      const request = storedFrame(this.topic, {
        case: "commit",
        value: { consumer: this.#member, next },
      });
      let refused = next.map(({ partition }) => partition);
      try {
        ({ refused } = storedAnswer(
          await this.#link.request(request, { repeatable: true }),
          "committed",
        ));
      } catch (error) {
        if (!hasCode(error, "FENCED")) throw error;
      }
      for (const [partition, offset] of progress) {
        if (this.#progress.get(partition) === offset) this.#progress.delete(partition);
      }
      for (const partition of refused) this.#forfeited.add(partition);
    }
    const refused = [...this.#forfeited];
    this.#forfeited.clear();
    return { refused };
  }

  /** Ends a work-queue member's hold on a record. "retry" delivers it again, and "reject" makes it dead. */
  async settle(
    { partition, offset }: Position,
    outcome: "done" | "retry" | "reject" = "done",
  ): Promise<void> {
    if (!["done", "retry", "reject"].includes(outcome))
      throw new TypeError('an outcome is "done", "retry" or "reject"');
    const value = { consumer: this.#member, [outcome]: [{ partition, offset: BigInt(offset) }] };
    try {
      await this.#link.request(storedFrame(this.topic, { case: "settle", value }), {
        repeatable: true,
      });
    } catch (error) {
      // The record comes again, after a `rejoined` event.
      if (!hasCode(error, "FENCED")) throw error;
    }
  }

  /** Leaves the group, without committing. */
  async close(): Promise<void> {
    const { connection, hasEnded } = this.#link;
    if (!hasEnded && connection.isOpen) {
      // If this fails, the end of the connection does the same a little later.
      const leave = storedFrame(this.topic, { case: "leave", value: { consumer: this.#member } });
      connection.send(leave, () => undefined);
    }
    await this.#link.close();
  }

  async #enter(connection: Connection): Promise<void> {
    const from = [...this.#arrived].map(([partition, offset]) => ({ partition, offset }));
    const value = { ...this.#join, from } as Join;
    const answer = await new Promise<Answer>((resolve, reject) => {
      connection.send(storedFrame(this.topic, { case: "join", value }), (outcome) =>
        outcome instanceof TrefoilError ? reject(outcome) : resolve(outcome),
      );
    });
    const { consumer, settings } = storedAnswer(answer, "joined");
    if (this.#member && this.#join.group) {
      this.#unread.remove(({ event }) => event.type === "rejoined");
      this.#unread.push({ event: { type: "rejoined" }, bytes: 0 });
    }
    this.#member = consumer;
    this.#isQueue = settings?.queue !== undefined;
    this.#window.records = this.#prefetch ?? (this.#isQueue ? 16 : 1000);
    this.#owed = { ...this.#window };
    this.#grant();
  }

  #pushed(answer: Answer): void {
    if (answer.case !== "stored" || answer.value.answer.case !== "page") return;
    const { records, gaps, next, ended } = answer.value.answer.value;
    if (ended) {
      const error = refusal(ended);
      const mayRejoin = error.code === "FENCED" || isTransient(error);
      return mayRejoin ? this.#link.connection.abort(error.message) : this.#link.end(error);
    }
    const arrived = (partition: number): bigint => this.#arrived.get(partition) ?? 0n;
    for (const { partition, asked, earliest } of gaps) {
      if (earliest <= arrived(partition)) continue;
      this.#unread.push({
        event: { type: "gap", partition, from: Number(asked), to: Number(earliest) },
        bytes: 0,
      });
    }
    for (const record of records) {
      const bytes = weigh(record);
      if (record.offset < arrived(record.partition)) this.#repay(bytes);
      else this.#unread.push({ event: new StoredRecord(this.topic, record), bytes });
    }
    if (this.#isQueue) return;
    this.#arrived = new Map(
      next.map(({ partition, offset }) => [
        partition,
        offset > arrived(partition) ? offset : arrived(partition),
      ]),
    );
    this.#keepOnly(new Set(this.#arrived.keys()));
  }

  /** Drops what belongs to partitions that this member no longer has. */
  #keepOnly(partitions: Set<number>): void {
    for (const partition of this.#progress.keys()) {
      if (partitions.has(partition)) continue;
      this.#progress.delete(partition);
      this.#forfeited.add(partition);
    }
    const dropped = this.#unread.remove(
      ({ event }) => event.type !== "rejoined" && !partitions.has(event.partition),
    );
    for (const { event, bytes } of dropped) if (event.type === "record") this.#repay(bytes);
  }

  #repay(bytes: number): void {
    this.#owed.records++;
    this.#owed.bytes += bytes;
    if (
      this.#owed.records >= this.#window.records / 2 ||
      this.#owed.bytes >= this.#window.bytes / 2
    )
      this.#grant();
  }

  #grant(): void {
    const value = { consumer: this.#member, ...this.#owed };
    this.#link.connection.tell(storedFrame(this.topic, { case: "credit", value }, 0));
    this.#owed = { records: 0, bytes: 0 };
  }
}

export function toJoin({ group, start, queue }: ConsumerOptions): Join {
  if (typeof group !== "string" || group === "")
    throw new TypeError("a consumer needs the name of a group");
  if (start === undefined && queue === undefined) return { group };
  if (start instanceof Date) {
    const value = BigInt(start.getTime()) * 1_000_000n;
    return { group, settings: { queue, start: { at: { case: "timestamp", value } } } };
  }
  if (![undefined, "oldest", "latest"].includes(start))
    throw new TypeError('start is "oldest", "latest" or a Date');
  return {
    group,
    settings: { queue, start: { at: { case: "latest", value: start === "latest" } } },
  };
}
