// The login form. It covers the page, so that a dialog under it keeps what was typed.

import { Refusal } from "../api.js";
import { logIn } from "../session.js";
import { h } from "../ui/dom.js";
import { field, input } from "../ui/fields.js";
import { banner, failure } from "../ui/parts.js";

const UNENCRYPTED = "This page did not come over HTTPS, so the network can read your password.";

/**
 * @param {string | null} former The user whose session has ended, if one has.
 * @returns {() => void} Takes the form away.
 */
export function showLogin(former) {
  const user = input({ required: true, autocomplete: "username", value: former ?? "" });
  const password = input({ required: true, autocomplete: "current-password", type: "password" });
  (former ? password : user).autofocus = true;
  const problem = h(
    "div",
    { class: "stack" },
    former && banner("Your session has ended. Log in again to go on.", "warn"),
  );
  const submit = h("button", { class: "primary" }, "Log in");
  // The browser submits no form whose required box is not ticked.
  const consent = input({ type: "checkbox", required: true });
  const form = h(
    "form",
    { class: "stack" },
    h(
      "header",
      {},
      h("img", { src: "/console/icons/trefoil.svg", alt: "", width: 44, height: 44 }),
      h("h1", {}, "Log in to Trefoil"),
      h("p", { class: "muted" }, location.host),
    ),
    !isSecureContext && banner(UNENCRYPTED, "warn"),
    problem,
    field("User", user),
    field("Password", password),
    !isSecureContext && h("label", { class: "row" }, consent, "Allow plaintext password"),
    submit,
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    try {
      await logIn(user.value.trim(), password.value);
    } catch (error) {
      const isWrong = error instanceof Refusal && error.status === 401;
      // A new element, so that a screen reader says it again.
      problem.replaceChildren(isWrong ? banner("Wrong user or password.") : failure(error));
      password.focus();
      password.select();
    } finally {
      submit.ariaDisabled = null;
    }
  };

  const dialog = h("dialog", { class: "login", "aria-label": "Log in", closedby: "none" }, form);
  // For browsers that know no `closedby`.
  dialog.onclose = () => dialog.isConnected && dialog.showModal();
  document.body.append(dialog);
  dialog.showModal();
  return () => {
    dialog.close();
    dialog.remove();
  };
}
