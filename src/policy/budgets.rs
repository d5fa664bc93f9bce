//! Which budgets a call reads or adds to, under which key, and by how much.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::convert::DECIMAL_FAULT;
use super::entities::{Target, Targets};
use super::rule::Rule;
use super::{Slice, names};
use crate::catalog::{Field, Fields, Shape};
use crate::json::Json;
use crate::keyring::KeyedHash;
use crate::meter::{Account, Argument, BudgetSpec, Coordinates, Ledger, UNIT};

/// The largest decimal that Cedar has.
pub const MAX_TOTAL: u64 = i64::MAX.unsigned_abs();

pub struct Budget {
    pub id: SmolStr,
    pub spec: BudgetSpec,
    pub is_shadow: bool,
    /// Whether `spent` is a decimal, and not a `Long`.
    pub is_decimal: bool,
    /// It sums an argument, and no tool that is known has it.
    pub is_untyped: bool,
    pub book: u64,
}

pub type Budgets = HashMap<SmolStr, Budget>;

/// One budget as one call meets it.
pub struct Gauge<'a> {
    pub budget: &'a Budget,
    /// The account, and what the call adds to it; or what is wrong with the arguments.
    pub measure: Result<(Account, u64), String>,
    /// False if the call meets it only through `@shadow` policies. What is wrong then refuses nothing.
    pub is_enforced: bool,
}

/// Finds the budgets, and notes on each target those whose `@counts` names it.
pub fn collect(rules: &[Rule], targets: &mut Targets) -> Budgets {
    let mut budgets = Budgets::default();
    let mut counting: HashMap<&str, Vec<&SmolStr>> = HashMap::default();
    for (rule, spec) in rules.iter().filter_map(|rule| Some((rule, rule.annotations.budget.as_deref()?))) {
        spec.counts.iter().for_each(|name| counting.entry(name).or_default().push(&rule.id));
        let counted = targets.all.iter().filter(|target| counts(rule, spec, target));
        let shapes =
            spec.sum.iter().flat_map(|sum| counted.clone().filter_map(|target| locate(sum, target.fields())));
        let shapes = Vec::from_iter(shapes.map(|(_, shape)| shape));
        let budget = Budget {
            id: rule.id.clone(),
            spec: spec.clone(),
            is_shadow: rule.annotations.shadow,
            is_decimal: shapes.contains(&&Shape::Decimal),
            is_untyped: spec.sum.is_some() && shapes.is_empty(),
            book: spec.book(&rule.id),
        };
        budgets.insert(rule.id.clone(), budget);
    }
    for target in targets.all.iter_mut().filter(|target| target.is_call() && !counting.is_empty()) {
        let mut ids = Vec::from_iter(
            names_of(target).filter_map(|name| counting.get(&*name)).flatten().copied().cloned(),
        );
        ids.sort();
        ids.dedup();
        target.counted_by = ids;
    }
    budgets
}

/// Whether a call of the target by someone can add to the rule's budget.
pub fn counts(rule: &Rule, spec: &BudgetSpec, target: &Target) -> bool {
    target.is_call()
        && if spec.counts.is_empty() {
            rule.covers(target)
        } else {
            names_of(target).any(|name| spec.counts.contains(&name))
        }
}

/// What `@counts` can call it: its action, that action's groups, and `<server>.*`.
pub fn names_of(target: &Target) -> impl Iterator<Item = SmolStr> {
    let actions = target.action_anchors().filter_map(|uid| names::ACTION.id_of(uid)).map(SmolStr::new);
    let server = target.resource_anchors().filter_map(|uid| names::SERVER.id_of(uid));
    actions.chain(server.map(|key| smol_str::format_smolstr!("{key}.*")))
}

/// The first of the argument's paths that leads to a string, a number or a boolean in this schema.
pub fn locate<'a>(argument: &'a Argument, fields: &'a Fields) -> Option<(&'a [SmolStr], &'a Shape)> {
    argument.0.iter().find_map(|path| {
        let shape = &Field::at(fields, path)?.shape;
        matches!(shape, Shape::Bool | Shape::Long | Shape::Decimal | Shape::String)
            .then_some((&**path, shape))
    })
}

