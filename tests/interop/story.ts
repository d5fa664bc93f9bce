// The account-health story with the official TypeScript client: node story.ts MODE URL FULL_KEY PARTIAL_KEY
import assert from "node:assert/strict";
import { connect, type Result, text } from "./connect.ts";

const [mode, url, fullKey, partialKey] = process.argv.slice(2);

async function play(key: string): Promise<Result> {
  const client = await connect(`${url}/api/mcp/account_health`, key, mode);
  const names = (await client.listTools()).tools.map((tool) => tool.name);
  assert.deepEqual(names, ["getaccounts", "get_account_revenue_by_period", "raise_account_follow_up"]);

  const found = await client.callTool({ name: "getaccounts", arguments: { tier: "gold" } });
  const account_id: number = JSON.parse(text(found)).results[0].id;
  const period = { account_id, from_date: "2026-10-01", to_date: "2026-12-31" };
  const revenue = await client.callTool({ name: "get_account_revenue_by_period", arguments: period });
  const months: { invoiced_total: number }[] = JSON.parse(text(revenue)).results;
  assert.deepEqual(months.map((month) => month.invoiced_total), [20400, 13400, 5200]);

  const raised = await client.callTool({ name: "raise_account_follow_up", arguments: { account_id, reason: "fell" } });
  await client.close();
  return raised;
}

assert.equal(JSON.parse(text(await play(fullKey))).assigned_to, "team-north");
const refused = await play(partialKey);
assert.equal(refused.isError, true);
assert.match(text(refused), /^403/);
