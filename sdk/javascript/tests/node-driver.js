/** Runs the driver on standard input and output. */

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { inspect } from "node:util";

import { driver } from "./driver.js";

const perform = driver((line) => process.stdout.write(`${line}\n`), {
  trust: (file) => ({ tlsCa: readFileSync(file, "utf8") }),
  identify: (cert, key) => ({
    tlsCert: readFileSync(cert, "utf8"),
    tlsKey: readFileSync(key, "utf8"),
  }),
  inspect: (value) => inspect(value, { depth: null, showHidden: true, getters: true }),
});
createInterface({ input: process.stdin })
  .on("line", perform)
  .on("close", () => process.exit());
