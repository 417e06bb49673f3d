// The ways in which several views show a topic.

import { count } from "../format.js";
import { href } from "../route.js";
import { h } from "../ui/dom.js";
import { badge, muted, name } from "../ui/parts.js";

/** @import { Topic } from "../shapes.js" */

const STORAGE_TONES = /** @type {const} */ ({ live: "", memory: "info", durable: "good" });

/** @type {(id: string, label?: string, tab?: string) => HTMLElement} */
export const topicLink = (id, label = id, tab = "") =>
  h("a", { href: href("topic", { id, tab }) }, name(label));

/** @param {Omit<Topic, "may">} topic */
export const storageBadges = ({ storage, compact, capture, exchange }) => [
  badge(storage, STORAGE_TONES[storage]),
  compact && badge("compacted"),
  capture && badge("captures"),
  exchange && badge("exchange"),
];

/** @param {Topic} topic */
export const owner = ({ publisher }) => (publisher === null ? muted("open") : name(publisher));

/**
 * @param {number | null} lag
 * @param {boolean} [isPartial] Whether a partition without a leader may add to it.
 */
export function lagBadge(lag, isPartial = false) {
  if (lag === null) return muted("–");
  if (isPartial) return lag ? badge(`at least ${count(lag)}`, "warn") : muted("unknown");
  return badge(count(lag), lag ? "warn" : "good");
}
