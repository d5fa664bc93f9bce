import { get, path, send } from "../parts/api.js";
import { auditTable } from "../parts/audit-rows.js";
import { h } from "../parts/dom.js";
import { count, number, prose, relativeTime, words } from "../parts/format.js";
import { ask, field, select } from "../parts/forms.js";
import { approximate } from "../parts/json.js";
import { go, links, refresh } from "../parts/navigation.js";
import { showKey } from "../parts/secrets.js";
import { mayChange, mayRead } from "../parts/session.js";
import {
  badge,
  button,
  card,
  chips,
  empty,
  later,
  pageHeader,
  sourceBadge,
  table,
  toast,
} from "../parts/widgets.js";
import { bindingsCard, capabilitiesCard, isEditable, rolesCard } from "./agent-grants.js";
import { activity } from "./agents.js";

/** @type {Record<string, string>} */
const ORIGINS = {
  file: "Its grants and keys are changed in `policies/roster.toml`. Bindings can be added here.",
  issuer:
    "Only its issuer knows it. It holds what the groups in its token hold, and those are not shown here.",
};

/** @param {View} view */
export async function agentPage({ id }) {
  /** @type {Principal} */
  const principal = await get(path`principals/${id}`);
  const { source, principal_type: type } = principal;
  const header = pageHeader({
    title: id,
    about: principal.display_name || prose(ORIGINS[source] ?? ""),
    parent: type === "user" ? ["Users", "/console/agents?tab=users"] : ["Agents", "/console/agents"],
    badges: [activity(principal), badge(words(type)), sourceBadge(source)],
    actions: [
      mayRead("policies") && h("a.button", { href: links.whatIf({ principal: id }) }, "What if"),
      isEditable(principal) && lifeCycle(principal),
    ],
  });
  const newKey =
    source === "api" && mayChange("keys") && button("New key", () => addKey(id), { symbol: "plus" });
  const allCalls = h("a", { href: links.audit({ principal: id }) }, "Open in the audit");
  const certificates =
    principal.certificates > 0 && `It also has ${count(principal.certificates, "certificate")}.`;
  const left = h("div.stack", bindingsCard(principal), capabilitiesCard(principal), rolesCard(principal));
  const right = h(
    "div.stack",
    mayRead("keys") && card({ title: "API keys", about: certificates, actions: newKey }, later(keys(id))),
    mayRead("sessions") && card({ title: "Sessions" }, later(sessions(id))),
    mayRead("usage") && card({ title: "Budgets" }, later(budgets(id))),
  );
  return [
    header,
    h("div.columns", left, right),
    mayRead("audit") && card({ title: "Recent calls", actions: allCalls }, later(calls(id))),
  ];
}

/** @param {Principal} principal */
function lifeCycle({ id, principal_type, is_active }) {
  if (!is_active)
    return button("Reactivate", () => send("POST", path`agents/${id}/reactivate`).then(refresh));
  const isUser = principal_type === "user";
  const [verb, warning] = isUser
    ? [
        "Delete",
        "Their keys and bindings go too, and whoever signed in with one of those keys is signed out.",
      ]
    : ["Deactivate", "None of its credentials is accepted until you reactivate it."];
  const submit = async () => {
    await send("DELETE", isUser ? path`users/${id}` : path`agents/${id}`);
    toast(`${verb}d ${id}`);
    if (isUser) go("/console/agents?tab=users");
    else refresh();
  };
  return button(
    verb,
    () => ask({ title: `${verb} ${id}?`, label: verb, kind: "danger.solid", submit }, h("p", warning)),
    { kind: "danger" },
  );
}

