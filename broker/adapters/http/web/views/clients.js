// The clients of this broker.

import * as api from "../api.js";
import { age, bytes, count, quoted } from "../format.js";
import { isConfined, session } from "../session.js";
import { h } from "../ui/dom.js";
import { list } from "../ui/list.js";
import { amount, badge, empty, heading, muted, name } from "../ui/parts.js";

/** @type {Record<string, import("../ui/parts.js").Tone>} */
const PACE_TONES = { "keeping up": "good", full: "warn", stalled: "bad" };

/** @param {import("../shapes.js").Client} client */
function subscriptions({ subscriptions, subscribedTo }) {
  const more = subscriptions - subscribedTo.length;
  if (!subscriptions) return muted("none");
  return [
    name(subscribedTo.join(", ")),
    more > 0 && h("span", { class: "muted aside" }, `+${count(more)}`),
  ];
}

function exampleCommand() {
  const isTls = location.protocol === "https:";
  const options = `${isTls ? " --tls" : ""}${session.user === null ? "" : ` --user ${quoted(session.user)}`}`;
  return `subscriber bob ${location.hostname} ${location.port || (isTls ? 443 : 80)}${options}`;
}

/** @type {import("../route.js").View} */
export function clientsView(main, parameters, signal) {
  main.append(
    heading("Clients", "Those connected to this broker. Each of the others lists its own."),
  );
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
      identify: ({ id }) => id,
      columns: [
        { title: "Name", value: ({ name }) => name, cell: (client) => (client.name ? name(client.name) : muted("unnamed")) },
        { title: "Protocol", cell: ({ protocol }) => badge(protocol, "info") },
        { title: "Address", cell: ({ address }) => name(address ?? "–", "muted") },
        { title: "Subscribes to", cell: subscriptions },
        {
          title: "Publishes on",
          number: true,
          cell: ({ publications }) => amount(publications, count),
        },
        {
          title: "Connected",
          number: true,
          cell: ({ connectedMs }) => age(connectedMs / 1000),
        },
        {
          title: "Backlog",
          number: true,
          cell: ({ backlogBytes }) => amount(backlogBytes, bytes),
        },
        { title: "Pace", cell: ({ pace }) => badge(pace, PACE_TONES[pace]) },
      ],
      none: () =>
        empty(
          "clients",
          "No clients at this broker",
          "Native, MQTT and AMQP clients all connect to this same port. For example:",
          h("code", {}, exampleCommand()),
        ),
    },
    parameters,
    signal,
  );
  main.append(clients);
}
