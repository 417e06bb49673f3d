/** The settings of a client, and their defaults. */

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
}

export type Settings = Required<ConnectOptions>;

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
  };
}

/** Gives `value` back if it is a whole number in the range. */
export function whole(name: string, value: number, least: number, most = LARGEST): number {
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw new RangeError(`${name} must be a whole number from ${least} to ${most}, not ${value}`);
}
