/** Runs the driver in a page. */

import { driver } from "./driver.js";

const POLL_MS = 10;
let output = "";
const perform = driver((line) => (output += `${line}\n`), {
  trust: () => ({ tls: true }),
  inspect: JSON.stringify,
});

/** Takes a line of input, if there is one, and gives the output so far. */
globalThis.exchange = async (line) => {
  const pause = new Promise((resolve) => setTimeout(resolve, POLL_MS));
  await (line ? Promise.race([perform(line), pause]) : pause);
  const written = output;
  output = "";
  return written;
};
