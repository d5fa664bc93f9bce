import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

export type Result = Awaited<ReturnType<Client["callTool"]>>;

/** In `auto` mode the client tries the newest revision first. In `legacy` mode it sends `initialize`. */
export async function connect(url: string, key: string, mode: string): Promise<Client> {
  const options = mode === "auto" ? ({ versionNegotiation: { mode } } as const) : {};
  const client = new Client({ name: "interop", version: "1" }, options);
  const requestInit = { headers: { Authorization: `Bearer ${key}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  return client;
}

export function text(result: Result): string {
  return result.content.map((chunk) => (chunk.type === "text" ? chunk.text : "")).join("");
}
