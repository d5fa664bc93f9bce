//! Files as editors and shells save them.

use crate::support::*;

type Saving = fn(&str) -> Vec<u8>;

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// As Notepad and as PowerShell's `>` do.
const WINDOWS: [Saving; 2] = [
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
    |text| utf16(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
];

fn save_again(dir: &Dir, names: &[&str], saving: Saving) {
    names.iter().for_each(|name| dir.write(name, saving(&dir.read(name))));
}

#[tokio::test]
async fn a_directory_from_windows_means_the_same() {
    for saving in WINDOWS {
        let (upstream, dir) = payments().await;
        dir.write("gatewright.toml", "# Réglages\n[http]\nmax_body_bytes = 300\n");
        dir.write(
            "mcps/servers.json",
            format!("// Café\n{{\"mcpServers\": {{\"pay\": {{\"url\": \"{}\",}},}}}}\n", upstream.url),
        );
        dir.agents(&[("bound", "bindings = ['pay']\ngroups = ['équipe']")], "[groups.'équipe']\n");
        dir.policy("// Café\n@message(\"Pas ça\")\nforbid (principal in Group::\"équipe\", action == Action::\"pay.refund\", resource);\n");
        dir.write(
            "policies/tests/one.toml",
            "[[test]]\nas = 'bound'\ntool = 'pay.status'\nexpect = 'allow'\n",
        );
        dir.ok(&["pin", "--yes"]).await;
        save_again(
            &dir,
            &["gatewright.toml", "mcps/servers.json", "mcps/shop.json", "mcps/tools.lock.json"],
            saving,
        );
        save_again(
            &dir,
            &["policies/roster.toml", "policies/custom.cedar", "policies/tests/one.toml"],
            saving,
        );

        assert_has(&dir.ok(&["test"]).await, "1 passed, 0 failed");
        let server = dir.serve().await;
        assert_eq!(server.client("bound").call("pay.status", "{}").await.verdict(), "ok");
        assert_has(server.client("bound").call("pay.refund", r#"{"amount":1}"#).await.text(), "Pas ça");
        assert_eq!(server.client("bound").send("POST", " ".repeat(301)).await.status, 413);
    }
}

#[tokio::test]
async fn keys_exports_and_checkpoints_from_windows_still_verify() {
    for saving in WINDOWS {
        let (_upstream, dir) = payments().await;
        let server = dir.serve().await;
        assert_eq!(server.client("bound").call("pay.status", "{}").await.verdict(), "ok");
        server.stop().await;
        for (name, command) in
            [("rows", "export"), ("heads", "checkpoint"), ("public", "key"), ("facts", "key --facts")]
        {
            dir.write(name, dir.ok(&Vec::from_iter(["audit"].into_iter().chain(command.split(' ')))).await);
        }
        let verify =
            "audit verify --file rows --checkpoint heads --public-key public --recompute --facts-key facts";
        let verify = Vec::from_iter(verify.split(' '));
        let (report, key) = (dir.ok(&verify).await, dir.read("public"));
        save_again(&dir, &["rows", "heads", "public", "facts", ".gatewright/master.key"], saving);
        assert_eq!((dir.ok(&verify).await, dir.ok(&["audit", "key"]).await), (report, key));
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_names_the_cause() {
    let cases: [(&str, Vec<u8>, &str); 8] = [
        ("gatewright.toml", utf16("[http]\n"), "save the file as UTF-8"),
        ("policies/a.cedar", b"// caf\xe9\n".into(), "save the file as UTF-8"),
        ("gatewright.toml.txt", "[http]\n".into(), "remove the `.txt`"),
        ("policies/roster.toml.txt", "".into(), "remove the `.txt`"),
        ("gatewright.toml", "[admin]\norg =\u{a0}\"acme\"".into(), "a no-break space"),
        ("gatewright.toml", "[admin]\norg = “acme”".into(), "a curly quote"),
        ("policies/a.cedar", "@id(“a”) forbid (principal, action, resource);".into(), "a curly quote"),
        ("mcps/servers.json", br#"{"mcpServers": {"a": {"command": "C:\Users\a.exe"}}}"#.into(), "twice"),
    ];
    for (name, content, cause) in cases {
        let dir = Dir::new();
        dir.write(name, content);
        let check = dir.run(&["check"]).await;
        assert_eq!(check.code, 2, "{name}");
        [name, cause].iter().for_each(|part| assert_has(&format!("{}{}", check.stdout, check.stderr), part));
    }
}

#[tokio::test]
async fn a_file_takes_up_to_64_mebibytes() {
    let dir = Dir::new();
    dir.write("gatewright.toml", "[tls]\ncert = 'large'\nkey = 'large'");
    for (length, cause) in [(64 << 20, "holds no certificate"), ((64 << 20) + 1, "over 64 MiB")] {
        dir.write("large", " ".repeat(length));
        let check = dir.run(&["check"]).await;
        assert_has(&(check.stdout + &check.stderr), cause);
    }
}

#[tokio::test]
async fn a_toml_file_takes_up_to_12_mebibytes_and_no_command_makes_it_longer() {
    let (dir, roster) = (Dir::new(), "policies/roster.toml");
    dir.write(roster, "#".repeat(12 << 20));
    dir.ok(&["check"]).await;
    assert_has(&dir.run(&["key", "new", "a"]).await.stderr, "over 12 MiB");
    assert_eq!(dir.read(roster).len(), 12 << 20);
    dir.write(roster, "#".repeat((12 << 20) + 1));
    let check = dir.run(&["check"]).await;
    assert_eq!(check.code, 2);
    [roster, "over 12 MiB"]
        .iter()
        .for_each(|part| assert_has(&format!("{}{}", check.stdout, check.stderr), part));
}
