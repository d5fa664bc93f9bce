//! Prompts and resources: which server each belongs to, and which a caller is shown.
//!
//! Completing and subscribing are judged as getting the prompt or reading the resource, so one rule covers all.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::Visit;
use super::continuation::Resumption;
use super::resolve::{Attempt, Outbound, ToServer};
use crate::catalog::Included;
use crate::json::{Json, Object};
use crate::mcp::Answer;
use crate::object;
use crate::policy::{Action, ServerAction};
use crate::upstream::{Content, Outbox};

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Prompts,
    Resources,
    Templates,
}

/// A prompt or a resource, on the server that has it.
struct Found<'a> {
    server: &'a SmolStr,
    action: ServerAction,
    /// As the server knows it.
    name: SmolStr,
    /// As the caller asked for it.
    asked: SmolStr,
    /// The server's own text for it. A URI that the caller made up is an argument, which the audit must not hold.
    listed_as: Option<SmolStr>,
}

pub fn get_prompt(visit: &Visit, mut params: Object) -> Attempt<'_> {
    attempt(visit, "prompts/get", find_prompt(visit, params.get("name")), |found| {
        let mut sent = Object::default().with("name", found.name.clone());
        if let Some(arguments) = params.remove("arguments") {
            sent.insert("arguments", arguments);
        }
        (sent, Resumption::of(visit, params))
    })
}

pub fn read_resource(visit: &Visit, params: Object) -> Attempt<'_> {
    attempt(visit, "resources/read", find_resource(visit, params.get("uri")), |found| {
        (Object::default().with("uri", found.name.clone()), Resumption::of(visit, params))
    })
}

pub fn complete(visit: &Visit, mut params: Object) -> Attempt<'_> {
    let reference = params.remove("ref").unwrap_or_default();
    let (kind, key, found) = match reference.get("type").and_then(Json::as_str) {
        Some(kind @ "ref/prompt") => (kind, "name", find_prompt(visit, reference.get("name"))),
        Some(kind @ "ref/resource") => (kind, "uri", find_resource(visit, reference.get("uri"))),
        _ => return Attempt::malformed(visit, "Missing or invalid 'ref'"),
    };
    attempt(visit, "completion/complete", found, |found| {
        let mut sent =
            Object::default().with("ref", Object::default().with("type", kind).with(key, found.name.clone()));
        for key in ["argument", "context"] {
            if let Some(value) = params.remove(key) {
                sent.insert(key, value);
            }
        }
        (sent, Resumption::default())
    })
}

pub fn subscribe<'a>(visit: &'a Visit, params: &Object, outbox: Outbox) -> Attempt<'a> {
    let found = find_resource(visit, params.get("uri"));
    let mut attempt = attempt(visit, "resources/subscribe", found, |found| {
        (Object::default().with("uri", found.name.clone()), Resumption::default())
    });
    if let Ok(Outbound::Server(ToServer { server, name: Some(uri), .. })) = attempt.outbound {
        attempt.outbound = Ok(Outbound::Subscription { server, uri, outbox });
    }
    attempt
}

fn attempt<'a>(
    visit: &'a Visit,
    method: &'static str,
    found: Result<Found<'a>, Box<Attempt<'a>>>,
    message: impl FnOnce(&Found<'_>) -> (Object, Resumption),
) -> Attempt<'a> {
    let mut attempt = found.map_or_else(
        |unknown| *unknown,
        |found| {
            let (params, resumption) = message(&found);
            let message = Json::from(params);
            let params = message.to_members();
            let size = params.len() + "{}".len();
            let name = Some(&found.name).filter(|_| method != "completion/complete");
            let outbound =
                resumption.apply(visit, Outbound::Server(ToServer::new(found.server, method, params, name)));
            let noun = if found.action == ServerAction::GetPrompt { "Prompt" } else { "Resource" };
            let mut attempt = Attempt::new(
                visit,
                Action::Server(found.action, found.server),
                (noun, found.asked),
                outbound,
            );
            attempt.details.action = Some(found.action.name().into());
            attempt.details.resource_id = Some(found.server.clone());
            attempt.details.item = found.listed_as;
            attempt.details.arguments_bytes = Some(size);
            Attempt { arguments: found.action.arguments(&found.name), message: Some(message), ..attempt }
        },
    );
    attempt.details.method = Some(method.into());
    attempt
}

/// As with tools, the server with the longest prefix keeps a name that several claim.
fn find_prompt<'a>(visit: &'a Visit, asked: Option<&Json>) -> Result<Found<'a>, Box<Attempt<'a>>> {
    let asked =
        asked.and_then(Json::as_str).ok_or_else(|| Attempt::malformed(visit, "Missing or invalid 'name'"))?;
    let claims = visit.contents().filter_map(|(included, content)| {
        let name = asked.strip_prefix(included.prefix.as_str())?;
        (content.prompts.contains(name) && included.admits(&[name, asked])).then_some((included, name))
    });
    let (included, name) =
        claims.min_by_key(|(_, name)| name.len()).ok_or_else(|| Attempt::unknown(visit, "Prompt", asked))?;
    let (server, action) = (&included.key, ServerAction::GetPrompt);
    Ok(Found { server, action, name: name.into(), asked: asked.into(), listed_as: Some(name.into()) })
}

