/** A program's connection to the network: topics, publishing and subscribing. */

import { Consumer, toJoin, type ConsumerOptions } from "./consumer.js";
import type { Dialer } from "./dialer.js";
import { hasCode, refusal, TrefoilError, unexpectedAnswer } from "./errors.js";
import { nextId, storedAnswer, storedFrame, type Answer } from "./frames.js";
import * as bus from "./generated/bus_pb.js";
import { commandFrame, Holdings, type Command } from "./holdings.js";
import { Inbox } from "./inbox.js";
import { Keys } from "./keys.js";
import { Link } from "./link.js";
import { toBytes, toNotice, topicId, toTopic } from "./messages.js";
import type { Bytes, ClientEvent, Topic } from "./messages.js";
import { whole } from "./options.js";
import { Producer } from "./producer.js";
import { PublicationWriter, type PublishOptions } from "./publications.js";
import { Sender } from "./sender.js";

export interface TopicOptions {
  /** Asks for a `SUBSCRIBERS` notice whenever their number changes. */
  watchSubscribers?: boolean;
}

export interface SubscribeOptions {
  /** The topic need not exist, and may come and go. Patterns are always so. */
  wait?: boolean;
  /** Skips messages, with a `MISSED` notice, rather than make a publisher wait. */
  lossy?: boolean;
  /** Only messages with exactly this key. */
  key?: Bytes;
  /** Each message goes to one subscriber of this group. */
  group?: string;
  /** Of a stored topic: begins at the oldest message kept. */
  fromOldest?: boolean;
  /** Begins with the retained messages that match, each with the header `:retained`. */
  retained?: boolean;
}

export interface DurableOptions {
  /** Default: 3. */
  partitions?: number;
  /** Default: 30 days, or if compacted no limit. 0 is no limit. */
  retentionMs?: number;
  /** For each partition. Default: no limit. */
  retentionBytes?: number;
  /** Keeps only each key's last message for sure. */
  compact?: boolean;
  /** Ids or patterns whose messages it keeps. Their records have the source as their `topic`. */
  capture?: string[];
}

/** Made by `connect`. Its calls take effect in the order made, whether or not each is awaited. */
export class Client implements AsyncIterable<ClientEvent> {
  readonly #dialer: Dialer;
  readonly #link: Link;
  readonly #inbox: Inbox;
  readonly #holdings: Holdings;
  readonly #children = new Set<Producer | Consumer>();
  readonly #writer = new PublicationWriter();
  readonly #sender: Sender;
  #flushes = 0;
  #isClosed = false;

