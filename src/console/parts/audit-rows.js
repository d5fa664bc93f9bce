// Audit rows as a table, and one row in full.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { reasoning, verdict } from "./explanation.js";
import { exactTime, number, words } from "./format.js";
import { dialog } from "./forms.js";
import { isObject, jsonBlock, parse } from "./json.js";
import { links } from "./navigation.js";
import { badge, facts, later, table } from "./widgets.js";

/** @type {Record<AuditRow["result"], [string, "good" | "bad" | "warn"]>} */
const RESULTS = { ok: ["OK", "good"], denied: ["Denied", "bad"], error: ["Failed", "warn"] };

/** @type {Record<string, string>} */
export const EVENTS = {
  resource_call: "Call",
  call_authorized: "Call authorized",
  request_refused: "Request refused",
  approval_decision: "Approval decision",
  admin_request: "Admin request",
  login: "Sign-in",
  logout: "Sign-out",
  session_open: "Session opened",
  client_input: "Client input",
  config_reload: "Reload",
  config_follow: "Change from another replica",
  key_change: "Key change",
  secrets_changed: "Secrets changed",
  upstream_changed: "Upstream changed",
  tool_held: "Tool held back",
  pins_change: "Pins change",
  audit_archive: "Audit archived",
  store_change: "Store change",
  gateway_start: "Gateway start",
  gateway_stop: "Gateway stop",
};

/** @param {AuditRow[]} rows */
export function auditTable(rows) {
  return table(rows, [
    [
      "Time",
      (row) =>
        h(
          "button.row-link",
          { type: "button", "data-row": idOf(row), onclick: () => openRow(row) },
          exactTime(row.timestamp),
        ),
    ],
    ["Event", nameOf],
    ["Who", ({ agent_id, on_behalf_of }) => [agent_id, on_behalf_of && h("small", `for ${on_behalf_of}`)]],
    ["What", subjectOf],
    ["Result", ({ result, details }) => h("span.chips", badge(...RESULTS[result]), remarkOf(details))],
  ]);
}

/** @param {AuditRow} row */
const idOf = ({ chain, seq }) => `${chain}:${seq}`;

/** @param {AuditRow} row */
function openRow(row) {
  const { details, agent_id, principal_type } = row;
  const change = changeIn(details);
  const isListed = ["agent", "workload", "user"].includes(principal_type);
  const summary = facts([
    ["Time", exactTime(row.timestamp)],
    [
      "Who",
      [
        isListed ? h("a", { href: links.principal(agent_id) }, agent_id) : agent_id,
        h("span.muted", ` ${principal_type}`),
      ],
    ],
    ["On behalf of", row.on_behalf_of],
    ["What", subjectOf(row)],
    ["Endpoint", details.endpoint],
    ["Upstream", details.resource_id],
    [
      "Policies",
      details.policies &&
        h(
          "span.chips",
          details.policies.map((id) => h("a", { href: links.policy(id) }, id)),
        ),
    ],
    [
      "Approval",
      details.approval && [
        h("code", details.approval),
        details.approver && `, decided by ${details.approver}`,
      ],
    ],
    ["Address", details.source],
    ["Change", !change && details.change],
    ["Error", details.error],
    ["Row", h("code", idOf(row))],
  ]);
  const [title, tone] = RESULTS[row.result];
  const outcome = verdict(tone, details.reason ? `${title}: ${words(details.reason).toLowerCase()}` : title);
  const why = get(path`audit/rows/${idOf(row)}`).then(
    (/** @type {{explanation: Explanation | null}} */ { explanation }) =>
      explanation && reasoning(explanation),
  );
  const whole = h("details", h("summary", "The whole row"), jsonBlock(row, "The whole row"));
  const changed = change && [h("h3", "What changed"), jsonBlock(change, "What changed")];
  dialog(
    `${nameOf(row)}, row ${number(row.seq)}`,
    () => h("div.stack", outcome, summary, later(why), changed, whole),
    "drawer",
  );
}

/** @param {AuditRow} row */
const nameOf = ({ event_type }) => EVENTS[event_type] ?? words(event_type);

/** @param {AuditRow} row */
function subjectOf({ details: { tool, method, item, endpoint } }) {
  const request = method?.replace("/v1/admin/", "");
  const isInPath = Boolean(item && request?.includes("{id}"));
  const subject = tool ?? (isInPath ? request?.replace("{id}", () => item ?? "") : request) ?? endpoint;
  return subject && [h("code", subject), !isInPath && item && h("small", item)];
}

/** @param {AuditRow["details"]} details */
function remarkOf({ reason, count, change, tool_error, approval }) {
  const remark = reason ?? (tool_error ? "tool_error" : approval && (change ?? "with_approval"));
  return [remark && h("span.muted", words(remark)), count && h("span.muted", `×${number(count)}`)];
}

/**
 * The admin API writes its changes as JSON, and the others as a sentence.
 * @param {AuditRow["details"]} details
 */
function changeIn({ change }) {
  try {
    const parsed = parse(change ?? "");
    return Array.isArray(parsed) || isObject(parsed) ? parsed : null;
  } catch {
    return null;
  }
}
