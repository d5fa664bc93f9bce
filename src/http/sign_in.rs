//! The routes by which a person gets, keeps and gives up the console's cookie.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use http::header::{CACHE_CONTROL, SET_COOKIE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::Arrival;
use super::body::read_body;
use super::cookies::{Jar, is_from_own_page, is_secure};
use super::refused::Refused;
use super::response::{plain_json, with_header};
use crate::admin;
use crate::config::HttpSettings;
use crate::gateway::{Gateway, Visit};
use crate::identity::{Caller, Errand, Proof, Rejection, Sealed};

const ROOT: &str = "/v1/auth/console";
const MAX_BODY_BYTES: usize = 8 << 10;
const MAX_PAGE_BYTES: usize = 1_000;

/// Browsers drop a larger cookie without a word.
const MAX_COOKIE_BYTES: usize = 4_000;

type Shared = State<Arc<Gateway>>;
type Handled = Result<Response, Box<Refused>>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Offered {
    Key(String),
    Link(String),
}

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route(ROOT, get(show).post(sign_in).delete(sign_out))
        .route(&format!("{ROOT}/renewal"), post(renew))
        .route(&format!("{ROOT}/oidc/{{issuer}}"), get(leave_for_issuer))
        .route(&format!("{ROOT}/oidc/{{issuer}}/callback"), get(return_from_issuer))
}

/// The cookie of a caller who has one, with its idle time begun anew.
pub fn renewed_cookie(visit: &Visit) -> Option<HeaderValue> {
    let (sign_in, settings) = (visit.caller.sign_in()?.used_now(), &visit.snapshot.config.settings);
    let lifetime = sign_in.time_left(&settings.console).ok()?;
    Jar::Session.write(sign_in.seal(&visit.gateway.keyring), lifetime, settings)
}

/// Who is signed in and what they may do, or else how to sign in. It does not count as use.
async fn show(State(gateway): Shared, head: Parts) -> Handled {
    let arrival = arrive(&gateway, &head)?;
    let user = match arrival.identify_cookie().await {
        Ok(caller) => describe(&Visit::of(&gateway, caller)),
        Err(down @ Rejection::StoreDown) => return Err(arrival.refuse(&down)),
        Err(_) => Value::Null,
    };
    let issuers = arrival.snapshot.config.settings.issuers.iter().filter_map(|(name, issuer)| {
        Some(json!({"name": name, "label": issuer.sign_in.as_ref()?.label.as_deref().unwrap_or(name)}))
    });
    Ok(plain_json(StatusCode::OK, &json!({"user": user, "issuers": Value::from_iter(issuers)})))
}

