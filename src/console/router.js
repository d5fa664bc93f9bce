// Draws the page that the address names, and follows links without a reload.

import { agentPage } from "./pages/agent.js";
import { agentsPage } from "./pages/agents.js";
import { approvalsPage } from "./pages/approvals.js";
import { auditPage } from "./pages/audit.js";
import { endpointPage } from "./pages/endpoint.js";
import { editorPage } from "./pages/endpoint-editor.js";
import { endpointsPage } from "./pages/endpoints.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { serverPage } from "./pages/server.js";
import { serversPage } from "./pages/servers.js";
import { Fault, messageOf } from "./parts/api.js";
import { fill, h, plain } from "./parts/dom.js";
import { prose } from "./parts/format.js";
import { go, refresh } from "./parts/navigation.js";
import { button, empty, pageHeader } from "./parts/widgets.js";

/** @typedef {(view: View) => Promise<import("./parts/dom.js").Child>} Drawer */
/** @typedef {ReturnType<typeof import("./shell.js").shell>} Frame */

/**
 * By the first part of the address: the page without an id, and the one with it.
 * @type {Map<string, [Drawer, Drawer?]>}
 */
const PAGES = new Map([
  ["", [overviewPage]],
  ["endpoints", [endpointsPage, endpointPage]],
  ["endpoint-editor", [editorPage, editorPage]],
  ["servers", [serversPage, serverPage]],
  ["agents", [agentsPage, agentPage]],
  ["policies", [policiesPage]],
  ["audit", [auditPage]],
  ["approvals", [approvalsPage]],
]);

let [running, page] = [new AbortController(), new AbortController()];

/** @param {Frame} frame */
export function startRouter(frame) {
  const { signal } = (running = new AbortController());
  const move = () => {
    document
      .querySelectorAll("dialog")
      .forEach((dialog) => dialog.classList.contains("drawer") && dialog.remove());
    draw(frame, true);
  };
  addEventListener("popstate", move, { signal });
  addEventListener("refresh", () => draw(frame, false), { signal });
  addEventListener("click", follow, { signal });
  draw(frame, false);
}

export function stopRouter() {
  running.abort();
  page.abort();
}

/**
 * @param {Frame} frame
 * @param {boolean} hasMoved
 */
async function draw({ main, home, mark }, hasMoved) {
  page.abort();
  const { signal } = (page = new AbortController());
  if (/^\/console\/?$/.test(location.pathname) && home) history.replaceState(null, "", `/console/${home}`);
  const [section = "", id] = location.pathname.split("/").slice(2);
  mark(section === "endpoint-editor" ? "endpoints" : section);
  main.ariaBusy = "true";
  const content = await open(section, id, signal).catch(failed);
  if (signal.aborted) return;
  const hadFocus = main.contains(document.activeElement);
  fill(main, content).ariaBusy = null;
  const heading = main.querySelector("h1");
  document.title = `${plain(heading?.textContent ?? "")} · Gatewright`;
  if (hasMoved) scrollTo(0, 0);
  if ((hasMoved || hadFocus) && !document.querySelector("dialog")) heading?.focus({ preventScroll: true });
}

/**
 * @param {string} section
 * @param {string | undefined} id
 * @param {AbortSignal} signal
 */
async function open(section, id, signal) {
  const drawer = PAGES.get(section)?.[id ? 1 : 0];
  if (!drawer) throw new Fault(404, "There is no such page");
  return drawer({ id: decodeURIComponent(id ?? ""), signal });
}

/** @param {unknown} error */
function failed(error) {
  const status = error instanceof Fault ? error.status : 0;
  const [title, symbol, advice] =
    status === 403
      ? /** @type {const} */ ([
          "No access",
          "lock",
          "An administrator can add you to `admins`, `auditors` or `approvers`.",
        ])
      : status === 404
        ? /** @type {const} */ (["Not found", "search", "It may have been renamed or removed."])
        : /** @type {const} */ (["This page did not load", "warning", null]);
  return [
    pageHeader({ title }),
    h(
      "div.card",
      empty(symbol, messageOf(error), advice && prose(advice), !advice && button("Try again", refresh)),
    ),
  ];
}

/** @param {MouseEvent} event */
function follow(event) {
  const target = event.target instanceof Element ? event.target : null;
  const control = target?.closest("a, button, input, select, summary");
  const link =
    control ?? (getSelection()?.isCollapsed ? target?.closest("tr")?.querySelector(".row-link") : null);
  if (!control && link instanceof HTMLButtonElement) return link.click();
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (link instanceof HTMLAnchorElement && isPlain && link.getAttribute("href")?.startsWith("/console/")) {
    event.preventDefault();
    go(link.href);
  }
}
