/** The topics and subscriptions that a client holds, and getting them back after a loss. */

import type { MessageInitShape } from "@bufbuild/protobuf";

import type { Connection } from "./connection.js";
import { hasCode, TrefoilError } from "./errors.js";
import { frame, type Frame } from "./frames.js";
import * as bus from "./generated/bus_pb.js";
import { notice, toTopic, type ClientEvent, type Message, type Notice } from "./messages.js";

/** How long a subscriber waits for a topic to return. */
const RETURN_WINDOW_MS = 60_000;
/** How long, beyond the client's timeout, the network may take to forget its old connection. */
const RELEASE_WINDOW_MS = 6000;
const RETRY_PAUSE_MS = 250;

export interface Command {
  cmd: bus.CommandType;
  wait?: boolean;
  lossy?: boolean;
  keyFilter?: Uint8Array | undefined;
  group?: string;
  watchSubscribers?: boolean;
  fromOldest?: boolean;
  retained?: boolean;
  memory?: bus.MemoryLimits | undefined;
}

export function commandFrame(
  command: Command,
  ...topics: MessageInitShape<typeof bus.TopicSchema>[]
): Frame {
  return frame({ case: "command", value: { ...command, topics: { topics } } });
}

interface Held {
  command: Command;
  topic: bus.Topic;
  /** The program knows that this subscription's topic has gone, and is waited for until then. */
  awaitedUntil?: number | undefined;
}

export class Holdings {
  readonly #publications = new Map<string, Held>();
  /** By id or pattern. Those of one differ in their filter or group. */
  readonly #subscriptions = new Map<string, Held[]>();
  readonly #timeoutMs: number;
  readonly #report: (event: Exclude<ClientEvent, Message>) => void;

  constructor(timeoutMs: number, report: (event: Exclude<ClientEvent, Message>) => void) {
    this.#timeoutMs = timeoutMs;
    this.#report = report;
  }

