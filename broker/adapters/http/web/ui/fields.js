// Labelled inputs.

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
    timer = setTimeout(() => box.isConnected && changed(box.value), TYPING_PAUSE_MS);
  };
  const hint = h("kbd", { class: "wide", "aria-hidden": "true" }, "/");
  return h("div", { class: "search" }, icon("search"), box, hint);
}
