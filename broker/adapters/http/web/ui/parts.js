// The small pieces that views are made of.

import { reason, visible } from "../format.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./icons.js").Icon} Icon */
/** @typedef {"" | "good" | "info" | "warn" | "bad"} Tone */

/**
 * A name that someone else chose, cut to fit a cell.
 * @param {string} text
 */
export const name = (text, style = "") =>
  h("bdi", { class: `clip ${style}`, title: visible(text) }, visible(text));

/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @type {(text: string, tone?: Tone) => HTMLElement} */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/**
 * @param {Child | Child[]} label
 * @param {() => void} action
 * @param {{ icon?: Icon, style?: string, disabled?: boolean }} [options]
 */
export function button(label, action, { icon: picture, style, disabled } = {}) {
  // A button with `disabled` would drop the keyboard's focus.
  const attributes = { type: "button", class: style, "aria-disabled": disabled && "true" };
  const element = h("button", attributes, picture && icon(picture), ...[label].flat());
  element.onclick = disabled ? null : action;
  return element;
}

/** @type {(title: Child, about: Child, ...actions: Child[]) => HTMLElement} */
export const heading = (title, about, ...actions) =>
  h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", {}, about)),
    h("div", { class: "row" }, ...actions),
  );

/** @type {(title: Child, aside: Child, ...body: Child[]) => HTMLElement} */
export const card = (title, aside, ...body) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside), ...body);

/** @param {[label: string, value: Child, unit?: string][]} entries */
export function figures(entries) {
  const tiles = entries.map(([label, value, unit]) =>
    h(
      "div",
      { class: "card" },
      h("dt", {}, label),
      h("dd", {}, value, unit && h("small", {}, unit)),
    ),
  );
  return h("dl", { class: "figures" }, ...tiles);
}

/** @param {[term: Child, value: Child][]} entries Those without a value are left out. */
export function facts(entries) {
  const pairs = entries.flatMap(([term, value]) =>
    value ? [h("dt", {}, term), h("dd", {}, value)] : [],
  );
  return h("dl", { class: "facts" }, ...pairs);
}

/**
 * Says why there is nothing to show, and what to do about it.
 * @type {(picture: Icon, title: string, advice: string, ...more: Child[]) => HTMLElement}
 */
export const empty = (picture, title, advice, ...more) =>
  h("div", { class: "empty" }, icon(picture), h("h3", {}, title), h("p", {}, advice), ...more);

export const loading = () => h("div", { class: "empty loading" }, "Loading…");

/** @type {(text: string, tone?: Tone) => HTMLElement} */
export const banner = (text, tone = "bad") =>
  h("div", { class: `banner ${tone}`, role: "alert" }, icon("alert"), h("span", {}, text));

/** @param {unknown} error */
export const failure = (error) => banner(reason(error));

/** @type {(label: string, picture: Icon, action: () => void) => HTMLElement} */
export function iconButton(label, picture, action) {
  const element = button(null, action, { icon: picture, style: "quiet" });
  element.title = element.ariaLabel = visible(label);
  return element;
}

/**
 * A figure that may be unknown. Zero is muted, so that the others stand out.
 * @param {number | null | undefined} value
 * @param {(value: number) => Child} format
 */
export function amount(value, format) {
  if (typeof value !== "number") return muted("–");
  return value ? format(value) : muted(format(0));
}

/** @param {[label: string, href: string, current: boolean][]} entries */
export function tabs(entries) {
  const links = entries.map(([label, href, current]) =>
    h("a", { href, "aria-current": current && "page" }, label),
  );
  return h("nav", { class: "tabs", "aria-label": "Views" }, ...links);
}
