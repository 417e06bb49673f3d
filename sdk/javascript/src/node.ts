/** The package as Node sees it. */

import { Client } from "./client.js";
import { Dialer } from "./dialer.js";
import { withDefaults, type ConnectOptions } from "./options.js";
import { openTcp } from "./tcp.js";
import { isWebSocketUrl, type Open } from "./transport.js";
import { openWebSocket } from "./websocket.js";

export * from "./api.js";

const open: Open = (address, privacy, receiver) =>
  (isWebSocketUrl(address) ? openWebSocket : openTcp)(address, privacy, receiver);

/** Connects to the first that answers of some brokers or directories, each given as `HOST:PORT`. */
export async function connect(
  addresses: string | readonly string[],
  options: ConnectOptions = {},
): Promise<Client> {
  return Client.open(new Dialer(open, addresses, withDefaults(options)));
}
