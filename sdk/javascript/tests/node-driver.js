/** Runs the driver on standard input and output. */

import { createInterface } from "node:readline";

import { driver } from "./driver.js";

const perform = driver((line) => process.stdout.write(`${line}\n`));
createInterface({ input: process.stdin })
  .on("line", perform)
  .on("close", () => process.exit());
