//! From a question to a proof, or to the plainest call that the real decision code confirms.

use std::sync::Arc;

use super::{Example, Model, Setting, Solver, Wanted};
use crate::json::{Json, Number};
use crate::policy::symbolic::{Fact, Term};

/// Ways to turn one model into arguments, and models to ask for.
const ATTEMPTS: usize = 8;
const MODELS: usize = 6;

/// Is there a call for which `holds` is true and `fails` is not?
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub holds: Term,
    pub fails: Term,
    /// That nothing has been spent before this call.
    pub fresh: Vec<Term>,
}

pub enum Found {
    /// Proven.
    Nothing,
    Call(Box<Example>, Model),
    /// The solver has values, which no first call on a gateway bears out. They may need calls before it.
    Unconfirmed(Model),
    Unknown(String),
}

impl Question {
    /// With what a real call in this setting can be.
    pub fn within(&self, setting: &Setting<'_>) -> Question {
        let domain = setting.domain(&(&self.holds.variables() | &self.fails.variables()));
        Question { holds: Term::all([domain, self.holds.clone()]), ..self.clone() }
    }
}

impl Setting<'_> {
    /// The first way to make a call of the model that `confirm` accepts. Each of `probes` is tried on top of it.
    pub fn confirmed(
        &self,
        model: &Model,
        probes: &[Wanted],
        confirm: &dyn Fn(&Example) -> bool,
    ) -> Option<Example> {
        let none = [Wanted::new()];
        let probes = if probes.is_empty() { &none } else { probes };
        (0..ATTEMPTS).find_map(|attempt| {
            probes.iter().filter_map(|more| self.example(model, more, attempt)).find(confirm)
        })
    }
}

impl Solver {
    /// The question must be [within](Question::within) the setting.
    pub async fn search(
        &mut self,
        question: &Question,
        setting: &Setting<'_>,
        probes: &[Wanted],
        confirm: &dyn Fn(&Example) -> bool,
    ) -> Found {
        let confirmed = |model: &Model| setting.confirmed(model, probes, confirm);
        let plainest = |model: Model| {
            confirmed(&model)?;
            let model = simplified(model, &|model| confirmed(model).is_some());
            Some(Found::Call(Box::new(confirmed(&model)?), model))
        };
        let any = match self.find(&question.holds, &question.fails).await {
            Ok(Some(model)) => model,
            Ok(None) => return Found::Nothing,
            Err(why) => return Found::Unknown(why),
        };
        if let Some(found) = plainest(any.clone()) {
            return found;
        }
        let (mut holds, mut preferred) = (question.holds.clone(), None);
        let preferences =
            [question.fresh.clone(), setting.preferences(&any.0.keys().cloned().collect())].concat();
        for _ in 0..MODELS {
            let Some(model) = self.preferring(&holds, &question.fails, &preferences).await else { break };
            if let Some(found) = plainest(model.clone()) {
                return found;
            }
            // The fault may be in a string, whose length and pattern the solver does not know.
            let others = Vec::from_iter(model.0.iter().filter_map(|(variable, value)| {
                let text = value.as_str().filter(|_| {
                    variable.cedar_type == "String" && matches!(variable.fact, Fact::Argument(_))
                })?;
                Some(!Term::Unknown(Arc::clone(variable)).equals(Term::of(text)))
            }));
            preferred.get_or_insert(model);
            holds = Term::all([holds, Term::any(others)]);
        }
        Found::Unconfirmed(preferred.unwrap_or(any))
    }

    /// A model with as many of the preferences as go together. A list that does not is tried in halves.
    async fn preferring(&mut self, holds: &Term, fails: &Term, preferences: &[Term]) -> Option<Model> {
        let (mut holds, mut model) = (holds.clone(), self.find(holds, fails).await.ok()??);
        let mut pending = vec![preferences];
        while let Some(some) = pending.pop() {
            let tried = Term::all([holds.clone()].into_iter().chain(some.iter().cloned()));
            match self.find(&tried, fails).await {
                Ok(Some(better)) => (holds, model) = (tried, better),
                Ok(None) if some.len() > 1 => {
                    let (first, second) = some.split_at(some.len() / 2);
                    pending.extend([second, first]);
                }
                Ok(None) | Err(_) => {}
            }
        }
        Some(model)
    }
}

/// Drops each value that does not matter, and brings each number as near to 0 as it can be.
fn simplified(mut model: Model, is_confirmed: &dyn Fn(&Model) -> bool) -> Model {
    for (variable, value) in model.0.clone().into_iter().rev() {
        let mut adopt = |value: Option<Json>| {
            let mut tried = model.clone();
            match value {
                Some(value) => tried.0.insert(Arc::clone(&variable), value),
                None => tried.0.remove(&variable),
            };
            let is_good = is_confirmed(&tried);
            if is_good {
                model = tried;
            }
            is_good
        };
        if adopt(None) {
            continue;
        }
        match value {
            Json::Array(mut items) => {
                for position in (0..items.len()).rev() {
                    let removed = items.remove(position);
                    if !adopt(Some(items.clone().into())) {
                        items.insert(position, removed);
                    }
                }
            }
            Json::Number(number) => {
                let is_whole = variable.cedar_type == "Long";
                let json = |amount| {
                    if is_whole {
                        Json::from(amount)
                    } else {
                        Json::Number(Number::from_ten_thousandths(amount))
                    }
                };
                let (mut good, mut bad) = (number.scaled(if is_whole { 0 } else { 4 }).unwrap_or(0), 0_i64);
                while good.abs_diff(bad) > 1 {
                    let middle = good.midpoint(bad);
                    *if adopt(Some(json(middle))) { &mut good } else { &mut bad } = middle;
                }
            }
            _ => {}
        }
    }
    model
}
