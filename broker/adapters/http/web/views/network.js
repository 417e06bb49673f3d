// The first view: the whole network at a glance.

import { brief, bytes, count, rate, visible } from "../format.js";
import { follow, network } from "../monitor.js";
import { chart } from "../ui/chart.js";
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
import { table } from "../ui/table.js";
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
 * @param {Overview} overview
 * @returns {import("../ui/table.js").Column<Broker>[]}
 */
function columns({ self, links }) {
  /** @type {(counter: string, format: (value: number) => string) => (broker: Broker) => Node | string} */
  const rateOf = (counter, format) => (broker) =>
    amount(network.rates.of(`${counter} ${broker.id}`), format);
  const byteRate = (/** @type {number} */ value) => `${bytes(Math.round(value))}/s`;
  /** @param {Broker} broker */
  const address = ({ id, address }) =>
    id !== self && HOST_AND_PORT.test(address)
      ? h("a", { href: `${location.protocol}//${address}/`, rel: "noreferrer" }, name(address))
      : name(address);
  /** @param {Broker} broker */
  const backlog = ({ id }) => amount(links.find(({ peer }) => peer === id)?.backlogBytes, bytes);
  return [
    { title: "Broker", cell: address },
    { title: "State", cell: ({ state }) => badge(state, state === "serving" ? "good" : "warn") },
    { title: "Clients", number: true, wide: true, cell: ({ clients }) => amount(clients, count) },
    { title: "Topics", number: true, wide: true, cell: ({ topics }) => amount(topics, count) },
    { title: "In", number: true, cell: rateOf("received", rate) },
    { title: "Out", number: true, cell: rateOf("sent", rate) },
    { title: "Link to it", number: true, wide: true, cell: rateOf("to", byteRate) },
    { title: "Link from it", number: true, wide: true, cell: rateOf("from", byteRate) },
    { title: "Backlog", number: true, wide: true, cell: backlog },
  ];
}

/** @type {import("../route.js").View} */
export function networkView(main, _parameters, signal) {
  const warnings = h("div", { class: "stack" });
  const summary = h("div");
  const picture = h("div", { class: "mesh" }, loading());
  const traffic = chart(TRAFFIC);
  const brokers = h("div");
  main.append(
    heading("Network", "The brokers, their links, and what flows through them."),
    warnings,
    summary,
    h("div", { class: "columns" }, card("Links", null, picture), traffic.element),
    card("Brokers", muted("Choose one to open its console"), brokers),
  );

  follow(() => {
    const { overview, rates, history } = network;
    traffic.show(history, 1);
    if (!overview) return;
    const lost = overview.unreachable.map(({ address, why }) =>
      visible(`Cannot reach ${address}: ${why}`),
    );
    patch(warnings, ...lost.map((text) => banner(text, "warn")));
    patch(summary, totals(overview));
    patch(picture, mesh(overview, rates));
    patch(brokers, table("brokers", columns(overview), overview.brokers));
  }, signal);
}
