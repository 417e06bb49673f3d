// The page's addresses: `#/PATH?PARAMETERS`, so that every view can be bookmarked.

/** @typedef {(main: HTMLElement, parameters: URLSearchParams, signal: AbortSignal) => void} View */

/**
 * @param {string} path
 * @param {Record<string, string | number>} [parameters] Empty ones are left out.
 */
export function href(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const query = String(new URLSearchParams(given.map(([key, value]) => [key, String(value)])));
  return `#/${path}${query && `?${query}`}`;
}

export function current() {
  const [, path = "", query = ""] = /^#\/([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { path, parameters: new URLSearchParams(query) };
}

/**
 * Notes a view's state in the address, without showing the view anew.
 * @param {Record<string, string | number>} changes
 * @param {object} [state] What only a reload is to know.
 */
export function remember(changes, state) {
  const { path, parameters } = current();
  history.replaceState(state, "", href(path, { ...Object.fromEntries(parameters), ...changes }));
}
