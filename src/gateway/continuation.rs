//! Lets a modern client take up a call again that stopped to ask it for input.
//!
//! The client holds a `requestState` that is good only for the same principal and the same request.
//! A lone gateway keeps the key in memory, so a restart makes the client begin the call anew. Replicas share
//! the key, and carry a receipt inside the state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Visit;
use super::resolve::{Outbound, ToServer};
use crate::digest::{random_hex, sha256_of_parts};
use crate::json::{Json, Object};
use crate::meter::Receipt;
use crate::policy::{Cause, reason};
use crate::seal::Seal;
use crate::upstream::{Ask, Running};

/// A held call keeps a place at its server, so one principal must not be able to hold them all.
const HELD_PER_PRINCIPAL: usize = 32;

/// A continuation whose receipt has been pushed out is charged again.
const RECEIPTS_PER_PRINCIPAL: usize = 1_024;

#[derive(Default)]
pub struct Continuations {
    seal: Seal,
    /// How the handles of the calls that this process holds begin.
    prefix: SmolStr,
    held: Mutex<HashMap<SmolStr, Vec<Held>>>,
    paid: Mutex<HashMap<SmolStr, Vec<Paid>>>,
}

/// An older server's call, kept open while its question is with a modern client.
struct Held {
    handle: SmolStr,
    expires: Instant,
    running: Running,
    ask: Ask,
    /// Among replicas: what it takes to go on when the client comes back to another.
    origin: Option<Box<(Visit, ToServer)>>,
}

struct Paid {
    handle: SmolStr,
    expires: Instant,
    receipt: Arc<Receipt>,
}

/// What a request says about an earlier round.
#[derive(Default)]
pub struct Resumption {
    responses: Option<Json>,
    state: Option<Json>,
}

/// The same, once its seal has been checked.
pub struct Resumed {
    pub responses: Option<Json>,
    pub state: State,
    /// As it stands in the state, and what that is worth.
    pub paid: Option<(SmolStr, Arc<Receipt>)>,
}

#[derive(Serialize, Deserialize)]
pub enum State {
    /// A modern server's own `requestState`, and the keys of the questions that policy let it ask.
    Upstream {
        state: Option<Json>,
        asked: Vec<SmolStr>,
    },
    Held(SmolStr),
}

impl Resumption {
    pub fn of(visit: &Visit, mut params: Object) -> Resumption {
        let mut take =
            |key| params.remove(key).filter(|value| visit.peer.revision.is_modern() && *value != Json::Null);
        Resumption { responses: take("inputResponses"), state: take("requestState") }
    }

    /// Without a state, the responses answer nothing that was asked, and are left out.
    pub fn apply(self, visit: &Visit, mut outbound: Outbound) -> Result<Outbound, Cause> {
        if let (Outbound::Server(request), Some(sealed)) = (&mut outbound, self.state) {
            let (continuations, owner) = (&visit.gateway.continuations, &visit.caller.principal().owner);
            let opened: Option<(State, Option<SmolStr>)> =
                sealed.as_str().and_then(|sealed| continuations.seal.open(&purpose(visit, request), sealed));
            // Before the decision, so that a call which cannot go on takes no charge and no approval.
            let (state, paid) =
                opened.filter(|(state, _)| continuations.can_resume(owner, state)).ok_or_else(|| {
                    let message = "`requestState` is not from this request, or has been used, or has expired";
                    Cause::new(reason::INVALID_STATE, Some(message))
                })?;
            let receipt = |text: &str| match &visit.gateway.fleet {
                Some(fleet) => fleet.open(&BASE64_STANDARD.decode(text).ok()?),
                None => continuations.receipt(owner, text),
            };
            let paid = paid.and_then(|text| Some((text.clone(), receipt(&text)?)));
            request.resumed = Some(Box::new(Resumed { responses: self.responses, state, paid }));
        }
        Ok(outbound)
    }
}

