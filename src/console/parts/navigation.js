// The console's addresses, and the ways from one to another.

import { path, withQuery } from "./api.js";

export const links = {
  /** @param {string} key @param {import("./api.js").Query} [query] */
  endpoint: (key, query = {}) => withQuery(path`/console/endpoints/${key}`, query),
  /** @param {string} name */
  server: (name) => path`/console/servers/${name}`,
  /** @param {string} id */
  principal: (id) => path`/console/agents/${id}`,
  /** @param {string} id */
  policy: (id) => withQuery("/console/policies", { policy: id }),
  /** @param {import("./api.js").Query} query */
  whatIf: (query) => withQuery("/console/policies", { tab: "what-if", ...query }),
  /** @param {import("./api.js").Query} query */
  audit: (query) => withQuery("/console/audit", query),
};

/** @param {string} url */
export function go(url) {
  history.pushState(null, "", url);
  dispatchEvent(new Event("popstate"));
}

/** Draws the page again with fresh data. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** @param {string} name */
export const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";

/**
 * Keeps a page's state in its address, so that it can be shared and survives a reload.
 * @param {import("./api.js").Query} changes
 */
export function remember(changes) {
  const query = { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes };
  history.replaceState(null, "", withQuery(location.pathname, query));
}

/**
 * Repeats a task while its page is open and in view. One that fails is tried again at its next turn.
 * @param {AbortSignal} signal
 * @param {number} seconds
 * @param {() => Promise<unknown>} task
 */
export function every(signal, seconds, task) {
  setTimeout(async () => {
    if (signal.aborted) return;
    if (!document.hidden) await task().catch(() => {});
    every(signal, seconds, task);
  }, seconds * 1000);
}
