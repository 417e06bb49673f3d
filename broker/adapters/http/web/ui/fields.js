// Labelled inputs.

import { segment } from "../api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

const TYPING_PAUSE_MS = 150;
const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
let fieldsMade = 0;

/** @param {import("./dom.js").Attributes} attributes */
export const input = (attributes) => h("input", { ...VERBATIM, ...attributes });

/** @param {import("./dom.js").Attributes} attributes */
export const textarea = (attributes) => h("textarea", { ...VERBATIM, ...attributes });

/** @type {(label: string, control: HTMLElement, hint?: string) => HTMLElement} */
export function field(label, control, hint) {
  control.id = `field-${fieldsMade++}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const note = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

/** @type {(text: string, checked: boolean) => { box: HTMLInputElement, label: HTMLElement }} */
export function checkbox(text, checked) {
  const box = input({ type: "checkbox", checked });
  return { box, label: h("label", { class: "check" }, box, text) };
}

/**
 * The name in a field, without the spaces around it. It refuses one that the page could not then use.
 * @param {HTMLInputElement} box
 */
export function nameIn(box) {
  const name = box.value.trim();
  const label = box.labels?.[0]?.textContent;
  if (!name) throw new Error(`${label}: spaces alone are no name`);
  if (/[\p{Cc}\p{Cs}]/u.test(name)) throw new Error(`${label}: "${name}" has a control character`);
  segment(name);
  return name;
}

/**
 * The lines of a field that have any text, without the spaces around them.
 * @param {HTMLTextAreaElement} box
 */
export const linesIn = (box) =>
  box.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/**
 * @param {string} label
 * @param {[value: string, text: string][]} choices
 * @param {string} chosen
 * @param {(value: string) => void} changed
 */
export function select(label, choices, chosen, changed) {
  const options = choices.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  const element = h("select", { "aria-label": label }, ...options);
  element.onchange = () => changed(element.value);
  return element;
}

/**
 * A search box that reports its text when the typing pauses.
 * @param {string} label
 * @param {string} value
 * @param {(text: string) => void} changed
 */
export function search(label, value, changed) {
  const box = input({
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    maxlength: 255,
  });
  let timer = 0;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => box.isConnected && changed(box.value.trim()), TYPING_PAUSE_MS);
  };
  const hint = h("kbd", { class: "desktop", "aria-hidden": "true" }, "/");
  return h("div", { class: "search" }, icon("search"), box, hint);
}
