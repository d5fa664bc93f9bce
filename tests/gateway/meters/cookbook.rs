//! Each recipe of docs/cookbook.md, loaded from the page.

use super::*;

const OVER: &str = "budget_exceeded";
const WAITS: &str = "approval_required";

/// A caller, a tool, its arguments and the verdict. `a` is in the office, and `b` is a contractor elsewhere.
/// The tool `approve` decides the latest request.
type Step = (&'static str, &'static str, Value, &'static str);

fn steps(first_id: &str) -> Vec<Step> {
    let refund = |id, order: &str, amount: u64, verdict| {
        (id, "pay.refund", json!({"order_id": order, "amount": amount}), verdict)
    };
    let get_order = |id, verdict| (id, "pay.get_order", json!({"id": "x"}), verdict);
    let send = |id, to: &str, verdict| (id, "mail.send", json!({"to": to}), verdict);
    let complete = |id, tokens: u64, verdict| (id, "llm.complete", json!({"max_tokens": tokens}), verdict);
    let approve = |id, verdict| (id, "approve", Value::Null, verdict);
    match first_id {
        "refund_cap" => vec![refund("a", "x", 5_000, "ok"), refund("a", "x", 5_001, "forbidden")],
        "contractors_look_up" => {
            vec![get_order("b", "ok"), refund("b", "x", 1, "forbidden"), refund("a", "x", 1, "ok")]
        }
        "contract_end" | "office_network" => vec![get_order("a", "ok"), get_order("b", "forbidden")],
        "internal_mail" => vec![
            send("a", "ann@example.com", "ok"),
            send("a", "ann@example.com.example.net", "forbidden"),
            send("a", "bob@example.net, ann@example.com", "forbidden"),
        ],
        "completions" => {
            vec![complete("a", 1, "ok"), complete("a", 1, "ok"), complete("a", 1, "rate_limited")]
        }
        "daily_refunds" => {
            vec![refund("a", "x", 5_000, "ok"), refund("a", "y", 1, OVER), refund("b", "y", 1, "ok")]
        }
        "one_refund" => vec![refund("a", "x", 1, "ok"), refund("b", "x", 1, OVER), refund("b", "y", 1, "ok")],
        "team_tokens" => vec![complete("a", 999_999, "ok"), complete("b", 2, OVER), complete("b", 1, "ok")],
        "customer_reads" => {
            vec![send("a", "x", "ok"), ("a", "crm.read", json!({}), "ok"), send("a", "x", "forbidden")]
        }
        "looked_up" => {
            vec![get_order("a", "ok"), refund("a", "y", 1, "forbidden"), refund("a", "x", 1, "ok")]
        }
        "large_refund" => vec![
            refund("a", "x", 501, WAITS),
            approve("root", "403"),
            approve("dana", "200"),
            refund("a", "x", 501, "ok"),
        ],
        "allowance" => vec![
            refund("a", "x", 1_000, "ok"),
            refund("a", "y", 1, WAITS),
            approve("root", "200"),
            refund("a", "y", 1, "ok"),
        ],
        "today" => vec![refund("a", "x", 5_000, "ok"), refund("a", "y", 1, OVER)],
        other => panic!("the recipe `{other}` has no test"),
    }
}

async fn kitchen() -> Dir {
    let strict = |name, properties: Value| {
        let mut tool = tool(name, properties.clone());
        tool["inputSchema"]["required"] = properties.as_object().unwrap().keys().cloned().collect();
        tool
    };
    let [text, whole] = ["string", "integer"].map(|kind| json!({"type": kind}));
    let mut servers = json!({});
    for (key, tools) in [
        (
            "pay",
            vec![
                strict("refund", json!({"amount": whole, "order_id": text})),
                strict("get_order", json!({"id": text})),
            ],
        ),
        ("crm", vec![tool("read", json!({}))]),
        ("mail", vec![strict("send", json!({"to": text}))]),
        ("llm", vec![strict("complete", json!({"max_tokens": whole}))]),
    ] {
        servers[key] = json!({"url": Mock::mcp(tools).await.url});
    }
    let dir = Dir::new();
    dir.servers(servers);
    let people = [
        ("a", "groups = ['staff']"),
        ("b", "groups = ['staff', 'contractors']"),
        ("dana", "groups = ['approvers', 'finance']"),
        ("root", "groups = ['admins']"),
    ];
    let groups = "[groups]\nstaff.bindings = ['pay', 'crm', 'mail', 'llm']\ncontractors = {}\napprovers = {}\nfinance = {}\nadmins = {}";
    dir.agents(&people, groups);
    dir.write("gatewright.toml", "[http]\ntrusted_proxies = ['127.0.0.1']");
    dir
}

#[tokio::test]
async fn each_recipe_allows_one_call_and_refuses_another() {
    let page = include_str!("../../../docs/cookbook.md");
    let recipes =
        Vec::from_iter(page.split("```cedar\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    assert_eq!(recipes.len(), page.matches("\n## ").count());
    for recipe in recipes {
        let dir = kitchen().await;
        dir.policy(recipe);
        let check = dir.run(&["check"]).await;
        assert_eq!((check.code, &*check.stderr), (0, ""));
        let (server, mut request) = (dir.serve().await, Value::Null);
        for (id, tool, arguments, verdict) in steps(recipe.split('"').nth(1).unwrap()) {
            if tool == "approve" {
                assert_eq!(
                    approve(&server, id, request.as_str().unwrap()).await.to_string(),
                    verdict,
                    "{recipe}"
                );
                continue;
            }
            let client =
                server.client(id).with("x-forwarded-for", if id == "a" { "10.1.2.3" } else { "192.0.2.1" });
            let mut reply = client.call(tool, &arguments).await;
            assert_eq!(reply.verdict(), verdict, "{id} calls {tool} with {arguments} under\n{recipe}");
            request = reply.json["error"]["data"]["approval"].take();
        }
    }
}
