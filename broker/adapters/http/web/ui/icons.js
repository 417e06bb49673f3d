// The line icons, each one path on a grid of 24.

import { svg } from "./dom.js";

/** @type {(x: number, y: number, r: number) => string} */
const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  network: `${ring(12, 5.5, 2.5)}${ring(5, 18, 2.5)}${ring(19, 18, 2.5)}M10.7 7.8l-4.4 8M13.3 7.8l4.4 8M7.5 18h9`,
  topics: "M10 4L8 20M16 4l-2 16M4.5 9h16M3.5 15h16",
  clients: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  storage: "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  queues: "M3 12h5l5-6h8M8 12h13M8 12l5 6h8",
  metrics: "M4 4v16h16M8 15l4-5 3 3 5-7",
  live: "M3 12h4l3-7 4 14 3-7h4",
  search: `${ring(11, 11, 6.5)}M16 16l4.5 4.5`,
  plus: "M12 5v14M5 12h14",
  send: "M21 3L3 10l7 4 4 7zM21 3L10 14",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  users: `${ring(12, 8, 4)}M4 21a8 7 0 0 1 16 0`,
  pause: "M9 5v14M15 5v14",
  play: "M7 5l12 7-12 7z",
  left: "M14 6l-6 6 6 6",
  right: "M10 6l6 6-6 6",
  alert: "M12 4l9.5 16h-19zM12 10v4.5M12 17.2v.1",
  system: "M3 5h18v11H3zM8 20h8M12 16v4",
  light: `${ring(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M19 19l-1.4-1.4M5 19l1.4-1.4M19 5l-1.4 1.4`,
  dark: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4M12 15v2",
  leave: "M10 4H4v16h6M9 12h12M17 8l4 4-4 4",
  keyboard: "M2 6h20v12H2zM6 10h.1M10 10h.1M14 10h.1M18 10h.1M8 14h8",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
