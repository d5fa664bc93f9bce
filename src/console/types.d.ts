// What the gateway's routes answer, for the type checker. The browser never loads this file.

interface JSON {
  parse(text: string, reviver: (key: string, value: any, context?: { source?: string }) => any): any;
  rawJSON(text: string): RawJSON;
  isRawJSON(value: unknown): value is RawJSON;
}
type RawJSON = { readonly rawJSON: string };
type ExactNumber = number | RawJSON;

/** What a page gets: the id in its address, and a signal that fires when it is left. */
type View = { id: string; signal: AbortSignal };
type Page<Item> = { total: number; items: Item[] };

type User = {
  id: string;
  idle_timeout_ms: number;
  rights: { inspect: string[]; administer: string[]; approve: boolean };
};

type Minute = {
  start: string;
  calls: number;
  ok: number;
  denied: number;
  errors: number;
  denials: Record<string, number>;
  latency_ms: Record<"p50" | "p90" | "p99", ExactNumber> | null;
};
type Activity = { started: string; minutes: Minute[] };

type SourceType = "query" | "automation" | "server" | "builtin";
type Endpoint = {
  key: string;
  path: string;
  name?: string | null;
  description?: string | null;
  tools: number;
  is_served: boolean;
  source: "api" | "file" | "module" | "gateway";
  file?: string | null;
  module?: string | null;
};
type Catalog = {
  endpoints: Endpoint[];
  sources: Record<SourceType, { key: string; model?: string | null }[]>;
};
type InlineArgument = { type: string; description?: string; optional?: boolean; enum?: unknown[] };
type ToolEntry = {
  key: string;
  sourceType: SourceType;
  name?: string;
  description?: string;
  inputSchema?: Record<string, InlineArgument>;
  whole?: string[];
  only?: string[];
};
type StoredEndpoint = {
  id: string;
  source: string;
  key: string;
  name?: string;
  description?: string;
  listing?: string;
  tools: ToolEntry[];
};

type Privileges = Record<"read" | "create" | "write" | "delete", string[]>;
type ToolDefinition = { name: string; description?: unknown; inputSchema?: unknown };
type Tool = {
  name: string;
  id: string;
  kind: "query" | "automation" | "upstream" | "builtin";
  is_held: boolean;
  has_inline_schema: boolean;
  model: string | null;
  definition: ToolDefinition;
  guard: {
    privileges: Privileges | null;
    permission: { app: string; role: number } | null;
    binding: string | null;
    capability: string | null;
  };
};
type HeldTool = { tool: string; is_new: boolean; difference: string };
type RpcResponse = { result?: any; error?: { code: number; message: string; data?: any } };

type Upstream = {
  name: string;
  status: "up" | "down" | "untried" | "disabled";
  error: string | null;
  tools: number;
  held_tools: string[];
};
type Resource = {
  resource_id: string;
  name: string;
  source: string;
  required_capability: string | null;
  description?: string | null;
  endpoint_url?: string;
  auth_type?: "none" | "bearer" | "api_key";
};
type Binding = { binding_id: string; resource_id: string; revoked_at: string | null };

type Grants = {
  groups: string[];
  role: string | null;
  apps: Record<string, number>;
  bindings: string[];
  capabilities: string[];
};
type Principal = {
  id: string;
  principal_type: "agent" | "workload" | "user";
  display_name: string | null;
  source: string;
  is_active: boolean;
  certificates: number;
  grants: Grants;
  effective: Omit<Grants, "role"> & { roles: string[]; privileges: Privileges };
};
type Usage = {
  budget: string;
  tools: string[];
  window: string;
  per: string;
  of: string;
  spent: ExactNumber | null;
  limit: ExactNumber | null;
};

type Approval = {
  id: string;
  status: "waiting" | "deciding" | "approved" | "rejected";
  caller: string;
  on_behalf_of: string | null;
  tool: string;
  arguments: object | null;
  policies: string[];
  requested: string;
  expires: string;
  approver: string | null;
  note: string | null;
};

type Citation = { id: string; effect: "permit" | "forbid"; file: string; line: number };
type Policy = Citation & { source: string; decisions: number; is_shadow: boolean; asks_approval: boolean };
type Evaluation = Citation & {
  outcome: "holds" | "does_not_hold" | "errors" | "unknown" | "unvalidated" | "out_of_scope";
  shadow: boolean;
  values: { name: string; value: unknown }[];
  failed: string[];
  error: string | null;
};
type Explanation = {
  allowed: boolean;
  reason: string | null;
  message: string | null;
  causes: { reason: string; policy: string | null; message: string | null }[];
  deciding: Evaluation[];
  nearest_permit: Evaluation | null;
  others: Evaluation[];
};
type AccessCell = {
  principal: string;
  principal_type: string;
  tool: string;
  access: "always" | "conditional" | "never";
  condition: string | null;
  reason: string | null;
  policies: Citation[];
  grants: { kind: string; name: string; via?: string }[];
};
type AccessRow = { principal: string; principal_type: string; cells: AccessCell[] };

type AuditRow = {
  chain: string;
  seq: number;
  timestamp: string;
  event_type: string;
  result: "ok" | "denied" | "error";
  agent_id: string;
  principal_type: string;
  on_behalf_of?: string;
  details: Partial<
    Record<"tool" | "method" | "item" | "resource_id" | "endpoint" | "reason", string> &
      Record<"approval" | "approver" | "error" | "source" | "change", string> & {
        policies: string[];
        count: number;
        tool_error: boolean;
      }
  >;
};
type AuditPage = { rows: AuditRow[]; older: string | null; newer: string };
type Verification = {
  rows: number;
  chains: Record<string, { first_seq: number }>;
  failure: { chain: string | null; seq: number; fault: string } | null;
};
