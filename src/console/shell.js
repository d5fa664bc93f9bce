// The frame around every page: navigation, the theme, and who is signed in.

import { loadApprovals } from "./pages/approvals.js";
import { fill, h } from "./parts/dom.js";
import { icon } from "./parts/icons.js";
import { mayApprove, mayRead, signOut } from "./parts/session.js";
import { button, toasts } from "./parts/widgets.js";

/** @type {[string, string, import("./parts/icons.js").IconName, () => boolean][]} */
const SECTIONS = [
  ["", "Overview", "overview", () => mayRead("activity")],
  ["endpoints", "Endpoints", "endpoint", () => mayRead("catalog")],
  ["servers", "Servers", "server", () => mayRead("mcp-resources")],
  ["agents", "Agents and users", "agent", () => mayRead("principals")],
  ["policies", "Policies", "policy", () => mayRead("policies")],
  ["approvals", "Approvals", "approval", () => mayRead("approvals") || mayApprove()],
  ["audit", "Audit", "audit", () => mayRead("audit")],
];

const THEME_KEY = "gatewright-theme";

/** @param {User} user */
export function shell(user) {
  const sections = SECTIONS.filter(([, , , isOpen]) => isOpen());
  const waiting = h("span.count");
  const links = sections.map(([name, label, symbol]) =>
    h(
      "a",
      { href: `/console/${name}`, "data-section": name },
      icon(symbol),
      label,
      name === "approvals" && waiting,
    ),
  );
  const main = h("main", { tabindex: -1 });
  const leave = () => signOut().then(() => location.assign("/console/"));
  const account = h(
    "div.account",
    h("div.who", h("strong", user.id), h("small", describe(user))),
    button("", switchTheme, { kind: "quiet", symbol: "theme", name: "Switch between light and dark" }),
    button("", leave, { kind: "quiet", symbol: "exit", name: "Sign out" }),
  );
  const toggle = () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true"));
  const menu = button("", toggle, { kind: "quiet.menu", symbol: "menu", name: "Menu" });
  const sidebar = h(
    "aside.sidebar",
    h("div.top", brand(), menu),
    h("nav", { "aria-label": "Pages" }, links),
    account,
  );
  const skip = button("Skip to the page", () => main.focus(), { kind: "skip" });
  addEventListener("waiting-calls", (event) =>
    fill(waiting, /** @type {CustomEvent<number>} */ (event).detail || null),
  );

  if (mayApprove()) loadApprovals().catch(() => {});

  /** @param {string} section */
  function mark(section) {
    menu.ariaExpanded = "false";
    for (const link of links) link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }

  return { element: h("div.shell", skip, sidebar, main, toasts), main, mark, home: sections[0]?.[0] };
}

export const brand = () =>
  h("span.brand", h("img", { src: import.meta.resolve("./icon.svg"), alt: "" }), "Gatewright");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
}

/** Choosing what the system has goes back to following the system. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME_KEY) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, next);
  applyTheme();
}

/** @param {User} user */
function describe({ rights }) {
  if (rights.administer.length) return "May make changes";
  if (rights.approve) return "May approve calls";
  return rights.inspect.length ? "Read-only" : "No access";
}
