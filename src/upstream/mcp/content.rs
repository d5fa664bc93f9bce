//! Finds out what a server offers, and hears when that changes.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::SmolStr;
use tokio::sync::watch;

use super::{Call, Common, Health, McpServer};
use crate::digest::sha256;
use crate::json::{Json, Object};
use crate::mcp::{Answer, InputKind, Inputs, LISTS, code};
use crate::object;
use crate::upstream::Failure;

const MAX_LISTED: usize = 20_000;

/// A server's prompts and resources. Policies do not depend on them, so they are not stored or pinned.
#[derive(Default, PartialEq)]
pub struct Content {
    pub prompts: Listed,
    pub resources: Listed,
    pub templates: Listed,
    pub has_resources: bool,
}

/// Definitions by name or URI, in the server's order.
#[derive(Clone, Default, PartialEq)]
pub struct Listed {
    pub all: Vec<(SmolStr, Object)>,
    names: HashSet<SmolStr>,
}

/// How often the server has announced a change to each of `LISTS`.
pub type Changes = [u64; 3];

impl Listed {
    pub fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    fn new(definitions: Vec<Json>, key: &str) -> Listed {
        let named = definitions
            .into_iter()
            .filter_map(|one| Some((SmolStr::new(one.get(key)?.as_str()?), one.into_object()?)));
        let all: Vec<_> = named.collect();
        Listed { names: all.iter().map(|(name, _)| name.clone()).collect(), all }
    }
}

impl Content {
    /// The first template that `uri` fits. A variable stands for any text.
    pub fn template_of(&self, uri: &str) -> Option<&SmolStr> {
        self.templates.all.iter().map(|(template, _)| template).find(|template| fits(template, uri))
    }
}

impl Common {
    /// Some servers list a tool only to a client that could give the input which it needs. A local
    /// program is not offered roots, which it might take in place of the folders in its arguments.
    pub(super) fn own_inputs(&self) -> Inputs {
        Inputs::ALL.only(|kind| kind != InputKind::Roots || self.entry.command.is_none())
    }

    /// What a server says on one principal's link makes the gateway look again, but is not passed on to others.
    pub(super) fn announce(&self, list: &str, is_public: bool) {
        let mut announced = self.announced.lock();
        announced
            .iter_mut()
            .zip(LISTS)
            .for_each(|(count, name)| *count += u64::from(is_public && name == list));
        self.changed.notify_one();
    }
}

impl McpServer {
    pub fn content(&self) -> Arc<Content> {
        self.content.load_full()
    }

    /// Wakes when its prompts or resources differ, and once the gateway has caught up with an announcement.
    pub fn changes(&self) -> watch::Receiver<Changes> {
        self.content_changes.subscribe()
    }

    /// Returns every page of the server's tools, or a failure: never a part of them.
    pub async fn discover(&self) -> Result<Json, Failure> {
        let tools = self.list("tools/list", "tools").await;
        if tools.is_ok()
            && let Err(failure) = self.refresh_content().await
        {
            tracing::warn!(
                "the prompts and resources of `{}` could not be listed: {failure}",
                self.common.key
            );
        }
        *self.health.lock() =
            tools.as_ref().map_or_else(|failure| Health::Down(failure.clone()), |_| Health::Up);
        let listed = object! {"tools": tools?};
        *self.last_reported.lock() = Some(sha256(&listed.to_vec()));
        Ok(listed)
    }

    /// Whether `known` is the list that the server gave last.
    pub fn has_reported(&self, known: Option<&[u8]>) -> bool {
        known.is_some_and(|known| *self.last_reported.lock() == Some(sha256(known)))
    }

    /// Returns what passes on the announcements so far, for when the lists that they are about have been read.
    pub fn take_announcements(&self) -> impl FnOnce() {
        let announced = *self.common.announced.lock();
        move || {
            _ = self
                .content_changes
                .send_if_modified(|passed_on| std::mem::replace(passed_on, announced) != announced)
        }
    }

