/** What the library needs of a byte stream. */

export interface Transport {
  /** May be called before the stream is open. */
  write(bytes: Uint8Array): void;
  /** Absent where reading cannot be held up. */
  setPaused?(paused: boolean): void;
  destroy(): void;
}

export interface Receiver {
  data(bytes: Uint8Array): void;
  ended(cause: string): void;
}

export interface Encryption {
  tls: boolean;
  tlsCa: string | undefined;
}

/** Begins to connect. It throws if the address is malformed, or cannot be encrypted as asked. */
export type Open = (address: string, encryption: Encryption, receiver: Receiver) => Transport;

export function isWebSocketUrl(address: string): boolean {
  return /^wss?:\/\//i.test(address);
}

export function hostAndPort(address: string): { host: string; port: number } {
  const [, bracketed, plain, port] = /^(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})$/.exec(address) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined || Number(port) > 65535) {
    throw new TypeError("an address is HOST:PORT, or a URL that starts with ws:// or wss://");
  }
  return { host, port: Number(port) };
}