async fn sign_in(State(gateway): Shared, request: Request) -> Handled {
    let (head, body) = request.into_parts();
    let arrival = arrive(&gateway, &head)?;
    let limits =
        HttpSettings { max_body_bytes: MAX_BODY_BYTES, ..arrival.snapshot.config.settings.http.clone() };
    let signed_in = match serde_json::from_slice(&read_body(body, &limits).await?) {
        Ok(Offered::Key(key)) => gateway.sign_in(Proof::key(key.trim()), "key", arrival.source).await,
        Ok(Offered::Link(link)) => gateway.sign_in_by_link(&link, arrival.source).await,
        Err(_) => return Err(Refused::new(StatusCode::BAD_REQUEST, r#"Send {"key": "…"}"#)),
    };
    let caller = signed_in.map_err(|rejection| arrival.refuse_sign_in(&rejection))?;
    Ok(with_cookie(&gateway, caller))
}

async fn renew(State(gateway): Shared, head: Parts) -> Handled {
    let arrival = arrive(&gateway, &head)?;
    let caller = arrival.identify_cookie().await.map_err(|rejection| arrival.refuse_sign_in(&rejection))?;
    Ok(with_cookie(&gateway, caller))
}

async fn sign_out(State(gateway): Shared, head: Parts) -> Handled {
    let arrival = arrive(&gateway, &head)?;
    match arrival.identify_cookie().await {
        Ok(caller) => gateway.sign_out(&caller).await,
        Err(down @ Rejection::StoreDown) => Err(down),
        Err(_) => Ok(()),
    }
    .map_err(|rejection| arrival.refuse(&rejection))?;
    let removal = Jar::Session.write(String::new(), Duration::ZERO, &arrival.snapshot.config.settings);
    Ok(setting(removal, StatusCode::NO_CONTENT.into_response()))
}

async fn leave_for_issuer(State(gateway): Shared, Path(name): Path<String>, head: Parts) -> Handled {
    #[derive(Default, Deserialize)]
    struct Query {
        page: String,
    }
    let arrival = Arrival::new(&gateway, &head)?;
    let (snapshot, settings) = (&arrival.snapshot, &arrival.snapshot.config.settings);
    let issuer = snapshot.upstreams.issuers.get(&*name).filter(|issuer| issuer.settings.sign_in.is_some());
    let issuer =
        issuer.ok_or_else(|| Refused::new(StatusCode::NOT_FOUND, "No such issuer signs people in"))?;
    let Query { page } = serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
    let mut base = arrival.reached_url();
    if is_secure(settings) {
        base = base.replacen("http:", "https:", 1);
    }
    // Each issuer has a way back of its own, so that none can answer for another.
    let callback = format!("{base}{}/callback", head.uri.path());
    Ok(match issuer.begin_sign_in(callback, console_page(&page)).await {
        Ok((url, errand)) => {
            let cookie = Jar::Errand.write(errand.seal(&gateway.keyring), Errand::LIFETIME, settings);
            setting(cookie, Redirect::to(url.as_str()).into_response())
        }
        Err(rejection) => failure(&arrival, &rejection),
    })
}

async fn return_from_issuer(State(gateway): Shared, Path(name): Path<String>, head: Parts) -> Handled {
    let arrival = Arrival::new(&gateway, &head)?;
    let (snapshot, settings) = (&arrival.snapshot, &arrival.snapshot.config.settings);
    let signed_in = async {
        let errand =
            Jar::Errand.read(&head.headers, settings).and_then(|text| Errand::open(&gateway.keyring, text));
        let errand =
            errand.ok_or(Rejection::Stale("this browser has not begun a sign-in, or has taken too long"))?;
        let issuer =
            snapshot.upstreams.issuers.get(&*name).ok_or(Rejection::Invalid("the issuer is not known"))?;
        let callback = serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default();
        let secret = gateway.client_secret(snapshot, &name)?;
        let proof = issuer.finish_sign_in(&errand, callback, secret.as_deref(), &snapshot.config).await?;
        let caller = gateway.sign_in(proof, "OIDC", arrival.source).await?;
        let cookie =
            renewed_cookie(&Visit::of(&gateway, caller)).filter(|cookie| cookie.len() <= MAX_COOKIE_BYTES);
        let cookie =
            cookie.ok_or(Rejection::Invalid("the person's groups and scopes do not fit in a cookie"))?;
        Ok(setting(Some(cookie), Redirect::to(&errand.page).into_response()))
    };
    let response = signed_in.await.unwrap_or_else(|rejection| failure(&arrival, &rejection));
    Ok(setting(Jar::Errand.write(String::new(), Duration::ZERO, settings), response))
}

/// The page as a browser would read its address, or the first page if that is not one of the console's.
fn console_page(wanted: &str) -> String {
    let url = url::Url::parse(&format!("http://localhost{wanted}")).ok();
    let page = url.as_ref().map(|url| &url[url::Position::BeforePath..]);
    let is_ours =
        |page: &&str| *page == wanted && page.starts_with("/console/") && page.len() <= MAX_PAGE_BYTES;
    page.filter(is_ours).unwrap_or("/console/").to_owned()
}

fn arrive<'a>(gateway: &'a Gateway, head: &'a Parts) -> Result<Arrival<'a>, Box<Refused>> {
    let arrival = Arrival::new(gateway, head)?;
    match is_from_own_page(&head.headers, &arrival.snapshot.config.settings) {
        true => Ok(arrival),
        false => Err(Refused::new(StatusCode::FORBIDDEN, "Only the console's own pages may ask this")),
    }
}

/// The page has its own words for each case, so a link cannot make it say anything else. The cause is audited.
fn failure(arrival: &Arrival<'_>, rejection: &Rejection) -> Response {
    arrival.refuse(rejection);
    let case = match rejection {
        Rejection::IssuerDown | Rejection::StoreDown | Rejection::TooManySignIns => "unavailable",
        Rejection::Expired | Rejection::Stale(_) => "unfinished",
        _ => "refused",
    };
    Redirect::to(&format!("/console/#failed={case}")).into_response()
}

fn with_cookie(gateway: &Arc<Gateway>, caller: Caller) -> Response {
    let visit = Visit::of(gateway, caller);
    setting(renewed_cookie(&visit), plain_json(StatusCode::OK, &json!({"user": describe(&visit)})))
}

fn describe(visit: &Visit) -> Value {
    let principal = visit.caller.principal();
    json!({
        "id": principal.id(), "groups": principal.groups, "issuer": principal.issuer, "rights": admin::rights(visit),
        "idle_timeout_ms": visit.snapshot.config.settings.console.idle_timeout.as_millis(),
    })
}

fn setting(cookie: Option<HeaderValue>, mut response: Response) -> Response {
    if let Some(cookie) = cookie {
        response.headers_mut().append(SET_COOKIE, cookie);
    }
    with_header(response, CACHE_CONTROL, HeaderValue::from_static("no-store"))
}
