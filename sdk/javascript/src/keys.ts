/** A compacted topic as a store of keys and values. */

import { StoredRecord, type Consumer } from "./consumer.js";
import { storedAnswer, storedFrame } from "./frames.js";
import type { Link } from "./link.js";
import { toBytes, toWire, type Bytes, type MessageOptions, type Position } from "./messages.js";
import { whole } from "./options.js";

/** If a condition does not hold, the write fails with `CONDITION_FAILED`. */
export interface PutOptions extends Pick<MessageOptions, "headers"> {
  /** Only if the key's value is the one at this offset. */
  ifOffset?: number;
  /** Only if the key has no value. */
  ifAbsent?: boolean;
}

/** Made by `Client.keys`. */
export class Keys {
  readonly #link: Link;
  readonly #watch: () => Promise<Consumer>;

  /** @internal */
  constructor(
    link: Link,
    readonly topic: string,
    watch: () => Promise<Consumer>,
  ) {
    this.#link = link;
    this.#watch = watch;
  }

  /** The key's record, if it has a value. It sees every write that was acknowledged before. */
  async get(key: Bytes): Promise<StoredRecord | undefined> {
    const request = storedFrame(this.topic, {
      case: "getKey",
      value: { key: toBytes("key", key) },
    });
    const answer = await this.#link.request(request, { repeatable: true });
    const [record] = storedAnswer(answer, "page").records;
    return record && new StoredRecord(this.topic, record);
  }

  /** Sets the key's value, and resolves once that is synced on a majority. */
  async put(
    key: Bytes,
    data: Bytes | null,
    { headers, ifOffset, ifAbsent }: PutOptions = {},
  ): Promise<Position> {
    const value = {
      record: toWire(data, { key, headers }),
      ifOffset:
        ifOffset === undefined
          ? undefined
          : BigInt(whole("ifOffset", ifOffset, 0, Number.MAX_SAFE_INTEGER)),
      ifAbsent,
    };
    const answer = await this.#link.request(storedFrame(this.topic, { case: "putKey", value }));
    const { partition, offset } = storedAnswer(answer, "produced");
    return { partition, offset: Number(offset) };
  }

  /** Deletes the key, which without `ifOffset` need not have a value. */
  delete(key: Bytes, options: Pick<PutOptions, "ifOffset"> = {}): Promise<Position> {
    return this.put(key, null, options);
  }

  /** Gives each key's present value, and then the changes. `isNull` marks a deletion. */
  watch(): Promise<Consumer> {
    return this.#watch();
  }
}