/** @param {string} principal */
async function keys(principal) {
  /** @type {{digest: string, expires: string | null, source: string}[]} */
  const all = await get("keys", { principal });
  /** @param {string} digest */
  const revoke = (digest) => {
    const submit = () =>
      send("DELETE", path`keys/${digest}`)
        .then(() => toast("Revoked the key"))
        .then(refresh);
    ask(
      { title: "Revoke this key?", label: "Revoke key", kind: "danger.solid", submit },
      h("p", "It stops working at once, for good."),
    );
  };
  if (!all.length) return empty("key", "No API keys");
  return table(all, [
    ["Digest", ({ digest }) => h("code", { title: digest }, `${digest.slice(0, 19)}…`)],
    ["Expires", ({ expires }) => (expires ? relativeTime(expires) : "Never")],
    [
      "",
      ({ digest, source }) =>
        source === "api" &&
        mayChange("keys") &&
        button("Revoke", () => revoke(digest), { kind: "quiet.danger" }),
    ],
  ]);
}

/** @param {string} id */
function addKey(id) {
  const lifetime = select(
    [
      ["30d", "In 30 days"],
      ["90d", "In 90 days"],
      ["365d", "In a year"],
      ["", "Never"],
    ],
    "90d",
  );
  const overlap = select([
    ["", "Stay as they are"],
    ["1d", "End in a day"],
    ["1h", "End in an hour"],
    ["0s", "End now"],
  ]);
  const submit = async () => {
    const { key } = await send("POST", "keys", {
      id,
      expires_in: lifetime.value || undefined,
      overlap: overlap.value || undefined,
    });
    showKey(key);
    refresh();
  };
  ask(
    { title: `New key for ${id}`, label: "Create key", submit },
    h("div.grid", field("It expires", lifetime), field("The other keys", overlap)),
  );
}

/** @param {string} principal */
async function sessions(principal) {
  /** @type {{session_id: string, endpoint: string, revision: string, idle_seconds: number}[]} */
  const all = await get("sessions", { principal });
  /** @param {string} id */
  const end = (id) =>
    send("DELETE", path`sessions/${id}`)
      .then(() => toast("Ended the session"))
      .then(refresh);
  if (!all.length) return empty("clock", "No open MCP sessions");
  return table(all, [
    ["Endpoint", ({ endpoint }) => h("a", { href: links.endpoint(endpoint) }, endpoint)],
    ["Revision", ({ revision }) => revision],
    [
      "Last used",
      ({ idle_seconds }) => relativeTime(new Date(Date.now() - idle_seconds * 1000).toISOString()),
    ],
    [
      "",
      ({ session_id }) =>
        mayChange("sessions") && button("End", () => end(session_id), { kind: "quiet.danger" }),
    ],
  ]);
}

/** @param {string} id */
async function budgets(id) {
  /** @type {Usage[]} */
  const all = await get(path`usage/${id}`);
  if (!all.length)
    return empty("policy", "No budget applies", ["A policy with ", h("code", "@budget"), " sets one."]);
  /** @param {Usage} usage */
  const spending = ({ spent, limit, per, of }) => {
    const most = limit === null ? "" : ` of ${number(limit)}`;
    if (spent === null)
      return [limit !== null && `Up to ${number(limit)}`, h("small", `Counted for each ${per}`)];
    const max = limit === null ? null : approximate(limit);
    const meter =
      max !== null &&
      h("meter", { value: approximate(spent), max, high: max * 0.8, optimum: 0, "aria-label": "Spent" });
    return [`${number(spent)}${most} `, h("span.muted", of), meter];
  };
  return table(all, [
    [
      "Budget",
      ({ budget, tools }) => [h("a", { href: links.policy(budget) }, budget), h("small", chips(tools, 2))],
    ],
    ["Window", ({ window }) => window.replace(/(\d)([a-z])/g, "$1 $2")],
    ["Spent", spending],
  ]);
}

/** @param {string} principal */
async function calls(principal) {
  /** @type {AuditPage} */
  const { rows } = await get("audit", { principal, event: "resource_call", limit: 10 });
  return rows.length ? auditTable(rows) : empty("audit", "No recent calls");
}
