// The whole network's clients, the furthest behind first, and the details of one.

import * as api from "../api.js";
import { age, bytes, count, quoted, visible } from "../format.js";
import { poll } from "../poll.js";
import { isConfined, session } from "../session.js";
import { actions, figure, text } from "../ui/columns.js";
import { ask, inform } from "../ui/dialog.js";
import { h, patch } from "../ui/dom.js";
import { list, reportIn } from "../ui/list.js";
import { badge, button, empty, facts, heading, loading, muted, name } from "../ui/parts.js";
import { pagedTable } from "../ui/table.js";

/** @import { Backlog, Client, Subscription } from "../shapes.js" */
/** @import { Column } from "../ui/columns.js" */

/** @type {Record<string, import("../ui/parts.js").Tone>} */
const PACE_TONES = { "keeping up": "good", behind: "warn", full: "warn", stalled: "bad" };

/** @param {Client} client */
const nameOf = (client) => client.name || client.user || "unnamed";

/** @param {Client} client */
const pace = (client) => badge(client.pace, PACE_TONES[client.pace]);

/** @param {Backlog | null} backlog */
const behind = (backlog) => backlog && backlog.unacked + backlog.queued + backlog.lag;

/** @param {Subscription} subscription */
const wording = ({ topic, group }) => (group ? `${topic} (${group})` : topic);

/** @param {Client} client */
function subscribedTo({ subscriptions, subscriptionCount }) {
  if (!subscriptionCount) return muted("none");
  const more = subscriptionCount - 1;
  return [
    name(subscriptions.slice(0, 1).map(wording).join()),
    more > 0 && muted(`+${count(more)}`),
  ];
}

/** @type {Column<Subscription>[]} */
const SUBSCRIPTION_COLUMNS = [
  text("Topic", ({ topic }) => topic),
  text("Group", ({ group }) => group),
  figure("Unacked", ({ backlog }) => backlog?.unacked),
  figure("Queued", ({ backlog }) => backlog?.queued),
  figure("Lag", ({ backlog }) => backlog?.lag),
];

/** @param {Client} client */
function clientFacts(client) {
  const { protocol, user, address, broker, certificate, backlog } = client;
  const waiting = [
    `${count(backlog?.unacked ?? 0)} unacknowledged`,
    `${count(backlog?.queued ?? 0)} queued`,
    `a lag of ${count(backlog?.lag ?? 0)}`,
    `${bytes(client.unwrittenBytes)} for its socket`,
  ];
  return facts([
    ["Protocol", protocol],
    [session.login_required ? "User" : "Calls itself", visible(user)],
    ["Certificate", certificate],
    ["From", address],
    ["Broker", visible(broker)],
    ["Connected for", age(client.connectedMs / 1000)],
    ["Declared topics", count(client.publications)],
    ["Backlog", backlog && waiting.join(", ")],
    ["Pace", pace(client)],
  ]);
}

/** @param {Client} listed */
function showDetails(listed) {
  const problem = h("div", { class: "stack" }, loading());
  const about = h("div", {}, clientFacts(listed));
  const layout = { label: "subscriptions", columns: SUBSCRIPTION_COLUMNS, identify: wording };
  const rows = pagedTable(layout);
  /** @param {Client} client */
  function show(client) {
    patch(problem);
    patch(about, clientFacts(client));
    rows.show(client.subscriptions, muted("It subscribes to nothing."));
  }
  const signal = inform(`Client ${visible(nameOf(listed))}`, about, problem, rows.element);
  poll(signal, (round) => api.client(listed.id, round), show, reportIn(problem));
}

/** @param {Client} client */
function askToKick(client) {
  const who = visible([nameOf(client), client.address].filter(Boolean).join(" at "));
  ask({
    title: "Kick this client?",
    verb: "Kick",
    danger: true,
    body: [
      h("p", {}, h("code", {}, who)),
      h(
        "p",
        { class: "muted" },
        "Its connection ends. It may connect again, unless its user is removed.",
      ),
    ],
    async action() {
      await api.kick(client.id);
      return `Kicked ${who}`;
    },
  });
}

/** @type {Column<Client>[]} */
const COLUMNS = [
  text("Client", nameOf, (client) => [
    button(name(nameOf(client)), () => showDetails(client), { style: "link" }),
    session.login_required && client.name && name(client.user, "muted"),
  ]),
  text(
    "Protocol",
    ({ protocol }) => protocol,
    ({ protocol }) => badge(protocol, "info"),
  ),
  text(
    "Broker",
    ({ broker }) => broker,
    ({ broker }) => name(broker, "address"),
  ),
  text("Subscribes to", ({ subscriptions }) => subscriptions[0]?.topic, subscribedTo),
  // The messages that are being written are not counted.
  figure(
    "Behind",
    ({ backlog }) => behind(backlog),
    (total, { unwrittenBytes }) => count(total) + (unwrittenBytes ? "+" : ""),
  ),
  figure("Unsent", ({ unwrittenBytes }) => unwrittenBytes, bytes),
  text("Pace", (client) => client.pace, pace),
  actions((client) => {
    const kick = button("Kick", () => askToKick(client), { style: "quiet" });
    kick.ariaLabel = visible(`Kick ${nameOf(client)}`);
    return kick;
  }),
];

function noClients() {
  const isTls = location.protocol === "https:";
  const options = `${isTls ? " --tls" : ""}${session.user === null ? "" : ` --user ${quoted(session.user)}`}`;
  const command = `subscriber bob ${location.hostname} ${location.port || (isTls ? 443 : 80)}${options}`;
  const advice = "Native, MQTT, AMQP and Kafka clients all connect to this same port. For example:";
  return empty("clients", "No clients", advice, h("code", {}, command));
}

/** @type {import("../route.js").View} */
export function clientsView(main, parameters, signal) {
  const about = "Those of every broker. Behind counts unacknowledged and queued messages, and lag.";
  main.append(heading("Clients", about));
  if (isConfined()) {
    const advice = "It shows what every user subscribes to. Log in as an admin to see it.";
    return main.append(
      h("div", { class: "card" }, empty("lock", "This list is for admins", advice)),
    );
  }
  const clients = list(
    {
      noun: "client",
      load: api.clients,
      columns: COLUMNS,
      identify: ({ id }) => id,
      brokersOrder: { key: "-behind", words: "that are furthest behind" },
      none: noClients,
    },
    parameters,
    signal,
  );
  main.append(clients);
}
