// An MCP client over Streamable HTTP. It reaches an endpoint as any agent does, with the cookie as its credential.

import { Fault, reach } from "./api.js";
import { parse } from "./json.js";

const REVISION = "2025-11-25";

export class McpClient {
  /** @type {Record<string, string>} */
  #headers = {};
  #lastId = 0;
  #url;
  #signal;

  /**
   * @param {string} url
   * @param {AbortSignal} signal Ends the session, since each user may have only so many.
   */
  constructor(url, signal) {
    this.#url = url;
    this.#signal = signal;
    signal.addEventListener("abort", () => this.#close());
    addEventListener("pagehide", () => this.#close(), { signal });
  }

  async connect() {
    const clientInfo = { name: "gatewright-console", version: "1" };
    this.#headers = {};
    const { response } = await this.request("initialize", {
      protocolVersion: REVISION,
      capabilities: {},
      clientInfo,
    });
    if (!response.result) throw new Error(response.error?.message);
    this.#headers["MCP-Protocol-Version"] = response.result.protocolVersion;
    await this.#post({ jsonrpc: "2.0", method: "notifications/initialized" });
    if (this.#signal.aborted) this.#close();
    this.#signal.throwIfAborted();
  }

  /** @returns {Promise<ToolDefinition[]>} */
  async tools() {
    const { response } = await this.request("tools/list", {});
    if (!response.result) throw new Error(response.error?.message);
    return response.result.tools;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @returns {Promise<{request: object, response: RpcResponse}>}
   */
  async request(method, params) {
    const request = { jsonrpc: "2.0", id: ++this.#lastId, method, params };
    let reply = await this.#post(request);
    // The session has ended, so the message was not acted on.
    if (reply.status === 404 && "Mcp-Session-Id" in this.#headers) {
      await this.connect();
      reply = await this.#post(request);
    }
    if (reply.status === 401) dispatchEvent(new Event("signed-out"));
    const session = reply.headers.get("Mcp-Session-Id");
    if (session) this.#headers["Mcp-Session-Id"] = session;
    const response = (await messagesOf(reply)).findLast(
      (message) => "result" in message || "error" in message,
    );
    if (!response) throw new Fault(reply.status, `The endpoint answered ${reply.status}, without a response`);
    return { request, response };
  }

  /** @param {object} message */
  #post(message) {
    const headers = {
      ...this.#headers,
      "Content-Type": "application/json",
      Accept: "application/json, text/event-stream",
    };
    return reach(this.#url, { method: "POST", headers, body: JSON.stringify(message) });
  }

  #close() {
    if (!("Mcp-Session-Id" in this.#headers)) return;
    fetch(this.#url, { method: "DELETE", headers: this.#headers, keepalive: true }).catch(() => {});
  }
}

/**
 * @param {Response} reply
 * @returns {Promise<RpcResponse[]>}
 */
async function messagesOf(reply) {
  const [type, text] = [reply.headers.get("Content-Type") ?? "", await reply.text()];
  if (!type.includes("text/event-stream")) return type.includes("json") ? [parse(text)] : [];
  const data = text.split(/\r?\n\r?\n/).map((event) => {
    const lines = event.split(/\r?\n/).filter((line) => line.startsWith("data:"));
    return lines.map((line) => line.slice("data:".length)).join("\n");
  });
  return data.filter((message) => message.trim()).map(parse);
}
