/** What the library needs of a byte stream. */

export interface Transport {
  /** May be called before the stream is open. */
  write(bytes: Uint8Array): void;
  /** Absent where reading cannot be held up. */
  setPaused?(paused: boolean): void;
  destroy(): void;
}

export interface Receiver {
  /** The bytes may be overwritten once this returns. */
  data(bytes: Uint8Array): void;
  ended(cause: string): void;
}

export interface Encryption {
  tls: boolean;
  tlsCa: string | undefined;
  tlsCert: string | undefined;
  tlsKey: string | undefined;
}

export interface Privacy extends Encryption {
  /** The stream will carry a password, which must not leave this machine unencrypted. */
  guardsPassword: boolean;
}

/** Begins to connect. It throws if the address is malformed, or cannot be as private as asked. */
export type Open = (address: string, privacy: Privacy, receiver: Receiver) => Transport;

const LOOPBACK = /^(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|::1|\[::1\])$/i;

/** Throws unless plaintext may go to `host`. Names are not resolved, which a page could not do. */
export function checkPlaintext(host: string, { guardsPassword }: Privacy): void {
  if (guardsPassword && !LOOPBACK.test(host)) {
    throw new TypeError(
      "the password would go there unencrypted; use TLS, or allowPlaintextPassword",
    );
  }
}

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
