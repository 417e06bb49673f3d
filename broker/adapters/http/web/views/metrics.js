// Charts of this broker's metrics.

import { brief, delay, rate } from "../format.js";
import { follow, network } from "../monitor.js";
import { remember } from "../route.js";
import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { select } from "../ui/fields.js";
import { heading } from "../ui/parts.js";

/** @import { Plot } from "../ui/chart.js" */

/** @type {(name: string) => [string, string][]} */
const spread = (name) => [
  [`${name}.mean`, "Mean"],
  [`${name}.max`, "Max"],
  [`${name}.min`, "Min"],
];

/** @type {Plot} */
export const TRAFFIC = {
  title: "Traffic",
  about: "Messages, in the whole network",
  series: [
    ["published", "Published"],
    ["delivered", "Delivered"],
  ],
  format: rate,
};

/** @type {Plot[]} */
const PLOTS = [
  {
    title: "Messages",
    about: "From and to this broker's clients",
    series: [
      ["num_msgs.received", "Received"],
      ["num_msgs.sent", "Sent"],
    ],
    format: rate,
  },
  {
    title: "Delay",
    about: "From arrival until written to the last subscriber",
    series: [
      ["e2e_time.mean", "Mean"],
      ["e2e_time.max", "Max"],
      ["waiting", "Still waiting"],
    ],
    format: delay,
    least: 1e-4,
  },
  {
    title: "Clients",
    about: "At this broker",
    series: [["num_clients", "Connected"]],
    format: brief,
  },
  {
    title: "Drops",
    about: "Skipped for slow subscribers",
    series: [["drops", "Dropped"]],
    format: rate,
  },
  { title: "Fan-out", about: "Subscribers per topic", series: spread("fanout"), format: brief },
  { title: "Fan-in", about: "Publishers per topic", series: spread("fanin"), format: brief },
];

/** @type {[string, string][]} */
const SPANS = [
  ["1", "Last minute"],
  ["5", "Last 5 minutes"],
  ["15", "Last 15 minutes"],
];

/** @type {import("../route.js").View} */
export function metricsView(main, parameters, signal) {
  let minutes = SPANS.find(([value]) => value === parameters.get("minutes"))?.[0] ?? "1";
  const charts = PLOTS.map(chart);
  const draw = () => charts.forEach(({ show }) => show(network.history, Number(minutes)));
  const span = select("Time span", SPANS, minutes, (chosen) => {
    minutes = chosen;
    remember({ minutes });
    draw();
  });
  const about = h(
    "span",
    {},
    "Since this page was opened. For more, point Prometheus at ",
    h("a", { href: "/metrics" }, "/metrics"),
    ".",
  );
  main.append(
    heading("Metrics", about, span),
    h("div", { class: "columns" }, ...charts.map(({ element }) => element)),
  );
  follow(draw, signal);
}
