import { get } from "../parts/api.js";
import { chart } from "../parts/chart.js";
import { fill, h } from "../parts/dom.js";
import { count, milliseconds, number, relativeTime, words } from "../parts/format.js";
import { approximate } from "../parts/json.js";
import { every, links, parameter } from "../parts/navigation.js";
import { mayApprove, mayRead } from "../parts/session.js";
import { health, heldTools, toolCount } from "../parts/upstreams.js";
import { button, card, empty, later, notice, pageHeader, table } from "../parts/widgets.js";
import { loadApprovals } from "./approvals.js";

/** Each with its minutes, and those of one bar. */
const RANGES = /** @type {const} */ ([
  ["15m", "15 minutes", 15, 1],
  ["1h", "hour", 60, 1],
  ["6h", "6 hours", 360, 5],
  ["24h", "24 hours", 1440, 20],
]);
const NAMED_REASONS = 4;
const SHOWN_ROWS = 6;

/** @param {View} view */
export async function overviewPage({ signal }) {
  const [range, period, minutes, width] = RANGES.find(([name]) => name === parameter("range")) ?? RANGES[1];
  const [about, activity] = [h("span"), h("div.stack")];
  const draw = async () => {
    if (activity.querySelector(".plot:hover, :focus-visible")) return;
    /** @type {Activity} */
    const { started, minutes: all } = await get("activity", { minutes });
    fill(about, "The calls that this gateway process has seen. It started ", relativeTime(started), ".");
    fill(activity, totals(all, range, period), charts(all, minutes, width));
  };
  const upstreams = mayRead("upstreams") ? get("upstreams") : null;
  const below = h(
    "div.columns",
    upstreams &&
      card({ title: "Upstream health", actions: seeAll("/console/servers") }, later(upstreams.then(servers))),
    (mayRead("approvals") || mayApprove()) &&
      card({ title: "Waiting for approval", actions: seeAll("/console/approvals") }, later(waiting())),
  );
  /** @type {[Upstream[] | null | undefined, void]} */
  const [known] = await Promise.all([upstreams?.catch(() => null), draw()]);
  const held = known?.flatMap((one) => one.held_tools).length ?? 0;
  const heldBack = held > 0 && later(heldTools());
  const showHeld = () => heldBack && heldBack.scrollIntoView();
  const warning =
    heldBack &&
    notice(
      "warn",
      `${count(held, "tool")} held back by a new or changed definition. `,
      button("See the difference", showHeld, { kind: "link" }),
    );
  every(signal, 30, draw);
  const ranges = RANGES.map(([name]) =>
    h("a", { href: `/console/?range=${name}`, "aria-current": name === range && "true" }, name),
  );
  const actions = h("nav.segments", { "aria-label": "Time range" }, ranges);
  return [pageHeader({ title: "Overview", about, actions }), warning, activity, below, heldBack];
}

/**
 * @param {Minute[]} minutes
 * @param {string} since
 * @param {string} period The same in words.
 */
function totals(minutes, since, period) {
  /** @param {"calls" | "denied" | "errors"} name */
  const sum = (name) => minutes.reduce((total, minute) => total + minute[name], 0);
  /** @param {number} part */
  const share = (part) =>
    part ? `${Number(((part / sum("calls")) * 100).toPrecision(2))}% of calls` : "None";
  /** @type {(label: string, value: string, note: string, result?: string) => HTMLElement} */
  const tile = (label, value, note, result) => {
    const parts = [h("span.muted", label), h("strong", value), h("small", note)];
    if (result === undefined || !mayRead("audit")) return h("div.card.tile", parts);
    return h("a.card.tile", { href: links.audit({ event: "resource_call", result, since }) }, parts);
  };
  const latency = minutes.findLast((minute) => minute.latency_ms)?.latency_ms;
  return h(
    "div.tiles",
    tile("Calls", number(sum("calls")), `In the last ${period}`, ""),
    tile("Denied", number(sum("denied")), share(sum("denied")), "denied"),
    tile("Failed", number(sum("errors")), share(sum("errors")), "error"),
    tile(
      "Median latency",
      latency ? milliseconds(approximate(latency.p50)) : "–",
      "In the last minute with calls",
    ),
  );
}

/**
 * @param {Minute[]} minutes
 * @param {number} length
 * @param {number} width
 */
