//! Asks cvc5, through `cedar-policy-symcc`, for values that make one condition true and another not.
//!
//! Conditions hold no entities, so each becomes a policy over a flat context with one attribute for each unknown.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use cedar_policy::{Policy, RequestEnv, Schema};
use cedar_policy_symcc::solver::LocalSolver;
use cedar_policy_symcc::{CedarSymCompiler, CompiledPolicy, CompiledSchema};
use foldhash::HashMap;

use crate::json::Json;
use crate::policy::symbolic::{Fact, Term, Variable, members_of};

const PROGRAM: &str = "cvc5";

/// For the program to start, and to say that its own time is up.
const GRACE: Duration = Duration::from_secs(2);

pub struct Solver {
    /// `None` after a failure, since it may then be in the middle of an answer.
    running: Option<CedarSymCompiler<LocalSolver>>,
    timeout: Duration,
    /// By the question's text, which is the same for questions that differ only in the names of their unknowns.
    answers: HashMap<[String; 3], Answer<Vec<Json>>>,
}

/// `None` is a proof that there are no such values. The error says why that could not be settled.
pub type Answer<T> = Result<Option<T>, String>;

#[derive(Clone, Default)]
pub struct Model(pub BTreeMap<Arc<Variable>, Json>);

impl Model {
    pub fn get(&self, fact: &Fact) -> Option<&Json> {
        self.0.iter().find(|(variable, _)| variable.fact == *fact).map(|(_, value)| value)
    }

    /// The ids of the rates and budgets that it has readings for.
    pub fn meters(&self) -> Vec<&smol_str::SmolStr> {
        let ids = self.0.keys().filter_map(|variable| match &variable.fact {
            Fact::Spent(id) | Fact::OverRate(id) => Some(id),
            _ => None,
        });
        ids.collect()
    }

    pub fn is_true(&self, fact: &Fact) -> bool {
        self.get(fact) == Some(&Json::Bool(true))
    }
}

impl Solver {
    /// `timeout` is for each question.
    pub fn start(timeout: Duration) -> Result<Solver, String> {
        let running = launch(timeout).map_err(|error| {
            format!(
                "this needs the SMT solver `{PROGRAM}` on PATH, and could not start it ({error}). Install it with \
                 `apt install cvc5`, or from https://github.com/cvc5/cvc5/releases"
            )
        })?;
        Ok(Solver { running: Some(running), timeout, answers: HashMap::default() })
    }

    /// How many distinct questions have gone to the program.
    pub fn questions(&self) -> usize {
        self.answers.len()
    }

    /// Values for which `holds` is true, and `fails` is false or an error.
    pub async fn find(&mut self, holds: &Term, fails: &Term) -> Answer<Model> {
        if holds.cannot_hold() || fails.is(true) {
            return Ok(None);
        }
        if let Some(text) = holds.unsupported().or(fails.unsupported()) {
            return Err(format!("`{text:.200}` is beyond what the solver can be asked"));
        }
        if holds.is(true) && fails.cannot_hold() {
            return Ok(Some(Model::default()));
        }
        let variables = Vec::from_iter(&holds.variables() | &fails.variables());
        let name_of = |wanted: &Variable| {
            format!("context.v{}", variables.partition_point(|variable| **variable < *wanted))
        };
        let types = variables
            .iter()
            .enumerate()
            .map(|(number, variable)| format!("v{number}: {}", variable.cedar_type));
        let question = [Vec::from_iter(types).join(", "), holds.to_cedar(&name_of), fails.to_cedar(&name_of)];
        let answer = match self.answers.get(&question) {
            Some(known) => known.clone(),
            None => {
                let answer = self.ask(&question, variables.len()).await;
                self.answers.insert(question, answer.clone());
                answer
            }
        };
        Ok(answer?.map(|values| Model(variables.into_iter().zip(values).collect())))
    }

    async fn ask(&mut self, [context, holds, fails]: &[String; 3], unknowns: usize) -> Answer<Vec<Json>> {
        let failed = |error: Box<dyn Error>| format!("the solver failed: {error}");
        let [holds, fails] = compile(context, [holds, fails]).map_err(failed)?;
        let mut solver = self.running.take().map_or_else(|| launch(self.timeout), Ok).map_err(failed)?;
        let asked = solver.check_matches_implies_with_counterexample_opt(&holds, &fails);
        let found = match tokio::time::timeout(self.timeout.saturating_add(GRACE), asked).await {
            Ok(Ok(found)) => found,
            Err(_) | Ok(Err(cedar_policy_symcc::err::Error::SolverUnknown)) => {
                let timeout = humantime::format_duration(self.timeout);
                return Err(format!("the solver found no answer in {timeout}; a longer --timeout may help"));
            }
            Ok(Err(error)) => return Err(failed(error.into())),
        };
        self.running = Some(solver);
        let Some(found) = found else { return Ok(None) };
        let members = found.request.context().map(members_of).unwrap_or_default();
        let values =
            (0..unknowns).map(|number| members.get(&format!("v{number}")).cloned()).collect::<Option<_>>();
        values.map(Some).ok_or_else(|| "the solver's answer is incomplete".into())
    }
}

fn launch(timeout: Duration) -> Result<CedarSymCompiler<LocalSolver>, Box<dyn Error>> {
    let mut command = tokio::process::Command::new(PROGRAM);
    // To cvc5, a limit of 0 is none. Debian's needs `--strings-exp` for `like`.
    let limit = format!("--tlimit-per={}", timeout.as_millis().max(1));
    command.args(["--lang", "smt", "--strings-exp", &limit]).kill_on_drop(true);
    Ok(CedarSymCompiler::new(LocalSolver::from_command(&mut command)?)?)
}

fn compile(context: &str, conditions: [&String; 2]) -> Result<[CompiledPolicy; 2], Box<dyn Error>> {
    let schema =
        format!("entity E; action a appliesTo {{ principal: E, resource: E, context: {{ {context} }} }};");
    let schema = CompiledSchema::new(&Schema::from_cedarschema_str(&schema)?.0)?;
    let request = RequestEnv::new("E".parse()?, r#"Action::"a""#.parse()?, "E".parse()?);
    let [holds, fails] = conditions.map(|condition| {
        let policy =
            Policy::parse(None, format!("permit (principal, action, resource) when {{ {condition} }};"))?;
        Ok::<_, Box<dyn Error>>(CompiledPolicy::compile(&policy, &request, &schema)?)
    });
    Ok([holds?, fails?])
}
