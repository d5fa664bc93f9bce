//! Maps a token's claims to a principal, exactly as its issuer's settings say.
//!
//! A claim of the wrong shape refuses the token. Reading it as empty could switch off a `forbid`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

use super::{Issuer, Principal, Rejection};
use crate::config::{ClaimPath, Config, PrincipalType, Roster};
use crate::json::Json;

const MAX_ID_BYTES: usize = 512;

/// What the claims say, in the roster's names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claimed {
    id: SmolStr,
    groups: Vec<SmolStr>,
    scopes: BTreeSet<SmolStr>,
    acts_for: Option<SmolStr>,
    missing: Vec<String>,
}

impl Claimed {
    /// An ID token names no scopes, so those that were `granted` come beside it.
    pub fn read(
        issuer: &Issuer,
        claims: &Json,
        granted: Option<&str>,
        config: &Config,
    ) -> Result<Claimed, Rejection> {
        let settings = &issuer.settings;
        let prefix = settings.prefix_for(&issuer.name);
        // A short prefix, such as the empty one, must not reach into the ids of another issuer.
        let is_foreign = |id: &str| {
            let mut prefixes = config.settings.issuers.iter().map(|(name, other)| other.prefix_for(name));
            prefixes.any(|other| other.len() > prefix.len() && id.starts_with(other.as_str()))
        };
        let mut missing = Vec::new();
        let mut read = |path: &ClaimPath| {
            let value = find(claims, path)?;
            missing.extend(value.is_none().then(|| name_of(path)));
            Ok::<_, Rejection>(value)
        };
        let id_in = |value: &Json, path| {
            let name = value.as_str().filter(|name| {
                !name.is_empty() && name.len() <= MAX_ID_BYTES && !name.contains(char::is_control)
            });
            let id = name.map(|name| format_smolstr!("{prefix}{name}")).ok_or_else(|| malformed(path))?;
            (!is_foreign(&id)).then_some(id).ok_or(Rejection::Invalid("the id belongs to another issuer"))
        };

        let path = &settings.principal_claim;
        let id = id_in(read(path)?.ok_or_else(|| malformed(path))?, path)?;
        let path = &settings.scopes_claim;
        let scopes = match granted {
            Some(scopes) => vec![scopes.into()],
            None => strings(read(path)?).ok_or_else(|| malformed(path))?,
        };
        let scopes: BTreeSet<SmolStr> =
            scopes.iter().flat_map(|scopes| scopes.split_whitespace()).map(SmolStr::new).collect();
        if !settings.required_scopes.iter().all(|scope| scopes.contains(scope)) {
            return Err(Rejection::Scope(settings.required_scopes.join(" ")));
        }
        let mut groups = Vec::new();
        if let Some(path) = &settings.groups_claim {
            let theirs = strings(read(path)?).ok_or_else(|| malformed(path))?;
            groups.extend(theirs.iter().filter_map(|group| settings.groups.get(group.as_str()).cloned()));
        }
        let acts_for = match &settings.acts_for_claim {
            Some(path) => read(path)?.map(|user| id_in(user, path)).transpose()?,
            None => None,
        };
        Ok(Claimed { id, groups, scopes, acts_for, missing })
    }

    pub fn principal(
        self,
        issuer: &SmolStr,
        kind: PrincipalType,
        roster: &Roster,
    ) -> Result<Principal, Rejection> {
        let Claimed { id, groups, scopes, acts_for, missing } = self;
        let acts_for =
            acts_for.map(|user| member(roster, PrincipalType::User, &user, Vec::new())).transpose()?;
        Ok(Principal {
            missing_claims: missing,
            ..member(roster, kind, &id, groups)?.with_token(issuer.clone(), scopes, acts_for)
        })
    }
}

/// Nothing, one string, or a list of strings.
pub fn strings(value: Option<&Json>) -> Option<Vec<SmolStr>> {
    let items = value.map_or(&[][..], |value| value.as_array().unwrap_or(std::slice::from_ref(value)));
    items.iter().map(|item| item.as_str().map(SmolStr::new)).collect()
}

/// With the grants of the roster's entry for the id, if it has one.
fn member(
    roster: &Roster,
    kind: PrincipalType,
    id: &SmolStr,
    groups: Vec<SmolStr>,
) -> Result<Principal, Rejection> {
    let (listed_kind, mut holder) =
        roster.holder(id).map_or_else(|| (kind, Default::default()), |(kind, holder)| (kind, holder.clone()));
    if holder.disabled || (listed_kind == PrincipalType::User) != (kind == PrincipalType::User) {
        return Err(Rejection::Invalid("the roster has this principal as disabled, or as another type"));
    }
    holder.groups.extend(groups);
    Ok(Principal::new(listed_kind, id, &holder, roster))
}

fn find<'a>(claims: &'a Json, path: &ClaimPath) -> Result<Option<&'a Json>, Rejection> {
    // Entra ID moves a claim that is too long elsewhere, and leaves this pointer.
    if path
        .0
        .first()
        .is_some_and(|name| claims.get("_claim_names").and_then(|moved| moved.get(name)).is_some())
    {
        return Err(malformed(path));
    }
    path.0.iter().try_fold(Some(claims), |value, name| match value {
        Some(Json::Object(members)) => Ok(members.get(name)),
        Some(_) => Err(malformed(path)),
        None => Ok(None),
    })
}

fn malformed(path: &ClaimPath) -> Rejection {
    Rejection::Claim(name_of(path))
}

fn name_of(path: &ClaimPath) -> String {
    path.0.join(" > ")
}
