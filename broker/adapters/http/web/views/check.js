// The cluster check: what is wrong, and what to do about it.

import * as api from "../api.js";
import { plural, reason, visible } from "../format.js";
import { poll } from "../poll.js";
import { h, patch } from "../ui/dom.js";
import { card, failure, muted } from "../ui/parts.js";

/** It asks every broker. */
const INTERVAL_MS = 3000;

/** @param {import("../shapes.js").Problem} problem */
const item = ({ what, remedy, brokers }) =>
  h(
    "li",
    {},
    h("strong", {}, reason(what)),
    h("p", {}, reason(remedy)),
    muted(visible(`Reported by ${brokers.join(", ")}`)),
  );

/** @param {AbortSignal} signal */
export function checkCard(signal) {
  const verdict = h("span", {}, muted("Checking…"));
  const body = h("div");
  /** @type {(tone: string, text: string) => void} */
  const say = (tone, text) => patch(verdict, h("strong", { class: `dot ${tone}` }, text));

  /** @param {import("../shapes.js").Problem[]} problems */
  function show(problems) {
    if (problems.length) say("bad", plural(problems.length, "problem"));
    else say("good", "All is well");
    patch(body, problems.length > 0 && h("ul", { class: "problems" }, ...problems.map(item)));
  }

  /** @param {unknown} error */
  function fail(error) {
    say("warn", "Unknown");
    patch(body, !(error instanceof api.Silence) && failure(error));
  }

  poll(signal, api.check, show, fail, INTERVAL_MS);
  return card("Cluster check", verdict, body);
}
