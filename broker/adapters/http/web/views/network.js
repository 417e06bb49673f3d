// The first view: the whole network at a glance.

import { brief, bytes, count, rate, visible } from "../format.js";
import { follow, network } from "../monitor.js";
import { chart } from "../ui/chart.js";
import { figure, text } from "../ui/columns.js";
import { h, patch } from "../ui/dom.js";
import {
  amount,
  badge,
  banner,
  card,
  figures,
  heading,
  loading,
  muted,
  name,
} from "../ui/parts.js";
import { pagedTable } from "../ui/table.js";
import { checkCard } from "./check.js";
import { mesh } from "./mesh.js";
import { TRAFFIC } from "./metrics.js";

/** @import { Broker, Overview } from "../shapes.js" */

const HOST_AND_PORT = /^([\w.-]+|\[[\da-f:.]+\]):\d+$/i;

/** @param {Overview} overview */
function totals({ brokers, unreachable }) {
  const { published, delivered } = network.history.at(-1)?.values ?? {};
  const clients = brokers.reduce((sum, broker) => sum + broker.clients, 0);
  return figures([
    [
      "Brokers",
      count(brokers.length),
      unreachable.length ? `of ${brokers.length + unreachable.length}` : "",
    ],
    ["Clients", count(clients)],
    ["Published", amount(published, brief), "msg/s"],
    ["Delivered", amount(delivered, brief), "msg/s"],
  ]);
}

/**
 * One that cannot be reached has only an address.
 * @typedef {Partial<Broker> & { address: string, state: string }} Row
 */

/** @param {Row} broker */
const address = ({ id, address }) =>
  id && id !== network.overview?.self && HOST_AND_PORT.test(address)
    ? h(
        "a",
        { href: `${location.protocol}//${address}/`, rel: "noreferrer" },
        name(address, "address"),
      )
    : name(address, "address");

/** @type {(counter: string) => (broker: Row) => number | null} */
const rateOf = (counter) => (broker) => network.rates.of(`${counter} ${broker.id}`);

/** @param {number} value */
const byteRate = (value) => `${bytes(Math.round(value))}/s`;

/** @type {import("../ui/columns.js").Column<Row>[]} */
const COLUMNS = [
  text("Broker", (broker) => broker.address, address),
  text(
    "State",
    ({ state }) => state,
    ({ id, state }) => badge(state, state === "serving" ? "good" : id ? "warn" : "bad"),
  ),
  figure("Clients", ({ clients }) => clients),
  figure("Topics", ({ topics }) => topics),
  figure("In", rateOf("received"), rate),
  figure("Out", rateOf("sent"), rate),
  figure("Link to it", rateOf("to"), byteRate),
  figure("Link from it", rateOf("from"), byteRate),
  figure(
    "Backlog",
    ({ id }) => network.overview?.links.find(({ peer }) => peer === id)?.backlogBytes,
    bytes,
  ),
];

/** @type {import("../route.js").View} */
export function networkView(main, _parameters, signal) {
  const warnings = h("div", { class: "stack" });
  const summary = h("div");
  const picture = h("div", { class: "mesh" }, loading());
  const traffic = chart(TRAFFIC);
  const identify = (/** @type {Row} */ { id, address }) => id ?? address;
  const brokers = pagedTable({ label: "brokers", columns: COLUMNS, identify });
  main.append(
    heading("Network", "The brokers, their links, and what flows through them."),
    warnings,
    checkCard(signal),
    summary,
    h("div", { class: "columns" }, card("Links", null, picture), traffic.element),
    card("Brokers", muted("Choose one to open its console"), brokers.element),
  );

  follow(() => {
    const { overview, rates, history } = network;
    traffic.show(history, 1);
    if (!overview) return;
    const lost = overview.unreachable.map(({ address, why }) =>
      visible(`Cannot reach ${address}: ${why}`),
    );
    patch(warnings, ...lost.map((line) => banner(line, "warn")));
    patch(summary, totals(overview));
    patch(picture, mesh(overview, rates));
    const absent = overview.unreachable.map(({ address }) => ({ address, state: "unreachable" }));
    brokers.show([...overview.brokers, ...absent]);
  }, signal);
}
