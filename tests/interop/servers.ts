// The reference servers with the official TypeScript client: node servers.ts MODE URL KEY FOLDER
import assert from "node:assert/strict";
import { connect, text } from "./connect.ts";

const [mode, url, key, folder] = process.argv.slice(2);
const client = await connect(url, key, mode);

/** A refusal is an error in one dialect and a result in the other. */
async function call(name: string, args: Record<string, unknown>): Promise<string> {
  return client.callTool({ name, arguments: args }).then(text, String);
}

const names = (await client.listTools()).tools.map((tool) => tool.name);
assert.ok(names.includes("files.read_text_file") && !names.includes("files.move_file"));
assert.equal(await call("files.read_text_file", { path: `${folder}/public/notes.txt` }), "open words");
assert.match(await call("files.read_text_file", { path: `${folder}/public/../secret.txt` }), /Policy does not allow/);
assert.match(await call("everything.echo", { message: "there and back" }), /there and back/);

const [prompt] = (await client.listPrompts()).prompts;
assert.ok((await client.getPrompt({ name: prompt.name })).messages.length > 0);
const [resource] = (await client.listResources()).resources;
assert.equal((await client.readResource({ uri: resource.uri })).contents[0].uri, resource.uri);
await client.close();
