//! The policy tools that need no solver. Those of `diff` and `prove` are in `tests/interop`.

mod agreement;
mod explain;
mod review;
mod schema;
mod testing;

use crate::support::*;

const ON_REFUND: &str = r#"(principal, action == Action::"pay.refund", resource)"#;

/// The exit status and the output of a command that is asked for JSON.
async fn report(dir: &Dir, arguments: &[&str]) -> (i32, Value) {
    let output = dir.run(&[arguments, &["--format", "json"]].concat()).await;
    (output.code, serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
}

fn cell<'a>(cells: &'a Value, principal: &str, tool: &str) -> &'a Value {
    let mut all = cells.as_array().unwrap().iter();
    all.find(|cell| cell["principal"] == principal && cell["tool"] == tool)
        .unwrap_or_else(|| panic!("{principal} {tool}"))
}

#[tokio::test]
async fn only_diff_and_prove_need_the_solver_and_they_say_how_to_get_it() {
    let (_upstream, mut dir) = payments().await;
    dir.set("PATH", "");
    for arguments in [&["diff", ".", "."][..], &["prove"]] {
        let output = dir.run(arguments).await;
        assert_eq!(output.code, 2);
        assert_has(&output.stderr, "apt install cvc5");
    }
    dir.ok(&["review"]).await;
    dir.ok(&["explain", "--as", "bound", "pay.status"]).await;
}