  addPublication(command: Command, topic: bus.Topic): void {
    const watchSubscribers =
      command.watchSubscribers || this.#publications.get(topic.id)?.command.watchSubscribers;
    this.#publications.set(topic.id, {
      command: { ...command, watchSubscribers, memory: topic.memory },
      topic,
    });
  }

  removePublication(id: string): void {
    this.#publications.delete(id);
  }

  addSubscription(command: Command, topic: bus.Topic): void {
    const isSame = ({ command: other }: Held): boolean =>
      other.group === command.group && other.keyFilter?.join() === command.keyFilter?.join();
    const wait =
      command.wait ||
      this.#subscriptionsTo(topic.id).some((held) => isSame(held) && held.command.wait);
    this.removeSubscriptions(topic.id, isSame);
    // Starting at the oldest again would repeat messages.
    const held = { command: { ...command, wait, fromOldest: false }, topic };
    this.#subscriptions.set(topic.id, [...this.#subscriptionsTo(topic.id), held]);
  }

  /** Answers whether there were any. */
  removeSubscriptions(id: string, test: (held: Held) => boolean = () => true): boolean {
    const all = this.#subscriptionsTo(id);
    const kept = all.filter((held) => !test(held));
    if (kept.length > 0) this.#subscriptions.set(id, kept);
    else this.#subscriptions.delete(id);
    return kept.length < all.length;
  }

  noticed(connection: Connection, { kind, topic, endsSubscription, mayReturn }: Notice): void {
    const published = this.#publications.get(topic.id);
    if (kind === "ID_CONFLICT" || (kind === "TOPIC_DELETED" && topic.storage !== "live")) {
      this.removePublication(topic.id);
    } else if (kind === "BROKER_LOST" && published?.topic.memory) {
      void this.#publishAgain(connection, published);
    }
    if (!endsSubscription || kind === "UNSUBSCRIBED") return;
    const ends = (held: Held): boolean => held.awaitedUntil === undefined && !outlivesTopic(held);
    if (!mayReturn) return void this.removeSubscriptions(topic.id, ends);
    for (const held of this.#subscriptionsTo(topic.id).filter(ends)) {
      held.awaitedUntil = performance.now() + RETURN_WINDOW_MS;
      void this.#subscribeAgain(connection, held);
    }
  }

  /** Resolves once everything is in force, or the program has been told otherwise. */
  async restore(connection: Connection): Promise<void> {
    // Each is a command of its own, because a command fails as a whole.
    await Promise.all([
      ...[...this.#publications.values()].map((held) => this.#publishAgain(connection, held)),
      ...[...this.#subscriptions.values()]
        .flat()
        .map((held) => this.#subscribeAgain(connection, held)),
    ]);
  }

  #subscriptionsTo(id: string): Held[] {
    return this.#subscriptions.get(id) ?? [];
  }

  #publishAgain(connection: Connection, held: Held): Promise<void> {
    const { id, name } = held.topic;
    const until = performance.now() + this.#timeoutMs + RELEASE_WINDOW_MS;
    const selector = held.command.cmd === bus.CommandType.CREATE_TOPICS ? { id, name } : { name };
    return new Promise((resolve) => {
      const isMoot = (): boolean => !connection.isOpen || this.#publications.get(id) !== held;
      const ask = (): void => {
        if (isMoot()) return resolve();
        connection.send(commandFrame(held.command, selector), (outcome) => {
          if (isMoot()) return resolve();
          if (hasCode(outcome, "TOPIC_EXISTS", "UNAVAILABLE") && performance.now() < until) {
            return void setTimeout(ask, RETRY_PAUSE_MS);
          }
          if (outcome instanceof TrefoilError) {
            this.removePublication(id);
            this.#report({ type: "topic-lost", topic: toTopic(held.topic), error: outcome });
          } else if (outcome.case === "topics" && held.command.watchSubscribers) {
            this.#report(notice("SUBSCRIBERS", toTopic(outcome.value.topics[0])));
          }
          resolve();
        });
      };
      ask();
    });
  }

  /** Resolves after the first outcome; a topic that is missing is then waited for in the background. */
  #subscribeAgain(connection: Connection, held: Held): Promise<void> {
    const { id } = held.topic;
    return new Promise((resolve) => {
      const isMoot = (): boolean => !connection.isOpen || !this.#subscriptionsTo(id).includes(held);
      const ask = (): void => {
        if (isMoot()) return resolve();
        // Naming the owner refuses a stranger's topic with the same id.
        const owner = outlivesTopic(held) ? 0n : held.topic.owner;
        connection.send(commandFrame(held.command, { id, owner }), (outcome) => {
          if (isMoot()) return resolve();
          if (
            hasCode(outcome, "TOPIC_DOES_NOT_EXIST") &&
            isOpenAndLive(held.topic) &&
            !held.command.wait
          ) {
            // A subscriber keeps an open topic in being, so its absence is no reason to stop.
            held.command.wait = true;
            return ask();
          }
          if (
            this.#resubscribed(held, outcome instanceof TrefoilError ? outcome : undefined) ===
            "retry"
          ) {
            setTimeout(ask, RETRY_PAUSE_MS);
          }
          resolve();
        });
      };
      ask();
    });
  }

  #resubscribed(held: Held, error: TrefoilError | undefined): "settled" | "retry" {
    const topic = toTopic(held.topic);
    if (!error) {
      if (held.awaitedUntil !== undefined) this.#report({ type: "resubscribed", topic });
      held.awaitedUntil = undefined;
      return "settled";
    }
    if (error.code === "TOPIC_DOES_NOT_EXIST" || error.code === "UNAVAILABLE") {
      if (held.awaitedUntil === undefined) {
        held.awaitedUntil = performance.now() + RETURN_WINDOW_MS;
        this.#report({ ...notice("BROKER_LOST", topic), endsSubscription: true, mayReturn: true });
      }
      if (performance.now() < held.awaitedUntil) return "retry";
    }
    this.removeSubscriptions(topic.id, (other) => other === held);
    this.#report({ type: "subscription-lost", topic, error });
    return "settled";
  }
}

function outlivesTopic({ command, topic }: Held): boolean {
  return command.wait || topic.id.split("/").some((level) => level === "+" || level === "#");
}

function isOpenAndLive({ owner, publisher, memory, durable }: bus.Topic): boolean {
  return owner === 0n && publisher === "" && !memory && !durable;
}
