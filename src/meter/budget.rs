//! What a `@budget` policy measures.

use std::fmt;
use std::time::Duration;

use smol_str::SmolStr;

use super::Per;
use crate::digest::sha256;

/// Amounts are held in ten-thousandths, as Cedar's decimals are, so a sum outlives a change of its type.
pub const UNIT: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BudgetSpec {
    pub window: Duration,
    pub per: Per,
    pub keys: Vec<Argument>,
    /// Without it, each call counts one.
    pub sum: Option<Argument>,
    /// The actions that are counted. If there are none, the calls in the policy's own scope are.
    pub counts: Vec<SmolStr>,
    pub succeeded: bool,
}

/// Paths into the arguments. Tools may name one thing differently, so each uses the first that it declares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Argument(pub Vec<Vec<SmolStr>>);

impl BudgetSpec {
    /// Names the budget's state. The window, the threshold, the scope and `@counts` have no part in
    /// it, so editing those resets nothing.
    pub fn book(&self, id: &str) -> u64 {
        let identity = format!(
            "{id}\0{}\0{}",
            self.per_text(),
            self.sum.as_ref().map(Argument::to_string).unwrap_or_default()
        );
        sha256(identity.as_bytes()).first_chunk().copied().map_or(0, u64::from_be_bytes)
    }

    pub fn window_millis(&self) -> u64 {
        self.window.as_millis().try_into().unwrap_or(u64::MAX)
    }

    /// As `@per` would have it.
    pub fn per_text(&self) -> String {
        let parts = Vec::from_iter(
            self.per.words().map(String::from).chain(self.keys.iter().map(Argument::to_string)),
        );
        if parts.is_empty() { "all".into() } else { parts.join(", ") }
    }
}

impl Argument {
    /// Reads `args.order.id`, or `args.order_id | args.id`.
    pub fn parse(text: &str) -> Option<Argument> {
        let path = |text: &str| {
            let names =
                text.trim().strip_prefix("context.").unwrap_or(text.trim()).strip_prefix("args.")?.split('.');
            names.map(|name| (!name.is_empty()).then(|| name.into())).collect()
        };
        text.split('|').map(path).collect::<Option<_>>().map(Argument)
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(
            &Vec::from_iter(self.0.iter().map(|path| format!("args.{}", path.join(".")))).join(" | "),
        )
    }
}
