//! A mistake in any file gets the file, the line and a likely fix.

use crate::stack9::account_health;
use crate::support::*;

/// `mistake` replaces `old` in the file. The error must be on the line that holds `marked`.
async fn assert_diagnosed(dir: &Dir, file: &str, old: &str, mistake: &str, marked: &str, fix: &str) {
    let original = dir.read(file);
    dir.replace(file, old, mistake);
    let line = dir.read(file).lines().position(|line| line.contains(marked)).unwrap() + 1;
    let check = dir.run(&["check", "--format", "json"]).await;
    let report: Value = serde_json::from_str(&check.stdout).unwrap();
    let error = report["problems"].as_array().unwrap().iter().find(|problem| problem["severity"] == "error");
    let error = error.unwrap_or_else(|| panic!("{mistake} passed: {report}"));
    assert_eq!((check.code, &error["file"], &error["line"]), (2, &json!(file), &json!(line)), "{error}");
    assert_has(error["help"].as_str().unwrap_or_else(|| panic!("no fix in {error}")), fix);
    dir.write(file, original);
}

#[tokio::test]
async fn mistakes_in_stack9_files() {
    let (_backend, dir) = account_health().await;
    let (endpoint, query) = ("mcps/health.json", "mcps/queries/revenue.json");
    let cases = [
        (endpoint, r#""key": "revenue""#, r#""key": "revenu""#, "revenu\"", "`revenue`"),
        (endpoint, r#""automation""#, r#""automaton""#, "automaton", "`automation`"),
        (endpoint, r#""optional""#, r#""optinal""#, "optinal", "`optional`"),
        (endpoint, r#""string""#, r#""strnig""#, "strnig", "`string`"),
        (endpoint, r#""Health","#, r#""Health""#, "Accounts", "missing comma"),
        (endpoint, r#""Health""#, "“Health”", "“", "quotes"),
        (endpoint, r#""name": "Health""#, r#""key": "twice""#, "twice", "keep one"),
        (query, r#""stack9_api""#, r#""stack9api""#, "stack9api", "`stack9_api`"),
        (query, r#""post""#, r#""fetch""#, "fetch", "get, post"),
        ("mcps/automations/follow_up.json", "webhook", "scheduled", "scheduled", "`webhook`"),
        ("mcps/connectors/stack9_api.json", "http://", "", "baseUrl", "https://host"),
        ("mcps/connectors/stack9_api.json", "baseUrl", "baseURL", "baseURL", "`baseUrl`"),
    ];
    for (file, old, mistake, marked, fix) in cases {
        assert_diagnosed(&dir, file, old, mistake, marked, fix).await;
    }

    dir.json(
        "mcps/bare.json",
        json!({"key": "bare", "icon": "x", "tools": [{"key": "follow_up", "sourceType": "automation"}]}),
    );
    let check = dir.run(&["check"]).await;
    assert_has(&check.stderr, "× mcps/bare.json:5: the automation `follow_up` needs an `inputSchema`");
    assert_has(&check.stderr, "⚠ mcps/bare.json:3: `icon` is not used here");
}

#[tokio::test]
async fn mistakes_in_our_own_formats() {
    let (upstream, dir) = payments().await;
    dir.write("gatewright.toml", "[http]\nlisten = '127.0.0.1:1'\n[sessions]\nidle_timeout = '5m'\n");
    dir.servers(json!({"pay": {"url": upstream.url, "type": "http", "autoApprove": [], "capability": "c", "timeout": "5s"}}));
    dir.agents(
        &[("bot", "bindings = ['pay']\ngroups = ['finance']\napps = { crm = 3 }")],
        "[groups.finance]\n",
    );
    dir.ok(&["check"]).await;
    let (roster, servers) = ("policies/roster.toml", "mcps/servers.json");
    let cases = [
        ("gatewright.toml", "idle_timeout", "idle_timout", "idle_timout", "`idle_timeout`"),
        ("gatewright.toml", "listen", "colour", "colour", "use one of: listen"),
        ("gatewright.toml", "'5m'", "'soon'", "soon", "duration"),
        (roster, "bindings", "binding", "binding", "`bindings`"),
        (roster, "['pay']", "['pya']", "pya", "`pay`"),
        (roster, "['pay']", "'pay'", "'pay'", "sequence"),
        (roster, "['finance']", "['legal']", "legal", "[groups.legal]"),
        (roster, "crm = 3", "crm = 5", "crm", "4 (admin)"),
        (roster, "sha256:", "", "keys", "gatewright key new"),
        (servers, "capability", "capabilty", "capabilty", "`capability`"),
        (servers, r#""5s""#, "5000", "5000", "\"30s\""),
    ];
    for (file, old, mistake, marked, fix) in cases {
        assert_diagnosed(&dir, file, old, mistake, marked, fix).await;
    }
}

#[tokio::test]
async fn mistakes_in_policies() {
    let (_upstream, dir) = payments().await;
    dir.policy(
        "@id(\"big\")\n@owner(\"finance\")\n@message(\"No\")\nforbid (principal,\n  action == Action::\"pay.refund\",\n  \
         resource in Server::\"pay\")\nwhen {\n  context.args has note &&\n  context.args.amount > 5\n};\n",
    );
    dir.ok(&["check"]).await;
    let cases = [
        ("args.amount", "args.amuont", "amuont", "`amount`"),
        ("has note", "has notes", "notes", "`note`"),
        ("has note", "has card.contry", "contry", "`country`"),
        ("pay.refund", "pay.refnud", "refnud", "`pay.refund`"),
        ("Server::\"pay\"", "Server::\"pya\"", "pya", "`pay`"),
        ("@message", "@mesage", "mesage", "`@message`"),
        ("@message(\"No\")", "@shadow(\"no\")", "shadow", "remove it"),
        ("@message(\"No\")", "@rate(\"fast\")", "fast", "100/s"),
        ("@message(\"No\")", "@rate(\"1/s\")", "@id", "over_rate"),
        ("\"big\"", "\"binding\"", "@id", "its own `@id`"),
        ("> 5", "> 5 5", "5 5", "expected"),
        ("context.args.amount > 5", "principal.capabilites.isEmpty()", "capabilites", "`capabilities`"),
        ("args.amount > 5", "args.tags.isEmpty()", "tags", "has tags"),
    ];
    for (old, mistake, marked, fix) in cases {
        assert_diagnosed(&dir, "policies/custom.cedar", old, mistake, marked, fix).await;
    }
}

#[tokio::test]
async fn check_warns_of_a_permit_that_is_open_to_everyone() {
    let (_upstream, dir) = payments().await;
    let permit =
        r#"permit (principal, action == Action::"pay.refund", resource) when { context.args.amount < 5 };"#;
    dir.policy(permit);
    assert_has(&dir.run(&["check"]).await.stderr, "is open to every principal");
    dir.policy(&permit.replace("principal", "principal == Agent::\"unbound\""));
    assert_eq!(dir.run(&["check"]).await.stderr, "");
}

#[tokio::test]
async fn files_mean_the_same_however_an_editor_saves_them() {
    let (_backend, dir) = account_health().await;
    dir.policy("// Café\nforbid (principal, action == Action::\"query.revenue\", resource);\n");
    let clean = (dir.ok(&["check"]).await, dir.ok(&["schema"]).await);
    let files =
        ["mcps/health.json", "mcps/queries/revenue.json", "policies/roster.toml", "policies/custom.cedar"];
    let texts =
        files.map(|file| dir.read(file).replacen("{\n", "{ // a note\n", 1).replace("\n  ]\n", ",\n  ]\n"));
    let saves: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r").into(),
        |text| text.replacen('\n', "\r", 1).into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in saves {
        files.iter().zip(&texts).for_each(|(file, text)| dir.write(file, save(text)));
        assert_eq!((dir.ok(&["check"]).await, dir.ok(&["schema"]).await), clean);
    }
    dir.write("policies/custom.cedar", b"\n// Caf\xe9\n");
    assert_has(&dir.run(&["check"]).await.stderr, "custom.cedar:2: this is not UTF-8");
}

#[tokio::test]
async fn a_mistake_in_json_is_found_however_the_file_is_laid_out() {
    let dir = Dir::new();
    let minified = format!(r#"{{"x": "{}", "mcpServers": {{"a": {{"urll": 1}}}}}}"#, "x".repeat(70_000));
    for (text, fault) in [
        ("// a\r{\"mcpServers\":\r{\"a\" 1}}", "servers.json:3: expected `:`"),
        ("/* a\nb\nc */\n{\"mcpServers\":\n{\"a\" 1}}", "servers.json:5: expected `:`"),
        ("{\"servers\":\n{\n\"a\": {}}}", "servers.json:3: a server has either"),
        ("/* a\n{\"mcpServers\": {}}", "end each `/*` with `*/`"),
        ("\n", "the file is empty"),
        (&minified, "did you mean `url`?"),
    ] {
        dir.write("mcps/servers.json", text);
        let check = dir.run(&["check"]).await;
        assert_eq!(check.code, 2, "{fault}");
        assert_has(&check.stderr, fault);
    }
    dir.write("mcps/servers.json", "// a\r{\"mcpServers\": {}}\r");
    dir.ok(&["check"]).await;
}

#[tokio::test]
async fn a_servers_text_in_a_warning_stays_text() {
    let upstream = Mock::mcp(vec![tool("find", json!({"a\u{1b}[2J\nValid.": {}}))]).await;
    let dir = Dir::new();
    dir.servers(json!({"crm": {"url": upstream.url}}));
    let (check, log) = (dir.run(&["check"]).await.stderr, dir.serve().await.output());
    for output in [check, log] {
        assert_has(&output, r"cannot read `a\u{1b}[2J\nValid.`");
    }
}

#[tokio::test]
async fn a_policy_in_any_subfolder_is_said_not_to_be_enforced() {
    let dir = Dir::new();
    let names = ["policies/team/a.cedar", "policies/team/B.CEDAR", "policies/team/pay/c.cedar"];
    names.iter().chain(&["policies/invariants/d.cedar"]).for_each(|name| dir.write(name, ""));
    std::os::unix::fs::symlink(".", dir.path("policies/team/again")).unwrap();
    let warnings = dir.run(&["check"]).await.stderr;
    names.iter().for_each(|name| assert_has(&warnings, name));
    assert_eq!(warnings.matches("are not enforced").count(), 3);
}

#[tokio::test]
async fn a_name_in_another_unicode_form_cannot_disarm_a_forbid() {
    let (_upstream, dir) = payments().await;
    let forms = [("\u{e9}quipe 1", "e\u{301}quipe 1"), ("\u{d55c}", "\u{1112}\u{1161}\u{11ab}")];
    for (written, other) in forms.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]) {
        let grants = format!("bindings = ['pay']\ngroups = ['{written}']\ncapabilities = ['{written}.x']");
        dir.agents(&[("bound", &grants)], &format!("[groups.'{written}']"));
        for test in [r#"principal in Group::"NAME""#, r#"principal.capabilities.contains("NAME.x")"#] {
            let forbid = |name: &str| {
                format!("forbid (principal, action, resource) when {{ {} }};", test.replace("NAME", name))
            };
            dir.policy(&forbid(other));
            let check = dir.run(&["check"]).await;
            assert_eq!(check.code, 2, "{other:?}");
            assert_has(&check.stderr, &format!("write \"{}", written.escape_default()));
            dir.policy(&forbid(&written.escape_default().to_string()));
            assert_eq!(dir.run(&["explain", "--as", "bound", "pay.status"]).await.code, 1);
        }
    }

    for (notes, is_warned_of) in
        [(r#""Zu\u{308}rich""#, true), (r#""Zürich""#, false), (r#""Zürich", "Zu\u{308}rich""#, false)]
    {
        let test = format!("context.args has note && [{notes}].contains(context.args.note)");
        dir.policy(&format!("forbid (principal, action, resource) when {{ {test} }};"));
        let check = dir.run(&["check"]).await;
        assert_eq!(
            (check.code, check.stderr.contains("apart from its letter")),
            (0, is_warned_of),
            "{notes}"
        );
    }
}

#[tokio::test]
async fn only_names_that_nothing_can_have_are_warned_of() {
    let dir = Dir::new();
    dir.write("gatewright.toml", "[issuers.okta]\nurl = 'http://127.0.0.1:1'\nprefix = 'staff:'");
    for (scope, is_warned_of) in [
        (r#"principal == User::"staff:jo", action, resource"#, false),
        (r#"principal == User::"okta/jo", action, resource"#, true),
        (r#"principal, action, resource == Endpoint::"/v1/mcp""#, false),
        (r#"principal, action, resource == Endpoint::"shop""#, true),
    ] {
        dir.policy(&format!("forbid ({scope});"));
        let check = dir.run(&["check"]).await;
        assert_eq!((check.code, check.stderr.contains("is not in")), (0, is_warned_of), "{scope}");
    }
}
