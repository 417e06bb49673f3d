// The keyboard's shortcuts, and the dialog that lists them.

import { href } from "../route.js";
import { inform } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { facts } from "./parts.js";

/**
 * @param {HTMLElement} help
 * @param {{ title: string, path: string }[]} sections
 */
export function startShortcuts(help, sections) {
  /** @type {[string, string][]} */
  const keys = [
    [`1 – ${sections.length}`, sections.map(({ title }) => title).join(", ")],
    ["/", "Search this list, or the topics"],
    ["Ctrl Enter", "Submit a dialog"],
    ["Esc", "Close a dialog, or leave a field"],
    ["?", "Show these shortcuts"],
  ];
  help.append(icon("keyboard"));
  help.onclick = () =>
    inform("Keyboard shortcuts", facts(keys.map(([key, does]) => [h("kbd", {}, key), does])));

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
      return;
    if (event.target instanceof HTMLElement && event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const section = sections[Number(event.key) - 1];
    if (section) location.hash = href(section.path);
    else if (event.key === "?") help.click();
    else if (event.key === "/") startSearch();
    else return;
    event.preventDefault();
  });
}

function startSearch() {
  const box = document.querySelector("input[type=search]");
  if (box instanceof HTMLInputElement) {
    box.focus();
    box.select();
  } else {
    addEventListener("hashchange", startSearch, { once: true });
    location.hash = href("topics");
  }
}
