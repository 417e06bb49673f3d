/** Finds a broker: among the given addresses, through a directory, or among those the network named. */

import { Connection } from "./connection.js";
import { describe, hasCode, refusal, TrefoilError } from "./errors.js";
import type * as bus from "./generated/bus_pb.js";
import type { Settings } from "./options.js";
import { isWebSocketUrl, type Open } from "./transport.js";

/** Bounds a round of attempts, whatever directories answer. */
const MAX_NAMED = 256;

export class Dialer {
  readonly #open: Open;
  readonly #given: readonly string[];
  #named: string[] = [];

  constructor(
    open: Open,
    addresses: string | readonly string[],
    readonly settings: Settings,
  ) {
    this.#open = open;
    this.#given = [addresses].flat();
    if (this.#given.length === 0 || this.#given.some((address) => typeof address !== "string")) {
      throw new TypeError('connect needs an address such as "localhost:7000", or a list of them');
    }
  }

  /** Takes note of the network's brokers, as the one at `source` names them. */
  learn(source: string, brokers: string[]): void {
    if (this.settings.discover && brokers.length > 0) this.#named = reachedLike(source, brokers);
  }

  /** Tries each address once, or until one refuses the login: more tries would be more failures. */
  async dial(instance: Uint8Array, signal: AbortSignal): Promise<[Connection, bus.Shakehand]> {
    const addresses = new Set([...this.#given, ...this.#named]);
    const failures: string[] = [];
    let refused: TrefoilError | undefined;
    for (const address of addresses) {
      if (signal.aborted) break;
      try {
        const [connection, greeting] = await this.#greet(address, instance, signal);
        if (!greeting.error) {
          this.learn(address, greeting.brokers);
          return [connection, greeting];
        }
        connection.abort("it refused");
        const error = refusal(greeting.error);
        if (error.code === "NOT_ALLOWED") throw error;
        failures.push(`${address}: ${error.message}`);
        if (error.code !== "USE_A_BROKER") refused = error;
        else if (addresses.size < MAX_NAMED) {
          for (const broker of reachedLike(address, greeting.brokers)) addresses.add(broker);
        }
      } catch (error) {
        if (hasCode(error, "NOT_ALLOWED")) {
          throw new TrefoilError(error.code, `${address}: ${error.message}`);
        }
        failures.push(
          hasCode(error, "DISCONNECTED") ? error.message : `${address}: ${describe(error)}`,
        );
      }
    }
    throw new TrefoilError(
      refused?.code ?? "DISCONNECTED",
      `cannot connect (${failures.join("; ")})`,
    );
  }

  async #greet(
    address: string,
    instance: Uint8Array,
    signal: AbortSignal,
  ): Promise<[Connection, bus.Shakehand]> {
    const connection = new Connection(address, this.#open, this.settings, instance);
    const abort = (): void => connection.abort("the client was closed");
    signal.addEventListener("abort", abort);
    try {
      return [connection, await connection.greeting];
    } finally {
      signal.removeEventListener("abort", abort);
    }
  }
}

/** Keeps the scheme of `source`, so that discovery never drops encryption. */
function reachedLike(source: string, brokers: string[]): string[] {
  const scheme = isWebSocketUrl(source) ? `${new URL(source).protocol}//` : "";
  return brokers.slice(0, MAX_NAMED).map((broker) => scheme + broker);
}
