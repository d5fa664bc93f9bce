//! The gateway slices policies and converts only what they read. It must still decide as Cedar's own
//! authorizer does over all policies and the whole context, except that an error refuses.

use cedar_policy::{Authorizer, Context, Decision, Entities, PolicySet, Request};
use gatewright::catalog::{Catalog, Discovered, ServerDefinitions};
use gatewright::config::Config;
use gatewright::identity::Directory;
use gatewright::json::Json;
use gatewright::policy::{Accepted, Action, Facts, Given, Policies};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

/// Type, id, groups with those above them, and bindings.
const PRINCIPALS: [(&str, &str, &[&str], &[&str]); 4] = [
    ("Agent", "a", &["inner", "outer"], &["s"]),
    ("Agent", "b", &["outer"], &["s", "t"]),
    ("User", "u", &["side"], &["t"]),
    ("User", "v", &[], &[]),
];
const ROSTER: &str = "
agents.a = { groups = ['inner'], bindings = ['s'] }
agents.b = { groups = ['outer'], bindings = ['s', 't'] }
users.u = { groups = ['side'] }
users.v = {}
groups = { inner = { groups = ['outer'] }, outer = {}, side = { bindings = ['t'] } }
";
const TOOLS: [&str; 4] = ["s.x", "s.y", "t.x", "t.y"];

fn policy() -> impl Strategy<Value = String> {
    let principal = select(
        &[
            "principal",
            "principal",
            "principal == Agent::\"a\"",
            "principal == User::\"u\"",
            "principal == Group::\"outer\"",
            "principal in Agent::\"b\"",
            "principal in Group::\"outer\"",
            "principal in Group::\"inner\"",
            "principal is User",
            "principal is Agent in Group::\"side\"",
            "principal is Agent in Group::\"outer\"",
        ][..],
    );
    // Each covers a tool with arguments, so that any condition is valid with it.
    let covering = select(
        &[
            "action, resource",
            "action in Action::\"call\", resource is Tool",
            "action in Action::\"upstream\", resource in Server::\"s\"",
            "action == Action::\"s.x\", resource",
            "action in [Action::\"s.y\", Action::\"t.x\", Action::\"upstream\"], resource == Tool::\"t.x\"",
            "action in [Action::\"s.y\", Action::\"t.y\"], resource is Tool in Server::\"t\"",
            "action, resource in Tool::\"s.y\"",
        ][..],
    );
    let empty = select(
        &[
            "action == Action::\"upstream\", resource",
            "action in Action::\"query\", resource",
            "action in [], resource",
            "action, resource == Server::\"s\"",
            "action, resource is Endpoint",
            "action == Action::\"s.x\", resource in Server::\"t\"",
        ][..],
    );
    let atom = select(
        &[
            "true",
            "false",
            "resource in principal.bindings",
            "principal in Group::\"outer\"",
            "action == Action::\"t.y\"",
            "action in Action::\"call\"",
            "resource in User::\"u\".bindings",
            "Agent::\"a\" in Group::\"outer\"",
            "context.endpoint == \"e\"",
            "context.args_bytes > 30",
            "context.args has n && context.args.n > 3",
            "context.args has n && context.args.n * 4611686018427387904 > 0",
            "context.args has d && context.args.d.lessThan(decimal(\"1.25\"))",
            "context.args has o.tags && context.args.o.tags.contains(\"x\")",
            "{all: context.args}.all has o",
        ][..],
    );
    let condition = atom.prop_map(str::to_owned).prop_recursive(2, 6, 3, |inner| {
        (inner.clone(), inner.clone(), inner, 0..4).prop_map(|(a, b, c, form)| match form {
            0 => format!("({a}) && ({b})"),
            1 => format!("({a}) || ({b})"),
            2 => format!("!({a})"),
            _ => format!("if {a} then {b} else {c}"),
        })
    });
    let rest = prop_oneof![
        6 => (covering, condition).prop_map(|(scope, condition)| format!("{scope}) when {{ {condition} }}")),
        1 => empty.prop_map(|scope| format!("{scope})")),
    ];
    (select(&["permit", "permit", "forbid"][..]), principal, rest)
        .prop_map(|(effect, principal, rest)| format!("{effect} ({principal}, {rest};\n"))
}