    /// Returns when the server says that something has changed, or its link ends.
    pub async fn until_changed(&self) {
        self.common.changed.notified().await;
    }

    /// Keeps a modern server's stream of changes open. An older server's link carries them by itself.
    pub async fn listen(&self) {
        let mut call = Call::own("subscriptions/listen", "");
        let Ok(link) = self.link_for(&call).await else { return };
        let announces =
            |list: &&str| link.offers(list).and_then(|offer| offer.get("listChanged")) == Some(&true.into());
        let wanted = LISTS
            .into_iter()
            .filter(announces)
            .fold(Object::default(), |all, list| all.with(format!("{list}ListChanged"), true));
        if !link.is_modern() || wanted.is_empty() {
            return link.closed().await;
        }
        call.params = object! {"notifications": wanted}.to_members().into();
        if link.request(&call, None).await.is_err() {
            // Changes may have been missed.
            self.common.changed.notify_one();
        }
    }

    async fn refresh_content(&self) -> Result<(), Failure> {
        let link = self.link_for(&Call::own("", "")).await?;
        let old = self.content();
        let read = async |capability, method, (key, name), old: &Listed| match link.offers(capability) {
            None => Listed::default(),
            Some(_) => {
                self.list(method, key).await.map(|all| Listed::new(all, name)).unwrap_or_else(|failure| {
                    tracing::warn!("`{}` keeps what it last gave for `{method}`: {failure}", self.common.key);
                    old.clone()
                })
            }
        };
        let content = Content {
            prompts: read("prompts", "prompts/list", ("prompts", "name"), &old.prompts).await,
            resources: read("resources", "resources/list", ("resources", "uri"), &old.resources).await,
            templates: read(
                "resources",
                "resources/templates/list",
                ("resourceTemplates", "uriTemplate"),
                &old.templates,
            )
            .await,
            has_resources: link.offers("resources").is_some(),
        };
        if **self.content.load() != content {
            self.content.store(Arc::new(content));
            self.content_changes.send_modify(|_| {});
        }
        Ok(())
    }

    async fn list(&self, method: &'static str, key: &str) -> Result<Vec<Json>, Failure> {
        let mut all = Vec::new();
        let mut cursors = HashSet::new();
        let mut bytes = 0;
        let mut call = Call::own(method, "");
        call.peer.inputs = self.common.own_inputs();
        loop {
            let page = match self.ask(&call).await? {
                Answer::Result(page) => page,
                error if cursors.is_empty() && error.error_code() == Some(code::METHOD_NOT_FOUND) => {
                    return Ok(all);
                }
                Answer::Error(_) => {
                    return Err(Failure::Malformed("it answered a request for a list with an error"));
                }
            };
            bytes += page.len();
            let page = Json::parse(&page)
                .map_err(|_| Failure::Malformed("a list has a repeated key, or nests too deep"))?;
            all.extend_from_slice(
                page.get(key).and_then(Json::as_array).ok_or(Failure::Malformed("a list is missing"))?,
            );
            if all.len().max(cursors.len()) > MAX_LISTED || bytes / 4 > self.limits().max_reply_bytes {
                return Err(Failure::Malformed("a list is too long"));
            }
            let Some(cursor) = page.get("nextCursor").and_then(Json::as_str) else { return Ok(all) };
            if !cursors.insert(cursor.to_owned()) {
                return Err(Failure::Malformed("a list does not end"));
            }
            call.params = object! {"cursor": cursor}.to_members().into();
        }
    }
}

fn fits(template: &str, uri: &str) -> bool {
    let mut fixed = template.split('{').map(|part| part.split_once('}').map_or(part, |(_, after)| after));
    let (Some(start), Some(end)) = (fixed.next(), fixed.next_back()) else { return template == uri };
    let middle = uri.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    middle.and_then(|middle| fixed.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
