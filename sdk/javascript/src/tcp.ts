/** The byte stream over Node's TCP or TLS. */

import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";

import {
  checkPlaintext,
  hostAndPort,
  type Open,
  type Privacy,
  type Receiver,
} from "./transport.js";

/** One for all sockets, since each read is handled before the next. */
const readBuffer = new Uint8Array(256 * 1024);

function dial(address: string, privacy: Privacy, receiver: Receiver): Socket {
  const { host, port } = hostAndPort(address);
  if (!privacy.tls) {
    checkPlaintext(host, privacy);
    const callback = (length: number): boolean => {
      receiver.data(readBuffer.subarray(0, length));
      return true;
    };
    return connect({ host, port, onread: { buffer: readBuffer, callback } });
  }
  // Node holds writes back until the certificate has passed. No variable may turn that check off.
  const servername = isIP(host) ? undefined : host;
  const { tlsCa: ca, tlsCert: cert, tlsKey: key } = privacy;
  return connectTls({ host, port, servername, ca, cert, key, rejectUnauthorized: true }).on(
    "data",
    (bytes: Uint8Array) => receiver.data(bytes),
  );
}

export const openTcp: Open = (address, privacy, receiver) => {
  const socket = dial(address, privacy, receiver).setNoDelay();
  // When a name has several addresses and all fail, the error has a code but no message.
  socket.on("error", (error: NodeJS.ErrnoException) =>
    receiver.ended(error.message || `${error.code}`),
  );
  socket.on("close", () => receiver.ended("it closed the connection"));
  return {
    write: (bytes) => socket.write(bytes),
    setPaused: (paused) => (paused ? socket.pause() : socket.resume()),
    destroy: () => socket.destroy(),
  };
};
