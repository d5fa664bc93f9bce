import { get, withQuery } from "../parts/api.js";
import { EVENTS, auditTable } from "../parts/audit-rows.js";
import { fill, h } from "../parts/dom.js";
import { verdict } from "../parts/explanation.js";
import { count, localTime } from "../parts/format.js";
import { ask, debounced, field, input, select, suggestions } from "../parts/forms.js";
import { every, parameter, remember } from "../parts/navigation.js";
import { mayRead, session } from "../parts/session.js";
import { button, empty, failure, notice, pageHeader } from "../parts/widgets.js";
import { findPrincipals } from "./agents.js";

const PAGE_ROWS = 50;
const FOLLOW_SECONDS = 2;

/** The choices of event that are not an `event_type`. The filter `tool` also matches a row's action. */
const KINDS = new Map([
  ["all", { event: "" }],
  ["admin_change", { event: "admin_request", tool: "administer" }],
]);

/** @param {View} view */
export async function auditPage({ signal }) {
  const [results, report, range] = [h("div"), h("div.news"), h("span.muted", { role: "status" })];
  const filters = filterBar(() => turnTo([]));
  /** @type {AuditPage} */
  let page = { rows: [], older: null, newer: "" };
  /** @type {string[]} The cursors that led to this page. */
  let trail = [];
  let turn = 0;
  const newer = button("Newer", () => turnTo(trail.slice(0, -1)));
  const older = button("Older", () => page.older && turnTo([...trail, page.older]));
  const follow = button("Follow live", toggleFollowing, { symbol: "play" });
  const isFollowing = () => follow.ariaPressed === "true";
  follow.ariaPressed = "false";

  /** @param {string[]} cursors */
  async function load(cursors) {
    const mine = ++turn;
    const loaded = await get("audit", { ...filters.query(), before: cursors.at(-1), limit: PAGE_ROWS });
    if (mine !== turn) return;
    [page, trail] = [loaded, cursors];
    if (trail.length) follow.ariaPressed = "false";
    const focused = results.querySelector(":focus")?.getAttribute("data-row");
    const none = empty(
      "audit",
      "No rows match",
      "Choose a longer time or other events, or follow live and wait for one.",
    );
    fill(results, page.rows.length ? auditTable(page.rows) : none);
    if (focused)
      /** @type {HTMLElement | null} */ (
        results.querySelector(`[data-row="${CSS.escape(focused)}"]`)
      )?.focus();
    fill(range, `Page ${trail.length + 1}, newest first`);
    [newer.disabled, older.disabled] = [!trail.length, !page.older];
  }

  /** @param {string[]} cursors */
  const turnTo = (cursors) => load(cursors).catch((error) => fill(results, failure(error)));

  function toggleFollowing() {
    follow.ariaPressed = String(!isFollowing());
    return isFollowing() && turnTo([]);
  }

  // Each look at the audit is itself a row, which alone is no reason to draw again.
  every(signal, FOLLOW_SECONDS, async () => {
    if (!isFollowing() || document.querySelector("dialog")) return;
    const [seen, mine] = [page, session.user?.id];
    /** @type {AuditPage} */
    const news = await get("audit", { ...filters.query(), after: seen.newer, limit: PAGE_ROWS });
    seen.newer = news.newer;
    if (news.rows.some((row) => row.agent_id !== mine || row.details.method !== "GET /v1/admin/audit"))
      await load([]);
  });

  await load([]);
  const actions = [
    follow,
    button("Verify", () => verify(report), { symbol: "policy" }),
    button("Export", () => offerExport(filters.query()), { symbol: "download" }),
  ];
  return [
    pageHeader({ title: "Audit", about: "Every decision, in a hash chain. Open a row to see why.", actions }),
    report,
    h("div.card", filters.element, results, h("div.pager", range, newer, older)),
  ];
}

/** @param {() => unknown} changed */
function filterBar(changed) {
  // Mastio's dashboard calls it `event_type`.
  const event = parameter("event") || parameter("event_type") || "resource_call";
  const since = parameter("since");
  /** @type {(all: Record<string, string>, chosen: string) => [string, string][]} */
  const including = (all, chosen) => Object.entries({ ...all, [chosen]: all[chosen] ?? chosen });
  const times = {
    "": "Any time",
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
  };
  const until = Date.parse(parameter("until"));
  const controls = {
    event: select(including({ all: "All events", admin_change: "Admin change", ...EVENTS }, event), event),
    result: select(
      [
        ["", "Any result"],
        ["ok", "OK"],
        ["denied", "Denied"],
        ["error", "Failed"],
      ],
      parameter("result"),
    ),
    principal: input({ type: "search", value: parameter("principal"), placeholder: "Exact id" }),
    tool: input({ type: "search", value: parameter("tool"), placeholder: "Exact name" }),
    since: select(including(times, since), since),
    until: input({ type: "datetime-local", value: until ? localTime(until).slice(0, 16) : "" }),
  };
  const values = () => ({
    ...Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()])),
    until: controls.until.value && new Date(controls.until.value).toISOString(),
  });
  const apply = () => {
    if (!element.isConnected) return;
    remember({ ...values(), event_type: null });
    changed();
  };
  const element = h(
    "div.filters",
    { role: "search", oninput: debounced(apply) },
    field("Event", controls.event),
    field("Result", controls.result),
    field("Agent or user", controls.principal),
    field("Tool", controls.tool),
    field("Since", controls.since),
    field("Until", controls.until),
    mayRead("principals") && suggestions(controls.principal, findPrincipals),
  );
  return { element, query: () => ({ ...values(), ...KINDS.get(controls.event.value) }) };
}

/** @param {HTMLElement} report */
async function verify(report) {
  fill(report, notice("accent", "Checking the hash of every row. A long audit takes a while."));
  /** @type {Verification} */
  const { rows, chains, failure: broken } = await get("audit/verify").finally(() => fill(report));
  if (broken)
    return fill(
      report,
      verdict(
        "bad",
        `The audit is broken at row ${broken.seq}`,
        `In chain ${broken.chain}: ${broken.fault}.`,
      ),
    );
  const late = Object.entries(chains).filter(([, { first_seq }]) => first_seq > 1);
  const detail = [
    `${count(rows, "row")} in ${count(Object.keys(chains).length, "chain")} match their hashes. `,
    ...late.map(
      ([chain, { first_seq }]) =>
        `Chain ${chain} begins at row ${first_seq}: the rows before that are not here. `,
    ),
    "To prove that none was cut off or written anew, run ",
    h("code", "gatewright audit verify"),
    " with a checkpoint.",
  ];
  return fill(report, verdict(late.length ? "warn" : "good", "The audit is intact", detail));
}

/** @param {import("../parts/api.js").Query} filters */
function offerExport(filters) {
  const rows = select([
    ["filtered", "Those that match the filters"],
    ["all", "All of them"],
  ]);
  const format = select([
    ["ndjson", "NDJSON"],
    ["csv", "CSV"],
    ["mastio", "Mastio's format"],
  ]);
  const submit = () => {
    const href = withQuery("/v1/admin/audit/export", {
      ...(rows.value === "all" ? {} : filters),
      format: format.value,
    });
    h("a", { href, download: "" }).click();
  };
  const hint = h("p.muted", "An NDJSON export of all rows can be verified on any machine.");
  ask(
    { title: "Export the audit", label: "Download", submit },
    h("div.grid", field("Rows", rows), field("Format", format)),
    hint,
  );
}
