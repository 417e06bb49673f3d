// Modal dialogs, and the toasts that report what they did.

import { visible } from "../format.js";
import { refresh } from "../poll.js";
import { byId, h, patch } from "./dom.js";
import { button, failure } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

const TOAST_MS = 5000;

/** @param {string} text */
export function toast(text) {
  const element = h("p", {}, text);
  byId("toasts").replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** @type {(title: string, ...body: Child[]) => { dialog: HTMLDialogElement, form: HTMLFormElement }} */
function open(title, ...body) {
  const form = h("form", { class: "stack" }, h("h2", {}, title), ...body);
  const dialog = h("dialog", { "aria-label": title }, form);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, form };
}

/**
 * Gives a signal that ends when it is closed.
 * @type {(title: string, ...body: Child[]) => AbortSignal}
 */
export function inform(title, ...body) {
  const close = button("Close", () => dialog.close());
  close.autofocus = true;
  const { dialog } = open(title, ...body, h("footer", { class: "row" }, close));
  const shown = new AbortController();
  dialog.addEventListener("close", () => shown.abort());
  return shown.signal;
}

/**
 * A form that stays open, with what was typed and the cause, if its action fails.
 * @param {object} options
 * @param {string} options.title
 * @param {Child[]} options.body
 * @param {string} options.verb
 * @param {boolean} [options.danger]
 * @param {() => Promise<string>} options.action Gives the words of the toast, if there is to be one.
 */
export function ask({ title, body, verb, danger, action }) {
  const problem = h("div", { class: "stack" });
  const submit = h("button", { class: danger ? "primary danger" : "primary" }, verb);
  const footer = h(
    "footer",
    { class: "row" },
    button("Cancel", () => dialog.close()),
    submit,
  );
  const { dialog, form } = open(title, ...body, problem, footer);
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    patch(problem);
    try {
      const done = await action();
      if (done) toast(done);
      dialog.close();
      refresh();
    } catch (error) {
      const message = failure(error);
      if (dialog.open) patch(problem, message);
      else toast(`${verb} failed. ${message.textContent}`);
    } finally {
      submit.ariaDisabled = null;
    }
  };
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {string} consequence
 * @param {() => Promise<unknown>} remove
 */
export function askToDelete(kind, name, consequence, remove) {
  ask({
    title: `Delete this ${kind}?`,
    verb: "Delete",
    danger: true,
    body: [
      h("p", {}, h("code", {}, visible(name))),
      h("p", { class: "muted" }, `${consequence} This cannot be undone.`),
    ],
    async action() {
      await remove();
      return `Deleted ${visible(name)}`;
    },
  });
}
