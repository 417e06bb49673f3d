/** The package as a browser sees it. */

import { Client } from "./client.js";
import { Dialer } from "./dialer.js";
import { withDefaults, type ConnectOptions } from "./options.js";
import { openWebSocket } from "./websocket.js";

export * from "./api.js";

/** Connects to the first that answers of some brokers, each given as `HOST:PORT` or as a WebSocket URL. */
export async function connect(
  addresses: string | readonly string[],
  options: ConnectOptions = {},
): Promise<Client> {
  return Client.open(new Dialer(openWebSocket, addresses, withDefaults(options)));
}
