// Who is logged in, as far as the page knows. The cookie itself is out of its reach.

import * as api from "./api.js";
import { quoted } from "./format.js";

const changes = new EventTarget();
let lastAsked = 0;

/** @type {import("./shapes.js").Session} */
export const session = {
  login_required: false,
  user: null,
  admin: false,
  may: { publish: true, subscribe: true, declareQueues: true, bind: true },
};

/** Whether nothing can be shown before a login. */
export const isLocked = () => session.login_required && session.user === null;

/** Whether the user has only the rights that patterns give. The broker enforces them. */
export const isConfined = () => session.login_required && !session.admin;

/** What an example of `curl` needs to log in, with a space after it. */
export const curlLogin = () => (session.user === null ? "" : `-u ${quoted(session.user)} `);

/** @param {() => void} changed */
export const onSessionChange = (changed) => changes.addEventListener("change", changed);

/** Resolves once requests may be made. */
export async function unlocked() {
  while (isLocked())
    await new Promise((resolve) => changes.addEventListener("change", resolve, { once: true }));
}

/** Asks the broker. An answer that a later question has overtaken is ignored. */
async function ask() {
  const turn = ++lastAsked;
  const { login_required, user, admin, may } = await api.session();
  const answer = { login_required, user, admin, may };
  if (turn === lastAsked && JSON.stringify(answer) !== JSON.stringify(session)) {
    Object.assign(session, answer);
    changes.dispatchEvent(new Event("change"));
  }
  return answer;
}

/** If the broker is away, the page says so elsewhere, and its first 401 leads here again. */
const check = () => ask().catch(() => {});

export function startSession() {
  api.onUnauthorized(check);
  // Another tab may have logged in or out.
  addEventListener("focus", () => session.login_required && check());
  return check();
}

/** @type {(user: string, password: string) => Promise<void>} */
export async function logIn(user, password) {
  await api.logIn(user, password);
  const answer = await ask();
  if (answer.login_required && answer.user === null)
    throw new Error("The password is right, but this browser did not keep the cookie");
}

/** Loads the page anew, so that nothing of the user's stays in it. */
export async function logOut() {
  await api.logOut();
  location.replace("/");
}
