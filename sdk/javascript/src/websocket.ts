/** The byte stream over a broker's `/ws`. */

import { checkPlaintext, hostAndPort, isWebSocketUrl, type Open } from "./transport.js";

/** A broker limits the size of a WebSocket message, but lets frames span several. */
const PIECE_BYTES = 256 * 1024;

function urlOf(address: string, tls: boolean): URL {
  if (isWebSocketUrl(address)) {
    const url = new URL(address);
    if (tls && url.protocol !== "wss:") throw new TypeError("tls is set, but ws:// is plaintext");
    if (url.pathname === "/") url.pathname = "/ws";
    return url;
  }
  hostAndPort(address);
  const isSecurePage = typeof location !== "undefined" && location.protocol === "https:";
  return new URL(`${tls || isSecurePage ? "wss" : "ws"}://${address}/ws`);
}

export const openWebSocket: Open = (address, privacy, receiver) => {
  const { tls, tlsCa, tlsCert } = privacy;
  if (typeof WebSocket === "undefined") {
    throw new TypeError("this runtime has no WebSocket: give HOST:PORT, to use TCP");
  }
  if (tlsCa !== undefined) {
    throw new TypeError("a WebSocket trusts what its runtime trusts, so it cannot take tlsCa");
  }
  if (tlsCert !== undefined) {
    throw new TypeError("a WebSocket presents what its runtime has, so it cannot take tlsCert");
  }
  const url = urlOf(address, tls);
  if (url.protocol === "ws:") {
    checkPlaintext(isWebSocketUrl(address) ? url.hostname : hostAndPort(address).host, privacy);
  }
  const socket = new WebSocket(url, "trefoil");
  let early: Uint8Array[] | undefined = [];
  const write = (bytes: Uint8Array): void => {
    if (early) return void early.push(bytes);
    for (let start = 0; start < bytes.length; start += PIECE_BYTES) {
      socket.send(bytes.subarray(start, start + PIECE_BYTES));
    }
  };
  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    const held = early;
    early = undefined;
    held?.forEach(write);
  };
  socket.onmessage = ({ data }) => {
    if (data instanceof ArrayBuffer) receiver.data(new Uint8Array(data));
    else receiver.ended("it sent text, so it is no broker");
  };
  // A browser hides from a page why a connection failed.
  const trusted = url.protocol === "wss:" ? " with a trusted certificate" : "";
  const unopened = `no WebSocket opened: is a broker there${trusted}, and does its --allow-origin name this page?`;
  socket.onerror = () => receiver.ended(early ? unopened : "the WebSocket failed");
  socket.onclose = ({ code }) =>
    receiver.ended(early ? unopened : `the WebSocket closed with ${code}`);
  return { write, destroy: () => socket.close() };
};
