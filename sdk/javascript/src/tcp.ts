/** The byte stream over Node's TCP or TLS. */

import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";

import { checkPlaintext, hostAndPort, type Open, type Privacy } from "./transport.js";

function dial(address: string, privacy: Privacy): Socket {
  const { host, port } = hostAndPort(address);
  if (!privacy.tls) {
    checkPlaintext(host, privacy);
    return connect({ host, port });
  }
  // Node holds writes back until the certificate has passed. No variable may turn that check off.
  const servername = isIP(host) ? undefined : host;
  return connectTls({ host, port, servername, ca: privacy.tlsCa, rejectUnauthorized: true });
}

export const openTcp: Open = (address, privacy, receiver) => {
  const socket = dial(address, privacy).setNoDelay();
  socket.on("data", (bytes) => receiver.data(bytes));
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