/// URIs also appear inside results, so they cannot be given a prefix. One belongs to the server that
/// lists it or has a template for it. A URI that is new, as one from a tool's result may be, belongs
/// to the caller's only server with resources of its scheme, or with any at all.
fn find_resource<'a>(visit: &'a Visit, asked: Option<&Json>) -> Result<Found<'a>, Box<Attempt<'a>>> {
    let uri =
        asked.and_then(Json::as_str).ok_or_else(|| Attempt::malformed(visit, "Missing or invalid 'uri'"))?;

    let candidates =
        visit.contents().filter(|(_, content)| content.has_resources).filter_map(|(included, content)| {
            let exact = (content.resources.contains(uri) || content.templates.contains(uri))
                .then(|| SmolStr::new(uri));
            let listed_as = exact.clone().or_else(|| content.template_of(uri).cloned());
            let has_scheme = content
                .resources
                .all
                .iter()
                .chain(&content.templates.all)
                .any(|(listed, _)| scheme_of(listed) == scheme_of(uri));
            // Whether the caller may read this URI has no say, or a denial would send the URI to another server.
            let is_usable = visit.could(ServerAction::ReadResource, &included.key, None);
            let rank = (is_usable && listed_as.is_some(), listed_as.is_some(), exact.is_some(), has_scheme);
            let is_offered = included.admits(&[uri, listed_as.as_deref().unwrap_or(uri)]);
            (is_offered && (is_usable || listed_as.is_some())).then_some((rank, included, listed_as))
        });
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by_key(|(rank, ..)| std::cmp::Reverse(*rank));
    let mut candidates = candidates.into_iter();
    let best = candidates
        .next()
        .filter(|(rank, _, listed_as)| listed_as.is_some() || candidates.all(|(other, ..)| other != *rank));
    let (_, included, listed_as) = best.ok_or_else(|| Attempt::unknown(visit, "Resource", uri))?;
    if listed_as.as_deref() != Some(uri) && !is_in_normal_form(uri) {
        let fault = "Write 'uri' in normal form: no control characters, no '.' or '..' segments, and a lower-case scheme";
        return Err(Attempt::malformed(visit, fault).into());
    }
    Ok(Found {
        server: &included.key,
        action: ServerAction::ReadResource,
        name: uri.into(),
        asked: uri.into(),
        listed_as,
    })
}

fn scheme_of(uri: &str) -> &str {
    uri.split_once(':').map_or(uri, |(scheme, _)| scheme)
}

/// A server that parses a URI as a URL would otherwise read another resource than the policies saw.
fn is_in_normal_form(uri: &str) -> bool {
    let decoded = |text| percent_encoding::percent_decode_str(text).collect::<Vec<u8>>();
    let parsed = url::Url::parse(uri);
    let is_unchanged = parsed.iter().all(|url| {
        let text = url.as_str();
        let without_root = text.strip_suffix('/').filter(|_| url.path() == "/");
        [Some(text), without_root].into_iter().flatten().any(|text| decoded(text) == decoded(uri))
    });
    is_unchanged && !uri.contains(char::is_control)
}

impl Visit {
    /// The result of `prompts/list`, `resources/list` or `resources/templates/list`, in one page.
    pub fn list(&self, list: List) -> Answer {
        let mut contents: Vec<_> = self.contents().collect();
        contents.sort_by_key(|(included, _)| {
            std::cmp::Reverse((list == List::Prompts).then(|| included.prefix.len()))
        });
        let (mut shown, mut names) = (Vec::new(), HashSet::new());
        for (included, content) in contents {
            let (action, listed) = match list {
                List::Prompts => (ServerAction::GetPrompt, &content.prompts),
                List::Resources => (ServerAction::ReadResource, &content.resources),
                List::Templates => (ServerAction::ReadResource, &content.templates),
            };
            for (name, definition) in &listed.all {
                let public = if list == List::Prompts {
                    format_smolstr!("{}{name}", included.prefix)
                } else {
                    name.clone()
                };
                let known = Some(name.as_str()).filter(|_| list != List::Templates);
                if included.admits(&[name, &public])
                    && self.could(action, &included.key, known)
                    && names.insert(public.clone())
                {
                    shown.push(Json::from(if list == List::Prompts {
                        definition.clone().with("name", public)
                    } else {
                        definition.clone()
                    }));
                }
            }
        }
        Answer::result(&match list {
            List::Prompts => object! {"prompts": shown},
            List::Resources => object! {"resources": shown},
            List::Templates => object! {"resourceTemplates": shown},
        })
    }

    /// Whether some attempt at this action on the server could be allowed.
    pub(super) fn could(&self, action: ServerAction, server: &str, name: Option<&str>) -> bool {
        let slice = self.snapshot.policies.slice(self.caller.principal(), Action::Server(action, server));
        slice.is_some_and(|slice| {
            slice.could_allow(self.given(), name.map(|name| action.arguments(name)).as_ref())
        })
    }

    fn contents(&self) -> impl Iterator<Item = (&Included, Arc<Content>)> {
        let servers = &self.snapshot.upstreams.servers;
        self.endpoint
            .servers
            .iter()
            .filter_map(|included| Some((included, servers.get(&included.key)?.content())))
    }
}
