// Asks what the policies would make of a call. Nothing is sent, and nothing is spent.

import { get, send } from "../parts/api.js";
import { readObject } from "../parts/arguments-form.js";
import { fill, h } from "../parts/dom.js";
import { explained } from "../parts/explanation.js";
import { field, form, input, select, suggestions, textArea } from "../parts/forms.js";
import { parameter, remember } from "../parts/navigation.js";
import { argumentsOf } from "../parts/schema.js";
import { mayRead } from "../parts/session.js";
import { card, empty } from "../parts/widgets.js";
import { findPrincipals } from "./agents.js";

/** @type {[string, string][]} */
const CREDENTIALS = [
  ["", "The usual one"],
  ["api_key", "API key"],
  ["token", "Token"],
  ["certificate", "Certificate"],
  ["dpop", "Mastio's login"],
  ["cookie", "The console's cookie"],
];

export function whatIfTab() {
  const principal = input({ required: true, value: parameter("principal") });
  const tool = input({ required: true, value: parameter("tool") });
  const [values, takes] = [textArea("", { rows: 5, class: "mono", placeholder: "{ }" }), h("span")];
  const endpoint = input({ value: parameter("endpoint"), placeholder: "The first with the tool" });
  const [auth, source, time] = [
    select(CREDENTIALS),
    input({ placeholder: "127.0.0.1" }),
    input({ type: "datetime-local" }),
  ];
  const outcome = h(
    "div.card-body",
    empty(
      "policy",
      "Describe a call",
      "You see the decision, each policy behind it, and the values that it read.",
    ),
  );

  const describeArguments = async () => {
    const found = tool.value
      ? await findTool(endpoint.value || undefined, tool.value).catch(() => null)
      : null;
    const all = argumentsOf(found?.definition.inputSchema).map(
      ({ name, type, isRequired }) => `${name} (${type}${isRequired ? ", required" : ""})`,
    );
    fill(takes, all.length ? `It takes ${all.join(", ")}.` : "");
  };
  tool.addEventListener("change", describeArguments);
  describeArguments();

  const submit = async () => {
    const named = {
      principal: principal.value.trim(),
      tool: tool.value.trim(),
      endpoint: endpoint.value.trim() || undefined,
    };
    const when = time.value ? new Date(time.value).toISOString() : undefined;
    const further = { auth: auth.value || undefined, source: source.value.trim() || undefined, time: when };
    remember(named);
    fill(outcome);
    const explanation = await send("POST", "policies/explain", {
      ...named,
      ...further,
      arguments: readObject(values.value, "The arguments"),
    });
    fill(outcome, explained(explanation)).scrollIntoView({ block: "nearest" });
  };
  const further = h(
    "div.grid",
    field("Endpoint", endpoint),
    field("Credential", auth),
    field("Source address", source),
    field("Time", time),
  );
  const question = form(
    { label: "Explain", submit },
    field("Agent or user", principal),
    field("Tool", tool),
    field("Arguments as JSON", values, takes),
    h("details", h("summary", "More about the call"), further),
    mayRead("principals") && suggestions(principal, findPrincipals),
    mayRead("catalog") &&
      suggestions(tool, async (search) =>
        (await searchTools(endpoint.value || undefined, search)).map(({ id }) => id),
      ),
  );
  const head = { title: "A made-up call", about: "It is judged with today's budgets, and is not sent." };
  return h(
    "div.columns.split",
    card(head, h("div.card-body", question)),
    card({ title: "Decision" }, outcome),
  );
}

/**
 * @param {string | undefined} endpoint Any, if none is given.
 * @param {string} name Its name there, or in policies.
 */
export async function findTool(endpoint, name) {
  const found = await searchTools(endpoint, name, 500);
  return found.find((tool) => tool.name === name) ?? found.find((tool) => tool.id === name);
}

/**
 * @param {string | undefined} endpoint
 * @param {string} search
 */
async function searchTools(endpoint, search, limit = 20) {
  /** @type {Page<Tool>} */
  const { items } = await get("catalog/tools", { endpoint, search, limit });
  return items;
}
