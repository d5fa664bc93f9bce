//! Records and throttles failed logins, so that a stranger can neither fill the disk nor lock anyone out.
//!
//! Every credential is always checked, so a valid one passes whatever else comes from its address.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Gateway;
use crate::audit::{Actor, Details, Entry, Outcome, event};
use crate::identity::Rejection;

const WINDOW: Duration = Duration::from_mins(1);

/// In one window, this many addresses get rows of their own. The rest share one.
const NAMED_SOURCES: usize = 20;
const FAILURES_BEFORE_THROTTLING: u64 = 30;

#[derive(Default)]
pub struct Strangers(Mutex<Window>);

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    /// `None` stands for all further addresses.
    failures: HashMap<Option<IpAddr>, u64>,
}

impl Gateway {
    /// Returns how long the sender should wait, if it is throttled. Having no credential, or an expired
    /// or a stale one, never is: a client needs that 401 to go and get a new one.
    pub fn note_failed_login(&self, source: IpAddr, rejection: &Rejection) -> Option<Duration> {
        self.telemetry.count_failed_login(match rejection {
            Rejection::Missing => return None,
            Rejection::Expired | Rejection::Stale(_) => "expired",
            Rejection::Invalid(_) | Rejection::Claim(_) => "invalid",
            Rejection::Scope(_) => "missing_scope",
            Rejection::IssuerDown => "issuer_down",
            Rejection::StoreDown => "store_down",
            Rejection::TooManyProofs => "too_many_proofs",
            Rejection::TooManySignIns => "too_many_sign_ins",
        });
        let mut window = self.strangers.0.lock();
        let began = *window.began.get_or_insert_with(Instant::now);
        let is_named = |network: &IpAddr| {
            window.failures.len() < NAMED_SOURCES || window.failures.contains_key(&Some(*network))
        };
        let network = Some(network_of(source)).filter(is_named);
        let failures = window.failures.entry(network).or_default();
        *failures += 1;
        if *failures == 1 {
            self.record_failures(
                network,
                Details { error: Some(rejection.to_string()), ..Details::default() },
            );
        }
        let is_guess = matches!(rejection, Rejection::Invalid(_));
        (is_guess && *failures > FAILURES_BEFORE_THROTTLING).then(|| WINDOW.saturating_sub(began.elapsed()))
    }

    /// Writes the counts of a window that is over, or at a shutdown of any.
    pub(super) fn close_failure_window(&self, is_stopping: bool) {
        let mut window = self.strangers.0.lock();
        if window.began.is_some_and(|began| is_stopping || began.elapsed() >= WINDOW) {
            for (network, failures) in
                std::mem::take(&mut *window).failures.into_iter().filter(|(_, failures)| *failures > 1)
            {
                self.record_failures(network, Details { count: Some(failures - 1), ..Details::default() });
            }
        }
    }

    fn record_failures(&self, source: Option<IpAddr>, details: Details) {
        let actor = Actor {
            agent_id: "unknown".into(),
            org_id: None,
            principal_type: "stranger".into(),
            on_behalf_of: None,
        };
        let details = Details { reason: Some("invalid_credential".into()), source, ..details };
        let config = self.snapshot().digest.clone();
        self.audit.later(
            Some(Entry { event_type: event::LOGIN.into(), result: Outcome::Denied, actor, config, details }),
            Vec::new(),
        );
    }
}

/// One host has a whole /64 of IPv6 addresses.
fn network_of(source: IpAddr) -> IpAddr {
    match source.to_canonical() {
        IpAddr::V6(address) if !address.is_loopback() => {
            Ipv6Addr::from_bits(address.to_bits() & !u128::from(u64::MAX)).into()
        }
        address => address,
    }
}
