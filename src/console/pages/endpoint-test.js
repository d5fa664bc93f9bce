// The Test tab: the signed-in person calls the real endpoint.

import { messageOf, send } from "../parts/api.js";
import { argumentsForm } from "../parts/arguments-form.js";
import { fill, h } from "../parts/dom.js";
import { reasoning, verdict } from "../parts/explanation.js";
import { milliseconds, words } from "../parts/format.js";
import { field, form, select } from "../parts/forms.js";
import { isObject, jsonBlock, parse } from "../parts/json.js";
import { McpClient } from "../parts/mcp-client.js";
import { parameter, remember } from "../parts/navigation.js";
import { mayRead, session } from "../parts/session.js";
import { card, empty, failure, notice } from "../parts/widgets.js";
import { findTool } from "./what-if.js";

/**
 * @param {Endpoint} endpoint
 * @param {AbortSignal} signal
 */
export async function testTab(endpoint, signal) {
  const client = new McpClient(endpoint.path, signal);
  let listed;
  try {
    await client.connect();
    listed = await client.tools();
  } catch (error) {
    return failure(`The endpoint has not let you in. ${messageOf(error)}`);
  }
  // A tool that is hidden from this person can still be tried, to see the refusal.
  const wanted = parameter("tool");
  const hidden =
    wanted && !listed.some(({ name }) => name === wanted) ? await findTool(endpoint.key, wanted) : null;
  const tools = hidden ? [hidden.definition, ...listed] : listed;
  if (!tools.length) {
    const advice =
      "An upstream tool is listed only for those who hold its binding and capability. To see a refusal, press Test on a tool's card.";
    return h("div.card", empty("lock", "The endpoint lists no tool for you", advice));
  }

  const choice = select(
    tools.map(({ name }) => name),
    wanted,
  );
  const [about, outcome] = [h("div.fields"), h("div.card-body.stack")];
  /** @type {ReturnType<typeof argumentsForm>} */
  let values;
  const choose = () => {
    const tool = tools[choice.selectedIndex];
    values = argumentsForm(tool?.inputSchema);
    const isHidden = tool === hidden?.definition;
    fill(
      about,
      isHidden && notice("warn", "The endpoint does not list this tool for you, so expect a refusal."),
      h("p.muted.description", String(tool?.description ?? "")),
      values.element,
    );
    fill(
      outcome,
      empty(
        "play",
        "Nothing sent yet",
        "The result or the refusal appears here, with the policies that decided.",
      ),
    );
  };
  choice.addEventListener("change", () => {
    remember({ tool: choice.value });
    choose();
  });
  choose();

  const submit = async () => {
    const call = { name: choice.value, arguments: values.read() };
    // Asked first, since the call itself may use up a budget or an approval.
    const question = { tool: call.name, arguments: call.arguments, endpoint: endpoint.key };
    const why =
      mayRead("policies") && (await send("POST", "policies/explain", question).then(reasoning, failure));
    const began = performance.now();
    const { request, response } = await client.request("tools/call", call);
    const messages = h(
      "details",
      h("summary", "The messages"),
      h("div.stack", jsonBlock(request, "Request"), jsonBlock(response, "Response")),
    );
    fill(outcome, answer(response, milliseconds(performance.now() - began)), why, messages).scrollIntoView({
      block: "nearest",
    });
  };
  const head = { title: "Request", about: `A real call, made as ${session.user?.id} and audited.` };
  return h(
    "div.columns.split",
    card(head, h("div.card-body", form({ label: "Call tool", submit }, field("Tool", choice), about))),
    card({ title: "Result" }, outcome),
  );
}

/**
 * A refusal of the gateway's carries its reason, in either dialect.
 * @param {RpcResponse} response
 * @param {string} took
 */
function answer({ result, error }, took) {
  const facts = error ? error.data : result?.isError ? result._meta : null;
  if (typeof facts?.reason === "string" && Number.isInteger(facts.status)) {
    const said = String(error?.message ?? result.content?.[0]?.text);
    const isWaiting = facts.reason === "approval_required";
    const [tone, title] = isWaiting
      ? ["warn", "Waiting"]
      : facts.status >= 500
        ? ["warn", "Failed"]
        : ["bad", "Refused"];
    return verdict(
      /** @type {"warn" | "bad"} */ (tone),
      `${title}: ${words(facts.reason).toLowerCase()}`,
      said,
    );
  }
  if (error) return verdict("warn", `The server answered with error ${error.code}`, String(error.message));
  const head = result?.isError
    ? verdict("warn", "Allowed, and the tool reported an error")
    : verdict("good", "Allowed", `Answered in ${took}`);
  const blocks = Array.isArray(result?.content) && result.content.length ? result.content : [result];
  return [head, blocks.map(contentBlock)];
}

/** @param {any} block */
function contentBlock(block) {
  if (typeof block?.text !== "string") return jsonBlock(block, "Result");
  try {
    const parsed = parse(block.text);
    if (isObject(parsed) || Array.isArray(parsed)) return jsonBlock(parsed, "Result");
  } catch {
    // It is prose.
  }
  return h("pre.code", { tabindex: 0, role: "group", "aria-label": "Result" }, block.text);
}