  private constructor(dialer: Dialer) {
    this.#dialer = dialer;
    this.#holdings = new Holdings(dialer.settings.timeoutMs, (event) => this.#inbox.event(event));
    this.#inbox = new Inbox(dialer.settings.maxUnreadBytes, {
      setPaused: (paused) => this.#link.connection.setPaused(paused && this.#flushes === 0),
      fail: (error) => this.#link.end(error),
    });
    this.#link = new Link(dialer, {
      prepare: (connection) => this.#holdings.restore(connection),
      beforeRequest: () => this.#sender.endBatch(),
      message: (message, bytes) => this.#inbox.message(message, bytes),
      pushed: (answer) => this.#pushed(answer),
      lost: (error) => this.#inbox.event({ type: "lost", error }),
      restored: (broker) => this.#inbox.event({ type: "restored", broker }),
      ended: (error) => this.#inbox.end(error),
    });
    this.#sender = new Sender(this.#link, (error, count) =>
      this.#inbox.event({ type: "send-failed", count, error }),
    );
  }

  /** @internal */
  static async open(dialer: Dialer): Promise<Client> {
    const client = new Client(dialer);
    await client.#link.open();
    return client;
  }

  /** The address of the latest connection. */
  get broker(): string {
    return this.#link.connection.address;
  }

  /** Creates a topic that only this client writes to, and that ends with it. With no id, the broker makes one. */
  async create(
    id?: string,
    { name, watchSubscribers }: TopicOptions & { name?: string } = {},
  ): Promise<Topic> {
    const selector = id === undefined ? { name: name ?? "topic" } : { id: topicId(id), name };
    return this.#addPublication({ cmd: bus.CommandType.CREATE_TOPICS, watchSubscribers }, selector);
  }

  /** Becomes one of the publishers of an open topic, which is created if it is missing. */
  async declare(id: string, { watchSubscribers }: TopicOptions = {}): Promise<Topic> {
    return this.#addPublication(
      { cmd: bus.CommandType.PUB_TOPICS, watchSubscribers },
      { name: topicId(id) },
    );
  }

  async undeclare(id: string): Promise<void> {
    this.#link.require("unpub");
    await this.#removePublication(bus.CommandType.UNPUB_TOPICS, id);
  }

  /** Deletes a topic that this client owns, or a stored one. */
  async delete(id: string): Promise<void> {
    await this.#removePublication(bus.CommandType.DELETE_TOPICS, id);
  }

  /** The network's topics, or those that match a pattern. */
  async topics(pattern?: string): Promise<Topic[]> {
    const request =
      pattern === undefined
        ? commandFrame({ cmd: bus.CommandType.GET_ALL_TOPICS })
        : commandFrame({ cmd: bus.CommandType.GET_TOPICS }, { id: topicId(pattern) });
    return topicsOf(await this.#link.request(request, { repeatable: true })).map((topic) =>
      toTopic(topic),
    );
  }

  /** Subscribes to an id or a pattern. Whatever is published after this has resolved arrives as an event. */
  async subscribe(
    id: string,
    { key, group = "", wait, lossy, fromOldest, retained }: SubscribeOptions = {},
  ): Promise<void> {
    if (key !== undefined) this.#link.require("key-filter");
    if (group) this.#link.require("groups");
    if (retained) this.#link.require("retained");
    const keyFilter = key === undefined ? undefined : toBytes("key", key);
    const command = {
      cmd: bus.CommandType.SUB_TOPICS,
      keyFilter,
      group,
      wait,
      lossy,
      fromOldest,
      retained,
    };
    await this.#link.request(commandFrame(command, { id: topicId(id) }), {
      repeatable: true,
      onAnswer: (answer) =>
        topicsOf(answer).forEach((topic) => this.#holdings.addSubscription(command, topic)),
    });
  }

  /** Ends every subscription with exactly this id or pattern. */
  async unsubscribe(id: string): Promise<void> {
    // At once, so that it is not restored; and at the answer, for a `subscribe` that was under way.
    const wasHeld = this.#holdings.removeSubscriptions(topicId(id));
    try {
      await this.#link.request(commandFrame({ cmd: bus.CommandType.UNSUB_TOPICS }, { id }), {
        repeatable: true,
        onAnswer: () => this.#holdings.removeSubscriptions(id),
      });
    } catch (error) {
      if (!wasHeld || !hasCode(error, "NOT_SUBSCRIBED", "TOPIC_DOES_NOT_EXIST")) throw error;
    }
  }

  /** Resolves once the broker has accepted the message. `send` is faster. */
  async publish(id: string, data: Bytes, options?: PublishOptions): Promise<void> {
    if (options) this.#requireFeatures(options);
    const request = nextId();
    this.#writer.publication(id, data, options, request);
    await this.#link.request({ id: request, bytes: this.#writer.take() });
  }

  /** Publishes without an answer. A failure is a `send-failed` event, and fails the next `flush`. */
  send(id: string, data: Bytes, options?: PublishOptions): void {
    if (options) this.#requireFeatures(options);
    this.#sender.send(id, data, options);
  }

  /** Resolves once all of `send` is accepted, and fails if any since the last flush is not. */
  async flush(): Promise<void> {
    // The answer may lie behind unread messages.
    this.#flushes++;
    this.#link.connection.setPaused(false);
    try {
      await this.#sender.flush();
    } finally {
      this.#flushes--;
    }
  }

  /** Publishes on an open id, which keeps the message for later subscribers. No data clears it. */
  async retain(id: string, data: Bytes = ""): Promise<void> {
    this.#link.require("retained");
    await this.publish(id, data, { headers: { ":retain": "" } });
  }

  /** Creates a durable topic. It succeeds too if the topic exists with the same settings. */
  async createDurable(
    id: string,
    { partitions, retentionMs, retentionBytes, compact, capture }: DurableOptions = {},
  ): Promise<Topic> {
    this.#link.require("stored");
    const amount = (name: string, given?: number): bigint | undefined =>
      given === undefined ? undefined : BigInt(whole(name, given, 0, Number.MAX_SAFE_INTEGER));
    const value = {
      partitions: partitions === undefined ? undefined : whole("partitions", partitions, 1),
      retentionMs: amount("retentionMs", retentionMs),
      retentionBytes: amount("retentionBytes", retentionBytes),
      compact,
      capture,
    };
    const answer = await this.#link.request(storedFrame(topicId(id), { case: "create", value }), {
      repeatable: true,
    });
    return toTopic(storedAnswer(answer, "details").topic);
  }

  /** A writer to a stored topic. It has a connection of its own, so live traffic does not hold it up. */
  async producer(id: string): Promise<Producer> {
    return this.#adopt((forget) => Producer.open(this.#dialer, topicId(id), forget));
  }

  /** Joins a group of a stored topic, which is created if it is missing, on a connection of its own. */
  async consumer(id: string, options: ConsumerOptions): Promise<Consumer> {
    return this.#adopt((forget) =>
      Consumer.open(this.#dialer, topicId(id), [toJoin(options), options.prefetch], forget),
    );
  }

  /** A compacted topic as a store of keys and values. */
  keys(id: string): Keys {
    this.#link.require("keys");
    const join = { watch: true, allPartitions: true };
    return new Keys(this.#link, topicId(id), () =>
      this.#adopt((forget) => Consumer.open(this.#dialer, id, [join], forget)),
    );
  }

  /** The next event, or `undefined` if none comes in time or the client is closed. */
  receive({ timeoutMs }: { timeoutMs?: number } = {}): Promise<ClientEvent | undefined> {
    this.#link.connection.keepAlive();
    return this.#inbox.take(timeoutMs);
  }

  /** Ends when the client is closed. Leaving the loop does not close it. */
  [Symbol.asyncIterator](): AsyncIterableIterator<ClientEvent> {
    // An async generator would take several promises for each event.
    const next = (): Promise<IteratorResult<ClientEvent>> => {
      const value = this.#inbox.poll();
      if (!value)
        return this.receive().then((value) =>
          value ? { done: false, value } : { done: true, value },
        );
      this.#link.connection.keepAlive();
      return Promise.resolve({ done: false, value });
    };
    const iterator = { next, [Symbol.asyncIterator]: () => iterator };
    return iterator;
  }

  /** Waits until all that was sent is answered, and closes the client with its producers and consumers. It fails as `flush` does. */
  async close(): Promise<void> {
    this.#isClosed = true;
    const flushed = this.flush();
    const closed = [this.#link, ...this.#children].map((each) => each.close());
    await Promise.allSettled([flushed, ...closed]);
    await Promise.all([flushed, ...closed]);
  }

  #requireFeatures({ headers, undeclared, requireSubscriber }: PublishOptions): void {
    if (headers) this.#link.require("headers");
    if (undeclared) this.#link.require("undeclared");
    if (requireSubscriber) this.#link.require("require-subscriber");
  }

  async #adopt<Child extends Producer | Consumer>(
    open: (forget: () => void) => Promise<Child>,
  ): Promise<Child> {
    this.#link.require("stored");
    let child: Child | undefined;
    if (!this.#isClosed) child = await open(() => child && this.#children.delete(child));
    if (!child || this.#isClosed) {
      await child?.close();
      throw new TrefoilError("CLOSED", "the client has been closed");
    }
    this.#children.add(child);
    return child;
  }

  async #addPublication(
    command: Command,
    selector: { id?: string; name?: string },
  ): Promise<Topic> {
    if (command.watchSubscribers) this.#link.require("watch-subscribers");
    const answer = await this.#link.request(commandFrame(command, selector), {
      repeatable: command.cmd === bus.CommandType.PUB_TOPICS,
      onAnswer: (answer) =>
        topicsOf(answer).forEach((topic) => this.#holdings.addPublication(command, topic)),
    });
    return toTopic(topicsOf(answer)[0]);
  }

  async #removePublication(cmd: bus.CommandType, id: string): Promise<void> {
    await this.#link.request(commandFrame({ cmd }, { id: topicId(id) }), {
      onAnswer: () => this.#holdings.removePublication(id),
    });
  }

  #pushed(answer: Answer): void {
    if (answer.case === "err") return this.#sender.refuse(refusal(answer.value));
    const notice = answer.case === "notice" && toNotice(answer.value);
    if (!notice) return;
    this.#inbox.event(notice);
    this.#holdings.noticed(this.#link.connection, notice);
  }
}

function topicsOf(answer: Answer): bus.Topic[] {
  if (answer.case !== "topics") throw unexpectedAnswer();
  return answer.value.topics;
}