function charts(minutes, length, width) {
  const first = Date.parse(minutes.at(-1)?.start ?? "") - (length - 1) * 60_000;
  const times = Array.from({ length: length / width }, (_, at) => first + at * width * 60_000);
  const groups = Map.groupBy(minutes, ({ start }) =>
    Math.floor((Date.parse(start) - first) / 60_000 / width),
  );
  /** @param {(minute: Minute) => number} value */
  const sums = (value) =>
    times.map((_, at) => (groups.get(at) ?? []).reduce((total, minute) => total + value(minute), 0));
  /** @param {"p50" | "p90" | "p99"} name */
  const worst = (name) =>
    times.map((_, at) => {
      const known = (groups.get(at) ?? []).flatMap(({ latency_ms }) =>
        latency_ms ? [approximate(latency_ms[name])] : [],
      );
      return known.length ? Math.max(...known) : null;
    });
  const calls = [
    { name: "Allowed", colour: "series-1", values: sums((minute) => minute.ok) },
    { name: "Denied", colour: "series-2", values: sums((minute) => minute.denied) },
    { name: "Failed", colour: "series-3", values: sums((minute) => minute.errors) },
  ];
  const latency = /** @type {const} */ (["p50", "p90", "p99"]).map((name, at) => ({
    name,
    colour: `series-${[1, 4, 5][at]}`,
    values: worst(name),
  }));
  const per = width === 1 ? "Each minute" : `Each ${width} minutes`;
  /** @type {(about: string, drawn: Omit<Parameters<typeof chart>[0], "times">) => HTMLElement} */
  const panel = (about, drawn) => card({ title: drawn.title, about }, chart({ ...drawn, times }));
  return h(
    "div.charts",
    panel(per, {
      title: "Calls",
      kind: "bars",
      series: calls,
      format: number,
      none: "No calls yet. An endpoint's Test tab makes one.",
    }),
    panel(per, {
      title: "Denials by reason",
      kind: "bars",
      series: denials(minutes, sums),
      format: number,
      none: "Nothing was denied.",
    }),
    panel(width === 1 ? "Of allowed calls, upstream included" : `The slowest minute of each ${width}`, {
      title: "Latency",
      kind: "lines",
      series: latency,
      format: milliseconds,
      none: "No call was allowed.",
    }),
  );
}

/**
 * @param {Minute[]} minutes
 * @param {(value: (minute: Minute) => number) => number[]} sums
 */
function denials(minutes, sums) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const [reason, times] of minutes.flatMap((minute) => Object.entries(minute.denials))) {
    totals.set(reason, (totals.get(reason) ?? 0) + times);
  }
  const reasons = [...totals].sort(([, left], [, right]) => right - left).map(([reason]) => reason);
  /** @type {(name: string, counted: string[], at: number) => import("../parts/chart.js").Series} */
  const series = (name, counted, at) => ({
    name,
    colour: `series-${[2, 5, 4, 3, 6][at]}`,
    values: sums((minute) => counted.reduce((total, reason) => total + (minute.denials[reason] ?? 0), 0)),
  });
  const named = reasons.slice(0, NAMED_REASONS).map((reason, at) => series(words(reason), [reason], at));
  return reasons.length > NAMED_REASONS
    ? [...named, series("Other", reasons.slice(NAMED_REASONS), NAMED_REASONS)]
    : named;
}

/** @param {Upstream[]} all */
function servers(all) {
  if (!all.length) return empty("server", "No MCP servers yet", "Those that you add show their health here.");
  /** @param {Upstream} one */
  const trouble = (one) => Number(one.status === "down") * 2 + Number(one.held_tools.length > 0);
  const shown = all.toSorted((left, right) => trouble(right) - trouble(left)).slice(0, SHOWN_ROWS);
  return [
    table(shown, [
      ["Server", ({ name }) => h("a.row-link", { href: links.server(name) }, name)],
      ["Health", health],
      ["Tools", toolCount],
    ]),
    more(all.length, "more server"),
  ];
}

async function waiting() {
  const all = (await loadApprovals()).filter((request) => request.status === "waiting");
  if (!all.length)
    return empty("approval", "No call is waiting", [
      "A policy with ",
      h("code", "@approval"),
      " sends calls here.",
    ]);
  return [
    table(all.slice(0, SHOWN_ROWS), [
      ["Tool", ({ tool }) => h("a.row-link", { href: "/console/approvals" }, tool)],
      ["Caller", ({ caller }) => caller],
      ["Asked", ({ requested }) => relativeTime(requested)],
    ]),
    more(all.length, "more call"),
  ];
}

/** @type {(total: number, noun: string) => HTMLElement | false} */
const more = (total, noun) =>
  total > SHOWN_ROWS && h("p.more.muted", `And ${count(total - SHOWN_ROWS, noun)}`);

/** @param {string} href */
const seeAll = (href) => h("a", { href }, "See all");
