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

/** @param {Topic} topic */
export const storageBadge = ({ storage }) => badge(storage, STORAGE_TONES[storage]);

/** @param {Topic} topic */
export const owner = ({ publisher }) => (publisher === null ? muted("open") : name(publisher));

/** @param {number} lag */
export const lagBadge = (lag) => badge(count(lag), lag ? "warn" : "good");
