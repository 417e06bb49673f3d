/** The byte stream over Node's TCP. */

import { connect } from "node:net";

import { hostAndPort, type Open } from "./transport.js";

export const openTcp: Open = (address, receiver) => {
  const socket = connect({ ...hostAndPort(address), noDelay: true });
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
