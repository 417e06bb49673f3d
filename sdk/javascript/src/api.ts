/** What the package exports on every platform, beside `connect`. */

export type { Client, DurableOptions, SubscribeOptions, TopicOptions } from "./client.js";
export type { Consumer, ConsumerEvent, ConsumerOptions, StoredRecord } from "./consumer.js";
export { TrefoilError, type ErrorCode } from "./errors.js";
export type { Keys, PutOptions } from "./keys.js";
export type {
  Bytes,
  ClientEvent,
  Message,
  MessageOptions,
  Notice,
  Position,
  Topic,
} from "./messages.js";
export type { ConnectOptions } from "./options.js";
export type { PublishOptions } from "./publications.js";
export type { Producer, SendOptions } from "./producer.js";
