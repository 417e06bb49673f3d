// The switch between the system's theme, light and dark.

import { h, patch } from "./dom.js";
import { icon } from "./icons.js";

const KEY = "trefoil.theme";
const NEXT = /** @type {const} */ ({ system: "light", light: "dark", dark: "system" });
const LABELS = { system: "System", light: "Light", dark: "Dark" };

/** A browser that blocks storage throws; the choice then lasts until a reload. */
function storage() {
  try {
    return localStorage;
  } catch {
    return null;
  }
}

/** @param {HTMLElement} control */
export function startTheme(control) {
  /** @param {keyof typeof NEXT} theme */
  function apply(theme) {
    document.documentElement.dataset.theme = theme;
    control.title = control.ariaLabel = `Theme: ${LABELS[theme]}`;
    patch(control, icon(theme), h("span", {}, LABELS[theme]));
    control.onclick = () => {
      apply(NEXT[theme]);
      storage()?.setItem(KEY, NEXT[theme]);
    };
  }

  const saved = storage()?.getItem(KEY);
  apply(saved === "light" || saved === "dark" ? saved : "system");
}
