// The standard policies: every rule that the gateway enforces is written here.
//
// A call goes through when at least one `permit` holds and no `forbid` does.
//   principal  who is calling, with their grants from roster.toml
//   resource   the tool, with what it requires
//   context    facts about this one call
// @reason is the word that the caller and the audit get for a refusal.
// To restrict more, add a `forbid` in another .cedar file. A further `permit` only widens.

// A query needs the matching privilege on every entity that it touches.
@id("entity_privileges")
@reason("missing_privilege")
permit (principal, action in Action::"query", resource)
when {
  resource has entity &&
  principal.read.containsAll(resource.read) &&
  principal.create.containsAll(resource.create) &&
  principal.write.containsAll(resource.write) &&
  principal.delete.containsAll(resource.delete)
};

// An automation needs a permission record, and at least the record's role in the record's app.
@id("app_role")
@reason("missing_app_role")
permit (principal, action in Action::"automation", resource)
when {
  resource has permission &&
  principal.apps.hasTag(resource.permission.app) &&
  principal.apps.getTag(resource.permission.app) >= resource.permission.role
};

// An upstream server is open only to those who are bound to it: its tools, prompts and resources.
// The binding also lets the server ask their client for input.
@id("binding")
@reason("no_binding")
permit (principal, action in Action::"upstream", resource)
when { resource in principal.bindings };

// Each of the gateway's own tools is open to those who hold its capability.
@id("builtin")
@reason("missing_capability")
permit (principal, action in Action::"builtin", resource)
when { resource has capability && principal.capabilities.contains(resource.capability) };

// An upstream tool that names a capability needs it too. To others, the tool does not exist.
@id("capability")
@reason("missing_capability")
forbid (principal, action in Action::"upstream", resource)
when { resource has capability && !principal.capabilities.contains(resource.capability) };

// A tool whose server has changed its definition is held back until `gatewright pin` accepts that.
@id("pinned")
@reason("definition_changed")
@message("Its definition is new or has changed, and an operator must accept that first")
forbid (principal, action in Action::"upstream", resource is Tool)
unless { resource.pinned };

// A server that runs on the gateway's machine would take a client's roots for paths on that machine,
// and some then open those in place of the folders that they were started with.
@id("local_roots")
forbid (principal, action == Action::"list_roots", resource)
when { resource.transport == "stdio" };

// Arguments are at most 64 KiB, as compact JSON in UTF-8.
@id("argument_size")
@reason("arguments_too_large")
forbid (principal, action, resource)
when { context.args_bytes > 65536 };

// Each caller may make 100 attempts a second, and 200 at once after a pause.
@id("calls")
@reason("rate_limited")
@rate("100/s")
@burst("200")
@per("principal")
forbid (principal, action, resource)
when { context.over_rate.calls };

// Everyone with a valid credential may open sessions...
@id("sessions")
permit (principal, action == Action::"open_session", resource);

// ...but not while they have 10 open.
@id("session_limit")
@reason("too_many_sessions")
forbid (principal, action == Action::"open_session", resource)
when { context.open_sessions >= 10 };

// Members of the group `admins` may read and change things through the admin API.
@id("administrators")
@reason("not_an_administrator")
permit (principal, action in [Action::"administer", Action::"inspect"], resource)
when { principal in Group::"admins" };

// Members of the group `auditors` may only read there.
@id("auditors")
permit (principal in Group::"auditors", action == Action::"inspect", resource);

// Members of `approvers` and `admins` may decide the calls that wait for approval, though never their own.
@id("approvers")
@reason("not_an_approver")
permit (principal, action == Action::"approve", resource)
when { principal in Group::"approvers" || principal in Group::"admins" };
