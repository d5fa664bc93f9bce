//! The table of routes, from which both the router and the OpenAPI document are made.

use serde_json::{Value, json};
use utoipa::PartialSchema;

use super::agents::{self, Capabilities, NewAgent};
use super::collections::{Automations, Endpoints, Groups, Roles, Users, delete, list, put};
use super::operations::{self, NewKey};
use super::resources::{self, NewBinding};
use super::{Desk, Handled, Input};
use crate::config::{Grants, Permission, Privileges, Resource};

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    /// On success.
    pub status: u16,
    pub handle: fn(&mut Desk<'_>, &Input) -> Handled,
    pub(super) body: Option<fn() -> Value>,
    pub(super) summary: &'static str,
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
    (@schema $body:ty) => { Some(|| json!(<$body>::schema())) };
}

routes! {
    GET "agents" => 200, agents::list, "List the agents";
    POST "agents" NewAgent => 201, agents::create, "Create an agent. The reply holds its private key, once";
    GET "agents/{id}" => 200, agents::show, "Show an agent";
    DELETE "agents/{id}" => 204, agents::deactivate, "Deactivate an agent";
    POST "agents/{id}/reactivate" => 200, agents::reactivate, "Restore a deactivated agent";
    PATCH "agents/{id}/capabilities" Capabilities => 200, agents::set_capabilities, "Replace an agent's capabilities";
    PUT "agents/{id}/grants" Grants => 200, agents::set_grants, "Replace all of an agent's own grants";
    GET "mcp-resources" => 200, resources::list, "List the upstream MCP servers";
    POST "mcp-resources" Resource => 201, resources::create, "Add a server at an address that gatewright.toml allows";
    DELETE "mcp-resources/{id}" => 204, resources::delete, "Remove a server and its bindings";
    GET "mcp-resources/bindings" => 200, resources::bindings, "List the bindings that the API has made";
    POST "mcp-resources/bindings" NewBinding => 201, resources::bind, "Bind a principal to a server";
    DELETE "mcp-resources/bindings/{id}" => 204, resources::revoke, "Revoke a binding";
    GET "users" => 200, list::<Users>, "List the users";
    PUT "users/{id}" Grants => 200, put::<Users>, "Create or replace a user";
    DELETE "users/{id}" => 204, delete::<Users>, "Remove a user, with their keys and bindings";
    GET "groups" => 200, list::<Groups>, "List the groups";
    PUT "groups/{id}" Grants => 200, put::<Groups>, "Create or replace a group";
    DELETE "groups/{id}" => 204, delete::<Groups>, "Remove a group that has no members";
    GET "roles" => 200, list::<Roles>, "List the security roles";
    PUT "roles/{id}" Privileges => 200, put::<Roles>, "Create or replace a security role";
    DELETE "roles/{id}" => 204, delete::<Roles>, "Remove a security role that nobody holds";
    GET "permissions" => 200, list::<Automations>, "List the automations' permission records";
    PUT "permissions/{id}" Permission => 200, put::<Automations>, "Create or replace an automation's permission record";
    DELETE "permissions/{id}" => 204, delete::<Automations>, "Remove a permission record";
    GET "endpoints" => 200, list::<Endpoints>, "List the endpoints";
    PUT "endpoints/{id}" Value => 200, put::<Endpoints>, "Create or replace an endpoint, given as in mcps/<key>.json";
    DELETE "endpoints/{id}" => 204, delete::<Endpoints>, "Remove an endpoint";
    GET "keys" => 200, operations::keys, "List the digests of the API keys";
    POST "keys" NewKey => 201, operations::new_key, "Make an API key. The reply holds it, once";
    DELETE "keys/{id}" => 204, operations::revoke_key, "Revoke the key with this digest";
    GET "sessions" => 200, operations::sessions, "List the open sessions";
    DELETE "sessions/{id}" => 204, operations::end_session, "End a session";
    GET "upstreams" => 200, operations::upstreams, "Show each server's health and held tools";
    GET "openapi.json" => 200, |_, _| Ok(super::document()), "This document";
}

impl Route {
    pub fn is_read(&self) -> bool {
        self.method == "GET"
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