impl<'a> Slice<'a> {
    /// The budgets that these of its rules read. One may come more than once.
    pub(super) fn budgets_read_by(&self, rules: &[&'a Rule]) -> impl Iterator<Item = &'a Budget> {
        let ids = rules.iter().filter(|rule| rule.is_metered).flat_map(|rule| rule.meters_read("spent"));
        ids.filter_map(|id| self.policies.budget(id))
    }

    pub(super) fn budgets_charged(&self) -> impl Iterator<Item = &'a Budget> {
        let own = self.rules.iter().chain(&self.shadows).filter(|rule| {
            self.target.is_call()
                && rule.annotations.budget.as_ref().is_some_and(|spec| spec.counts.is_empty())
        });
        own.map(|rule| &rule.id).chain(&self.target.counted_by).filter_map(|id| self.policies.budget(id))
    }

    /// The budgets that the call adds to if it is allowed, and those that its policies only read.
    pub(super) fn gauges(
        &self,
        call: &Coordinates<'_>,
        arguments: &Json,
        hash: &KeyedHash,
    ) -> Vec<Gauge<'a>> {
        let (fields, mut gauges) = (self.target.fields(), Vec::<Gauge<'a>>::new());
        let mut add = |budget: &'a Budget, is_charged: bool, is_enforced: bool| {
            if gauges.iter().all(|gauge| gauge.budget.id != budget.id) {
                let measure = budget.account(call, arguments, fields, hash).and_then(|account| {
                    Ok((account, if is_charged { budget.amount(arguments, fields)? } else { 0 }))
                });
                gauges.push(Gauge { budget, measure, is_enforced });
            }
        };
        self.budgets_charged().for_each(|budget| add(budget, true, !budget.is_shadow));
        self.budgets_read_by(&self.rules).for_each(|budget| add(budget, false, true));
        self.budgets_read_by(&self.shadows).for_each(|budget| add(budget, false, false));
        gauges
    }
}

impl Budget {
    /// The number 7 and the string `"7"` are one key, since two tools may type one id differently.
    pub(super) fn account(
        &self,
        call: &Coordinates<'_>,
        arguments: &Json,
        fields: &Fields,
        hash: &KeyedHash,
    ) -> Result<Account, String> {
        let text_of = |key| match self.value(key, arguments, fields)?.1 {
            Json::Number(number) => Ok(number.canonical()),
            Json::String(text) => Ok(text.clone()),
            other => Ok(other.scalar_text().unwrap_or_default().into()),
        };
        let values: Vec<SmolStr> = self.spec.keys.iter().map(text_of).collect::<Result<_, String>>()?;
        let fixed = self.spec.per.key(call).map(|part| part.map_or("", SmolStr::as_str));
        let digest = hash.of(fixed.into_iter().chain(values.iter().map(SmolStr::as_str)).map(str::as_bytes));
        Ok(Account { book: self.book, key: digest.first_chunk().copied().unwrap_or_default() })
    }

    fn amount(&self, arguments: &Json, fields: &Fields) -> Result<u64, String> {
        let Some(sum) = &self.spec.sum else { return Ok(UNIT) };
        let (path, value) = self.value(sum, arguments, fields)?;
        let fault = match if let Json::Number(number) = value { number.scaled(4) } else { None } {
            Some(amount @ 0..) => return Ok(amount.unsigned_abs()),
            Some(_) => "must not be negative",
            None => DECIMAL_FAULT,
        };
        Err(format!("`{}` {fault}", path.join(".")))
    }

    fn value<'j>(
        &self,
        argument: &'j Argument,
        arguments: &'j Json,
        fields: &'j Fields,
    ) -> Result<(&'j [SmolStr], &'j Json), String> {
        let untyped =
            || format!("`{argument}` has no type in this tool's schema, so a budget cannot count the call");
        let (path, shape) = locate(argument, fields).ok_or_else(untyped)?;
        let fault = match (shape, path.iter().try_fold(arguments, |value, name| value.get(name))) {
            (Shape::String, Some(value @ Json::String(_)))
            | (Shape::Bool, Some(value @ Json::Bool(_)))
            | (Shape::Long | Shape::Decimal, Some(value @ Json::Number(_))) => return Ok((path, value)),
            (_, None | Some(Json::Null)) => "is required, since a budget counts by it",
            _ => "does not have the type that its schema gives",
        };
        Err(format!("`{}` {fault}", path.join(".")))
    }

    /// The total at the millisecond `now`, and the millisecond at which it next falls.
    pub fn total(&self, ledger: &Ledger, account: Account, now: u64) -> (u64, Option<u64>) {
        let window = self.spec.window_millis();
        let (total, oldest) = ledger.total(account, (now + 1).saturating_sub(window));
        (total, oldest.map(|oldest| oldest + window))
    }
}
