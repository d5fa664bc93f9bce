import { get } from "../parts/api.js";
import { cedarBlock } from "../parts/cedar.js";
import { h } from "../parts/dom.js";
import { count, relativeTime } from "../parts/format.js";
import { links, parameter } from "../parts/navigation.js";
import { paged } from "../parts/paged.js";
import { badge, empty, notice, pageHeader, tabs } from "../parts/widgets.js";
import { accessTab } from "./access.js";
import { whatIfTab } from "./what-if.js";

export async function policiesPage() {
  const tab = ["what-if", "access"].find((name) => name === parameter("tab")) ?? "source";
  const about = [
    "A call goes through when a permit holds and no forbid does. They are edited in ",
    h("code", "policies/"),
    ".",
  ];
  return [
    pageHeader({ title: "Policies", about }),
    tabs(tab, [
      ["source", "Source", "/console/policies"],
      ["what-if", "What if", links.whatIf({})],
      ["access", "Access matrix", "/console/policies?tab=access"],
    ]),
    await (tab === "source" ? sourceTab() : tab === "access" ? accessTab() : whatIfTab()),
  ];
}

async function sourceTab() {
  const [only, since] = [parameter("policy"), h("span.muted")];
  let most = 0;
  const list = await paged({
    noun: "policies",
    load: async (query) => {
      /** @type {Page<Policy> & {counted_since: string, most_decisions: number}} */
      const page = await get("policies", { ...query, id: only });
      most = page.most_decisions;
      since.replaceChildren(
        "Decisions are counted since the gateway started, ",
        relativeTime(page.counted_since),
        ".",
      );
      return page;
    },
    show: (/** @type {Policy[]} */ all) => all.map((policy) => policyRow(policy, most)),
    controls: since,
    none: only
      ? empty("search", `There is no policy ${only} now`)
      : empty("policy", "No policies, so no access", [
          h("code", "gatewright init"),
          " writes the standard ones.",
        ]),
  });
  return [
    only && notice("accent", "Showing one policy. ", h("a", { href: "/console/policies" }, "Show all")),
    h("div.card", list),
  ];
}

/**
 * @param {Policy} policy
 * @param {number} most
 */
function policyRow({ id, effect, file, line, source, decisions, is_shadow, asks_approval }, most) {
  const [tone, bar] = /** @type {const} */ ([effect === "permit" ? "good" : "bad", h("i")]);
  bar.style.width = decisions ? `max(4px, ${(decisions / most) * 100}%)` : "0";
  return h(
    "article.policy",
    { "aria-label": id },
    h(
      "div",
      h("h2", id),
      h(
        "span.chips",
        badge(effect, tone),
        is_shadow && badge("Shadow"),
        asks_approval && badge("Approval", "warn"),
      ),
      h("small", `${file}:${line}`),
      h(`div.share.${tone}`, bar),
      decisions ? count(decisions, "decision") : h("span.muted", "No decisions"),
    ),
    cedarBlock(source),
  );
}