fn plain_entities() -> Entities {
    let uid = |kind: &str, id: &str| json!({"type": kind, "id": id});
    let entity = |uid: Value, parents: Vec<Value>, attrs: Value| json!({"uid": uid, "parents": parents, "attrs": attrs});
    let mut all = vec![entity(uid("Action", "upstream"), vec![uid("Action", "call")], json!({}))];
    for (kind, id, groups, bindings) in PRINCIPALS {
        let bindings: Vec<Value> =
            bindings.iter().map(|key| json!({"__entity": uid("Server", key)})).collect();
        all.push(entity(
            uid(kind, id),
            groups.iter().map(|group| uid("Group", group)).collect(),
            json!({"bindings": bindings}),
        ));
    }
    for id in TOOLS {
        all.push(entity(uid("Action", id), vec![uid("Action", "upstream")], json!({})));
        all.push(entity(uid("Tool", id), vec![uid("Server", &id[..1])], json!({})));
    }
    Entities::from_json_value(all.into(), None).unwrap()
}

pub fn load(policies: &str) -> (Catalog, Directory, Policies) {
    let dir = Dir::empty();
    dir.policy(policies);
    dir.write("policies/roster.toml", ROSTER);
    dir.servers(json!({"s": {"url": "http://localhost"}, "t": {"url": "http://localhost"}}));
    let tags = json!({"tags": {"type": "array", "items": {"type": "string"}}});
    let properties = json!({"n": {"type": "integer"}, "d": {"type": "number"}, "o": {"type": "object", "properties": tags}});
    let listed = json!({"tools": [tool("x", properties.clone()), tool("y", properties)]}).to_string();
    let listed = ServerDefinitions::new(&Json::parse(listed.as_bytes()).unwrap());
    let (config, mut problems) = Config::load(&dir.path("")).unwrap();
    let catalog = Catalog::build(
        &config,
        &Discovered::from(["s", "t"].map(|key| (key.into(), listed.against(None)))),
        &mut problems,
    );
    let config = std::sync::Arc::new(config);
    let directory = Directory::new(&config, Default::default());
    let built = Policies::build(&config, &catalog, &directory, &Accepted::default(), &mut problems);
    (catalog, directory, built.unwrap_or_else(|| panic!("{}", problems.render())))
}

proptest! {
    #![proptest_config(super::seeded(120))]

    #[test]
    fn the_gateway_decides_as_plain_cedar_does(policies in prop::collection::vec(policy(), 1..9), endpoint in "e|f") {
        let text = policies.concat();
        let (catalog, directory, ours) = load(&text);
        let (all, entities) = (text.parse::<PolicySet>().unwrap(), plain_entities());
        let given = Given { endpoint: &endpoint.as_str().into(), auth: "api_key" };
        for (principal, (kind, id, ..)) in directory.principals().iter().zip(PRINCIPALS) {
            for tool in TOOLS {
                let index = catalog.tools.iter().position(|known| known.id == tool).unwrap();
                let slice = ours.slice(principal, Action::Tool(index)).unwrap();
                for arguments in [json!({}), json!({"n": 1, "d": 1.2}), json!({"n": 4, "d": 1.25, "o": {"tags": ["x"]}})] {
                    let args_bytes = arguments.to_string().len();
                    let mut args = arguments.clone();
                    if let Some(number) = args.get_mut("d") {
                        *number = json!({"__extn": {"fn": "decimal", "arg": number.to_string()}});
                    }
                    let context = json!({"args": args, "args_bytes": args_bytes, "endpoint": endpoint});
                    let [who, action, resource] = [(kind, id), ("Action", tool), ("Tool", tool)].map(|(kind, id)| format!("{kind}::\"{id}\"").parse().unwrap());
                    let request = Request::new(who, action, resource, Context::from_json_value(context, None).unwrap(), None).unwrap();
                    let plain = Authorizer::new().is_authorized(&request, &all, &entities);
                    let expected = plain.decision() == Decision::Allow && plain.diagnostics().errors().next().is_none();

                    let facts = Facts { args_bytes: Some(args_bytes), over_rate: Some(&[]), ..given.into() };
                    let decided = slice.decide(&facts, Ok(&Json::parse(arguments.to_string().as_bytes()).unwrap()));
                    prop_assert_eq!(decided.is_ok(), expected, "{} calls {} with {}", id, tool, arguments);
                    prop_assert!(!expected || slice.could_allow(given, None), "{} can call {}, yet it is hidden", id, tool);
                }
            }
        }
    }
}
