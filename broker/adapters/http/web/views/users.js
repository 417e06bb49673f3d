// The network's users, and the dialogs that add, change and remove one.

import * as api from "../api.js";
import { bytes, plural, rate, visible } from "../format.js";
import { session } from "../session.js";
import { actions, text } from "../ui/columns.js";
import { ask, askToDelete } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { checkbox, field, input, linesIn, nameIn, textarea } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { badge, banner, button, empty, heading, iconButton, name } from "../ui/parts.js";

/** @import { User } from "../shapes.js" */

const MIB = 2 ** 20;
const UNENCRYPTED = "This page did not come over HTTPS, so the network can read the password.";

/** @type {Omit<User, "name">} */
const NOBODY = {
  hasPassword: false,
  fromFile: false,
  admin: false,
  publish: [],
  subscribe: [],
  limits: { connections: null, rate: null, storedBytes: null },
};

/** @param {string[]} patterns */
function patternBox(patterns) {
  const box = textarea({ rows: 3 });
  box.value = patterns.join("\n");
  return box;
}

/**
 * A limit's field. It reads as nothing if it was left alone, and as 0 if it was emptied.
 * @type {(label: string, limit: number | null, unit?: number) => { element: HTMLElement, read: () => number | undefined }}
 */
function limitField(label, limit, unit = 1) {
  const range = { type: "number", min: 0, max: 2 ** 32, step: unit > 1 && "any" };
  const box = input({ ...range, placeholder: "no limit", value: limit ? limit / unit : "" });
  const read = () =>
    box.value === box.defaultValue ? undefined : Math.ceil((box.valueAsNumber || 0) * unit);
  return { element: field(label, box), read };
}

/** @type {(all: string[], left: string[]) => string[]} */
const without = (all, left) => all.filter((each) => !left.includes(each));

/** @param {User} [user] Without one, a new user is made. */
function askToEdit(user) {
  const before = user ?? NOBODY;
  const box = input({ required: true });
  const password = input({ type: "password", autocomplete: "new-password" });
  const [publish, subscribe] = [patternBox(before.publish), patternBox(before.subscribe)];
  const admin = checkbox("Admin: may do everything", before.admin);
  const connections = limitField("Connections", before.limits.connections);
  const speed = limitField("Messages a second", before.limits.rate);
  const stored = limitField("MiB stored", before.limits.storedBytes, MIB);
  const passwordHint = user
    ? "Empty keeps it as it is."
    : "Without one, only a certificate logs in.";
  const patternHint = "Topics or patterns, one on each line.";
  ask({
    title: user ? `User ${visible(user.name)}` : "New user",
    verb: user ? "Save" : "Create",
    body: [
      !user && field("Name", box),
      !isSecureContext && banner(UNENCRYPTED, "warn"),
      field("Password", password, passwordHint),
      h(
        "div",
        { class: "fields" },
        field("May publish", publish, patternHint),
        field("May subscribe", subscribe, patternHint),
      ),
      h("div", { class: "fields" }, connections.element, speed.element, stored.element),
      admin.label,
    ],
    async action() {
      const after = {
        publish: linesIn(publish),
        subscribe: linesIn(subscribe),
        admin: admin.box.checked,
      };
      /** @type {(has: typeof after, lacks: typeof after) => typeof after} */
      const difference = (has, lacks) => ({
        publish: without(has.publish, lacks.publish),
        subscribe: without(has.subscribe, lacks.subscribe),
        admin: has.admin && !lacks.admin,
      });
      const chosen = user?.name ?? nameIn(box);
      await api.changeUser({
        name: chosen,
        new: !user,
        password: password.value || undefined,
        grant: difference(after, before),
        revoke: difference(before, after),
        limits: { connections: connections.read(), rate: speed.read(), storedBytes: stored.read() },
      });
      return `${user ? "Changed" : "Created"} ${visible(chosen)}`;
    },
  });
}

/** @param {User} user */
function limitsOf({ limits: { connections, rate: speed, storedBytes } }) {
  const all = [
    connections && plural(connections, "connection"),
    speed && rate(speed),
    storedBytes && bytes(storedBytes),
  ];
  return all.filter(Boolean).join(", ");
}

/** @type {import("../ui/columns.js").Column<User>[]} */
const COLUMNS = [
  text(
    "User",
    (user) => user.name,
    (user) => [
      name(user.name),
      user.admin && badge("admin", "info"),
      !user.hasPassword && badge("certificate only"),
    ],
  ),
  text("May publish", ({ admin, publish }) => (admin ? "everything" : publish.join(", "))),
  text("May subscribe", ({ admin, subscribe }) => (admin ? "everything" : subscribe.join(", "))),
  text("Limits", limitsOf),
  text(
    "Kept in",
    ({ fromFile }) => String(fromFile),
    ({ fromFile }) => (fromFile ? "users file" : "storage"),
  ),
  actions((user) => [
    iconButton(`Change ${user.name}`, "edit", () => askToEdit(user)),
    iconButton(`Delete ${user.name}`, "trash", () =>
      askToDelete("user", user.name, "Its connections end, at every broker.", () =>
        api.removeUser(user.name),
      ),
    ),
  ]),
];

function whyNoList() {
  if (session.login_required)
    return empty("lock", "This list is for admins", "Log in as an admin to see it.");
  return empty(
    "users",
    "This broker lets everybody in",
    "To ask for logins, make a first admin, and start the brokers with --users users.toml and a cluster secret:",
    h("code", {}, "trefoil user add NAME --admin --file users.toml"),
  );
}

/** @type {import("../route.js").View} */
export function usersView(main, parameters, signal) {
  const mayEdit = session.login_required && session.admin;
  const create =
    mayEdit && button("New user", () => askToEdit(), { icon: "plus", style: "primary" });
  main.append(heading("Users", "Who may log in, and what each may do at every broker.", create));
  if (!mayEdit) return main.append(h("div", { class: "card" }, whyNoList()));
  const options = { noun: "user", load: api.users, columns: COLUMNS, none: whyNoList };
  main.append(list({ ...options, identify: (user) => user.name }, parameters, signal));
}
