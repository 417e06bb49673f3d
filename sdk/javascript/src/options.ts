/** The settings of a client, and their defaults. */

import type { Encryption } from "./transport.js";

export interface ConnectOptions {
  /** What others see as the publisher. Default: "javascript". */
  name?: string;
  /** Whether to connect again, for as long as it takes, when the connection breaks. Default: true. */
  reconnect?: boolean;
  /** Whether to fall back on the brokers that the network names. Default: true. */
  discover?: boolean;
  /** A side that is silent for this long counts as crashed. Default: 10,000. */
  timeoutMs?: number;
  /** How long a call waits for a connection or for storage, and `close` for answers. Default: 60,000. */
  patienceMs?: number;
  /** Bounds the events that are not yet read. Default: 16 MiB. */
  maxUnreadBytes?: number;
  /** Bounds the messages that are not yet answered. Default: 64 MiB. */
  maxPendingBytes?: number;
  /** Whether to encrypt, and check the broker's certificate and name. Default: false. */
  tls?: boolean;
  /** The only authorities to trust, as PEM text. It implies `tls`. Not for a WebSocket. */
  tlsCa?: string;
  /** A certificate to present, and its key, as PEM text. They imply `tls`. Not for a WebSocket. */
  tlsCert?: string;
  tlsKey?: string;
  /** For a broker with users, which shows it in the place of `name`. */
  user?: string;
  password?: string;
  /** Whether the password may go to a host other than loopback without TLS. Default: false. */
  allowPlaintextPassword?: boolean;
}

export type Settings = Required<Omit<ConnectOptions, keyof Encryption>> & Encryption;

const MIB = 1024 * 1024;
/** Timers fire at once when given more. */
const LARGEST = 2 ** 31 - 1;

export function withDefaults(options: ConnectOptions): Settings {
  return {
    name: options.name ?? "javascript",
    reconnect: options.reconnect ?? true,
    discover: options.discover ?? true,
    timeoutMs: whole("timeoutMs", options.timeoutMs ?? 10_000, 1),
    patienceMs: whole("patienceMs", options.patienceMs ?? 60_000, 1),
    maxUnreadBytes: whole("maxUnreadBytes", options.maxUnreadBytes ?? 16 * MIB, 1024),
    maxPendingBytes: whole("maxPendingBytes", options.maxPendingBytes ?? 64 * MIB, 1024),
    ...encryption(options),
    ...login(options),
    allowPlaintextPassword: options.allowPlaintextPassword === true,
  };
}

function encryption({
  tlsCa,
  tlsCert,
  tlsKey,
  tls = (tlsCa ?? tlsCert) !== undefined,
}: ConnectOptions): Encryption {
  if (typeof tls !== "boolean") throw new TypeError("tls is true or false; see also tlsCa");
  if ((tlsCert === undefined) !== (tlsKey === undefined))
    throw new TypeError("tlsCert and tlsKey go together");
  for (const [name, text, kind] of [
    ["tlsCa", tlsCa, "certificate"],
    ["tlsCert", tlsCert, "certificate"],
    ["tlsKey", tlsKey, "private key"],
  ] as const) {
    if (text === undefined) continue;
    if (!tls) throw new TypeError(`${name} is given, but tls is false`);
    // Node would take anything else for an empty list, or for the system's.
    if (!new RegExp(`-----BEGIN (\\w+ )?${kind.toUpperCase()}-----`).test(String(text))) {
      throw new TypeError(`${name} has no ${kind}: give a PEM file's text, not its path`);
    }
  }
  return { tls, tlsCa, tlsCert, tlsKey };
}

function login({ user = "", password = "" }: ConnectOptions): { user: string; password: string } {
  if (typeof user !== "string" || typeof password !== "string" || !user !== !password) {
    throw new TypeError("user and password are strings, and go together");
  }
  return { user, password };
}

/** Gives `value` back if it is a whole number in the range. */
export function whole(name: string, value: number, least: number, most = LARGEST): number {
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw new RangeError(`${name} must be a whole number from ${least} to ${most}, not ${value}`);
}
