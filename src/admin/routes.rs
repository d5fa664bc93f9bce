//! The table of routes, from which both the router and the OpenAPI document are made.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::agents::{self, Capabilities, NewAgent};
use super::approvals::{self, Decision};
use super::collections::{
    Automations, Endpoints, Groups, NewName, NewUser, Roles, Users, create_endpoint, create_user, delete,
    list, put, rename_endpoint,
};
use super::operations::{self, NewKey};
use super::resources::{self, NewBinding};
use super::{Desk, Fault, Handled, Input, activity, audit, catalog, policies, principals};
use crate::config::{Grants, Permission, Privileges, Resource};
use crate::gateway::Visit;

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// On success.
    pub status: u16,
    pub handle: Handler,
    pub(super) body: Option<fn() -> Value>,
    /// It starts with `List` exactly if the reply is an array.
    pub(super) summary: &'static str,
}

pub enum Handler {
    /// Reads or edits the stored configuration, once its request has been judged.
    Desk(fn(&mut Desk<'_>, &Input) -> Handled),
    /// Works on the running gateway, and has its own request judged. Its reply is JSON text.
    Direct(for<'a> fn(&'a Visit, &'a Route, &'a Input) -> BoxFuture<'a, Result<String, Fault>>),
    /// The same, with a reply that is streamed.
    Download(for<'a> fn(&'a Visit, &'a Route, &'a Input) -> BoxFuture<'a, Result<audit::Download, Fault>>),
}

macro_rules! direct {
    ($handle:path) => {
        Handler::Direct(|visit, route, input| Box::pin($handle(visit, route, input)))
    };
}

macro_rules! routes {
    ($($method:ident $path:literal $($body:ty)? => $status:literal, $handle:expr, $summary:literal;)*) => {
        pub static ROUTES: &[Route] = &[$(Route {
            method: stringify!($method),
            path: concat!("/v1/admin/", $path),
            status: $status,
            handle: $handle,
            body: routes!(@schema $($body)?),
            summary: $summary,
        }),*];
    };
    (@schema) => { None };
    (@schema $body:ty) => { Some(super::openapi::schema_of::<$body>) };
}

routes! {
    GET "agents" => 200, desk(agents::list), "List the agents";
    POST "agents" NewAgent => 201, desk(agents::create), "Create an agent. The reply holds its private key, once";
    GET "agents/{id}" => 200, desk(agents::show), "Show an agent";
    DELETE "agents/{id}" => 204, desk(agents::deactivate), "Deactivate an agent";
    POST "agents/{id}/reactivate" => 200, desk(agents::reactivate), "Restore a deactivated agent";
    PATCH "agents/{id}/capabilities" Capabilities => 200, desk(agents::set_capabilities), "Replace an agent's capabilities";
    PUT "agents/{id}/grants" Grants => 200, desk(agents::set_grants), "Replace all of an agent's own grants";
    GET "principals" => 200, desk(principals::list), "Page through the agents and users, with what each holds in effect";
    GET "principals/{id}" => 200, desk(principals::show), "Show what an agent or a user holds in effect";
    GET "mcp-resources/allowed" => 200, desk(resources::allowed), "List the origins at which a server may be added";
    GET "mcp-resources" => 200, desk(resources::list), "List the upstream MCP servers";
    POST "mcp-resources" Resource => 201, desk(resources::create), "Add a server at an address that gatewright.toml allows";
    DELETE "mcp-resources/{id}" => 204, desk(resources::delete), "Remove a server and its bindings";
    GET "mcp-resources/bindings" => 200, desk(resources::bindings), "List the bindings that the API has made";
    POST "mcp-resources/bindings" NewBinding => 201, desk(resources::bind), "Bind a principal to a server";
    DELETE "mcp-resources/bindings/{id}" => 204, desk(resources::revoke), "Revoke a binding";
    GET "users" => 200, desk(list::<Users>), "List the users";
    POST "users" NewUser => 201, desk(create_user), "Create a user, unless the id is taken";
    PUT "users/{id}" Grants => 200, desk(put::<Users>), "Create or replace a user";
    DELETE "users/{id}" => 204, desk(delete::<Users>), "Remove a user, with their keys and bindings";
    GET "groups" => 200, desk(list::<Groups>), "List the groups";
    PUT "groups/{id}" Grants => 200, desk(put::<Groups>), "Create or replace a group";
    DELETE "groups/{id}" => 204, desk(delete::<Groups>), "Remove a group that has no members";
    GET "roles" => 200, desk(list::<Roles>), "List the security roles";
    PUT "roles/{id}" Privileges => 200, desk(put::<Roles>), "Create or replace a security role";
    DELETE "roles/{id}" => 204, desk(delete::<Roles>), "Remove a security role that nobody holds";
    GET "permissions" => 200, desk(list::<Automations>), "List the automations' permission records";
    PUT "permissions/{id}" Permission => 200, desk(put::<Automations>), "Create or replace an automation's permission record";
    DELETE "permissions/{id}" => 204, desk(delete::<Automations>), "Remove a permission record";
    GET "endpoints" => 200, desk(list::<Endpoints>), "List the endpoints";
    POST "endpoints" Value => 201, desk(create_endpoint), "Create an endpoint, unless its key is taken";
    PUT "endpoints/{id}" Value => 200, desk(put::<Endpoints>), "Create or replace an endpoint, given as in mcps/<key>.json";
    DELETE "endpoints/{id}" => 204, desk(delete::<Endpoints>), "Remove an endpoint";
    POST "endpoints/{id}/rename" NewName => 200, desk(rename_endpoint), "Give an endpoint another key";
    GET "catalog" => 200, desk(catalog::outline), "Show the endpoints as they are served, and what one can be made of";
    GET "catalog/tools" => 200, direct!(catalog::tools), "Page through an endpoint's tools, with their schemas and guards";
    GET "keys" => 200, desk(operations::keys), "List the digests of the API keys";
    POST "keys" NewKey => 201, desk(operations::new_key), "Make an API key. The reply holds it, once";
    DELETE "keys/{id}" => 204, desk(operations::revoke_key), "Revoke the key with this digest";
    GET "sessions" => 200, desk(operations::sessions), "List the open sessions";
    DELETE "sessions/{id}" => 204, desk(operations::end_session), "End a session";
    GET "upstreams" => 200, desk(operations::upstreams), "List each server's health and held tools";
    GET "upstreams/held" => 200, desk(catalog::held), "Page through the held tools, each with its difference from the pin";
    GET "activity" => 200, direct!(activity::show), "Show the calls, denials and latency of each of the last `minutes`";
    GET "policies" => 200, direct!(policies::list), "Page through the policies, with their source and how often each has decided";
    POST "policies/explain" policies::Question => 200, direct!(policies::explain), "Say why a made-up call would be allowed or refused. It counts as a read";
    GET "policies/access" => 200, direct!(policies::access), "Page through the access matrix. `tool_search`, `tool_offset` and `tool_limit` choose its columns";
    GET "approvals" => 200, direct!(approvals::list), "List the calls that wait for approval, and those decided but not used";
    POST "approvals/{id}/approve" Decision => 200, direct!(approvals::approve), "Approve a waiting call, for one use";
    POST "approvals/{id}/reject" Decision => 200, direct!(approvals::reject), "Reject a waiting call";
    GET "usage/{id}" => 200, direct!(operations::usage), "List a principal's budgets. `tool` and `arguments` in the query narrow it to one call";
    GET "audit" => 200, direct!(audit::page), "Page through the audit, newest first. The query takes `since`, `until`, `principal`, `tool`, `event`, `result`, `limit`, and `before` or `after`";
    GET "audit/rows/{id}" => 200, direct!(audit::row), "Show the row `<chain>:<seq>`, and why it was decided so";
    GET "audit/verify" => 200, direct!(audit::verify), "Check the hash chains";
    GET "audit/export" => 200, Handler::Download(|visit, route, input| Box::pin(audit::export(visit, route, input))), "Download rows. The query takes the same filters, and `format`";
    GET "openapi.json" => 200, desk(|_, _| Ok(super::document())), "This document";
}

/// The areas that the policies let this caller read and change, by which the console chooses what to offer.
pub fn rights(visit: &Visit) -> Value {
    let areas = |is_read| {
        let routes = ROUTES.iter().filter(|route| route.is_read() == is_read);
        let by_area = std::collections::BTreeMap::from_iter(routes.map(|route| (route.area(), route)));
        Vec::from_iter(by_area.into_iter().filter(|(_, route)| visit.may(route)).map(|(area, _)| area))
    };
    serde_json::json!({"inspect": areas(true), "administer": areas(false), "approve": visit.could_approve_any()})
}

const fn desk(handle: fn(&mut Desk<'_>, &Input) -> Handled) -> Handler {
    Handler::Desk(handle)
}

impl Route {
    pub fn find(method: &str, path: &str) -> Option<&'static Route> {
        ROUTES
            .iter()
            .find(|route| route.method == method && route.path.strip_prefix("/v1/admin/") == Some(path))
    }

    /// A question is posted only because its arguments would not fit in a URL.
    pub fn is_read(&self) -> bool {
        self.method == "GET" || self.path.ends_with("/explain")
    }

    /// What policies see as `context.args.area`: the path's first part, or `bindings`.
    pub fn area(&self) -> &'static str {
        if self.path.contains("/bindings") {
            "bindings"
        } else {
            self.path.split('/').nth(3).unwrap_or_default()
        }
    }
}
