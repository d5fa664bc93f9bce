import { get, path, send } from "../parts/api.js";
import { fill, h, hasUnseen } from "../parts/dom.js";
import { relativeTime } from "../parts/format.js";
import { input } from "../parts/forms.js";
import { jsonBlock, pretty } from "../parts/json.js";
import { every, links } from "../parts/navigation.js";
import { mayRead } from "../parts/session.js";
import { badge, button, card, empty, facts, notice, pageHeader, table, toast } from "../parts/widgets.js";

const SHOWN_AT_ONCE = 25;

/** @param {View} view */
export async function approvalsPage({ signal }) {
  const [list, news, decided] = [h("div.stack"), h("div.news"), h("div")];
  /** @type {Set<string>} */
  let shown = new Set();

  async function draw() {
    const all = await loadApprovals();
    const waiting = all.filter(({ status }) => status === "waiting");
    // Those that this person may decide come first.
    const first = waiting
      .toSorted((left, right) => Number(!left.arguments) - Number(!right.arguments))
      .slice(0, SHOWN_AT_ONCE);
    const advice = [
      "When a policy with ",
      h("code", "@approval"),
      " stops a call, it waits here for a person.",
    ];
    const rest =
      waiting.length > first.length &&
      h("p.muted", `${waiting.length - first.length} more follow as these are decided.`);
    fill(
      list,
      first.length
        ? first.map((request) => requestCard(request, draw))
        : h("div.card", empty("approval", "No call is waiting", advice)),
      rest,
    );
    fill(decided, decisions(all.filter(({ status }) => status === "approved" || status === "rejected")));
    fill(news);
    shown = new Set(waiting.map(({ id }) => id));
  }

  // Cards never move by themselves: a click must land on the call that was read.
  every(signal, 10, async () => {
    const fresh = (await loadApprovals()).filter(({ id, status }) => status === "waiting" && !shown.has(id));
    if (fresh.length && !shown.size) await draw();
    else if (fresh.length) fill(news, button(`Show ${fresh.length} new`, draw, { kind: "primary" }));
  });
  await draw();
  const about = "An approval is for one call, with exactly these arguments. Its caller then sends it again.";
  return [pageHeader({ title: "Approvals", about, actions: news }), list, decided];
}

export async function loadApprovals() {
  /** @type {Approval[]} */
  const all = await get("approvals");
  dispatchEvent(
    new CustomEvent("waiting-calls", { detail: all.filter(({ status }) => status === "waiting").length }),
  );
  return all;
}

/**
 * @param {Approval} request
 * @param {() => Promise<void>} redraw
 */
function requestCard(request, redraw) {
  const { id, tool, caller, policies } = request;
  const note = input({
    maxlength: 250,
    placeholder: "A note, which the caller sees after a rejection",
    "aria-label": "Note",
  });
  /** @param {"approve" | "reject"} verb */
  const decide = async (verb) => {
    await send("POST", path`approvals/${id}/${verb}`, { note: note.value });
    toast(`${verb === "approve" ? "Approved" : "Rejected"} the call to ${tool}`);
    await redraw();
    document.querySelector("h1")?.focus({ preventScroll: true });
  };
  const details = facts([
    ["Caller", mayRead("principals") ? h("a", { href: links.principal(caller) }, caller) : caller],
    ["On behalf of", request.on_behalf_of],
    [
      "Stopped by",
      h(
        "span.chips",
        policies.map((policy) =>
          mayRead("policies") ? h("a", { href: links.policy(policy) }, policy) : h("span", policy),
        ),
      ),
    ],
    ["Asked", relativeTime(request.requested)],
    ["Expires", relativeTime(request.expires)],
    ["Request", h("code", id)],
  ]);
  const exact = request.arguments
    ? [
        hasUnseen(pretty(request.arguments)) &&
          notice(
            "warn",
            "The arguments hold invisible or direction-changing characters. Each is marked with its number.",
          ),
        jsonBlock(request.arguments, "Arguments"),
      ]
    : notice(
        "neutral",
        "Only someone who may decide this call sees its arguments. Nobody may decide their own.",
      );
  const controls = [
    note,
    button("Reject", () => decide("reject"), { kind: "danger" }),
    button("Approve", () => decide("approve"), { kind: "primary", symbol: "check" }),
  ];
  return h(
    "article.card.request",
    { "aria-label": `Call to ${tool}` },
    h("header", h("h2", h("code", tool)), badge("Waiting", "warn", "clock")),
    h("div.card-body", details, h("div.stack", exact)),
    request.arguments && h("footer", controls),
  );
}

/** @param {Approval[]} all */
function decisions(all) {
  const list = table(all.slice(-100).reverse(), [
    ["Tool", ({ tool }) => h("code", tool)],
    ["Caller", ({ caller }) => caller],
    [
      "Decision",
      ({ status, note }) => [
        status === "approved" ? badge("Approved", "good") : badge("Rejected", "bad"),
        h("small", note),
      ],
    ],
    ["By", ({ approver }) => approver],
    ["Expires", ({ expires }) => relativeTime(expires)],
  ]);
  return (
    all.length > 0 && card({ title: "Decided", about: "Each stays here until it is used or expires." }, list)
  );
}