impl Continuations {
    pub fn shared(secret: &crate::keyring::Secret) -> Continuations {
        Continuations {
            seal: Seal::new(secret),
            prefix: random_hex::<4>().into(),
            ..Continuations::default()
        }
    }

    pub fn is_own(&self, handle: &str) -> bool {
        handle.starts_with(&*self.prefix)
    }

    /// It is given once, so that only one continuation through another replica goes on.
    pub fn take_origin(&self, principal: &str, handle: &str) -> Option<Box<(Visit, ToServer)>> {
        self.held.lock().get_mut(principal)?.iter_mut().find(|held| held.handle == handle)?.origin.take()
    }

    pub fn seal(
        &self,
        visit: &Visit,
        request: &ToServer,
        state: &State,
        receipt: Option<Receipt>,
        lifetime: Duration,
    ) -> String {
        let paid = receipt.map(|receipt| {
            if let Some(fleet) = &visit.gateway.fleet {
                return BASE64_STANDARD.encode(fleet.seal(&receipt)).into();
            }
            let (handle, mut all) = (SmolStr::from(random_hex::<8>()), self.paid.lock());
            let paid = all.entry(visit.caller.principal().owner.clone()).or_default();
            paid.drain(..(paid.len() + 1).saturating_sub(RECEIPTS_PER_PRINCIPAL));
            paid.push(Paid {
                handle: handle.clone(),
                expires: Instant::now() + lifetime,
                receipt: Arc::new(receipt),
            });
            handle
        });
        self.seal.close(&purpose(visit, request), &(state, paid), lifetime)
    }

    fn can_resume(&self, principal: &str, state: &State) -> bool {
        let State::Held(handle) = state else { return true };
        !self.is_own(handle)
            || self
                .held
                .lock()
                .get(principal)
                .is_some_and(|all| all.iter().any(|held| held.handle == *handle))
    }

    fn receipt(&self, principal: &str, handle: &str) -> Option<Arc<Receipt>> {
        self.paid
            .lock()
            .get(principal)?
            .iter()
            .find(|paid| paid.handle == handle)
            .map(|paid| Arc::clone(&paid.receipt))
    }

    /// Returns the handle. At the limit, the principal's oldest held call is cancelled.
    pub fn hold(
        &self,
        visit: &Visit,
        request: &ToServer,
        running: Running,
        ask: Ask,
        lifetime: Duration,
    ) -> SmolStr {
        let (principal, handle) = (
            &visit.caller.principal().owner,
            smol_str::format_smolstr!("{}{}", self.prefix, random_hex::<8>()),
        );
        let again =
            || ToServer::new(&request.server, request.method, request.params.to_vec(), request.name.as_ref());
        let origin = visit.gateway.is_replica().then(|| Box::new((visit.clone(), again())));
        let mut all = self.held.lock();
        let held = all.entry(principal.clone()).or_default();
        held.drain(..(held.len() + 1).saturating_sub(HELD_PER_PRINCIPAL));
        held.push(Held { handle: handle.clone(), expires: Instant::now() + lifetime, running, ask, origin });
        handle
    }

    pub fn take(&self, principal: &str, handle: &str) -> Option<(Running, Ask)> {
        let held =
            self.held.lock().get_mut(principal)?.extract_if(.., |held| held.handle == handle).next()?;
        Some((held.running, held.ask))
    }

    pub fn tidy(&self) {
        self.paid.lock().retain(|_, paid| {
            paid.retain(|paid| paid.expires > Instant::now());
            !paid.is_empty()
        });
        self.held.lock().retain(|_, held| {
            held.retain(|held| held.expires > Instant::now());
            !held.is_empty()
        });
    }
}

fn purpose(visit: &Visit, request: &ToServer) -> String {
    let who = &visit.caller.principal().owner;
    sha256_of_parts([who.as_bytes(), request.server.as_bytes(), request.method.as_bytes(), &request.params])
}
