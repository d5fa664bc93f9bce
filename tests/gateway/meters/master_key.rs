//! Without its master key a store is refused, since its budgets would otherwise start again from nothing.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

use super::*;

const FILE: &str = ".gatewright/master.key";
const VARIABLE: &str = "GATEWRIGHT_MASTER_KEY";

async fn assert_no_start(dir: &Dir, why: &str) {
    for command in [&["serve", "--listen", "127.0.0.1:0"][..], &["approvals", "list"]] {
        let output = dir.run(command).await;
        assert_ne!(output.code, 0);
        assert_has(&output.stderr, why);
    }
}

#[tokio::test]
async fn a_wrong_or_missing_key_stops_the_start_and_loses_nothing() {
    let (mut shop, server) = Shop::start(&cap("", 2)).await;
    assert_eq!(refund(&server.client("a"), 1).await, "ok");
    server.stop().await;
    let mode = std::os::unix::fs::MetadataExt::mode(&shop.dir.path(FILE).metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600);

    let key = shop.dir.read(FILE);
    shop.dir.write(FILE, BASE64.encode([7; 32]));
    assert_no_start(&shop.dir, "another master key").await;
    std::fs::remove_file(shop.dir.path(FILE)).unwrap();
    assert_no_start(&shop.dir, VARIABLE).await;
    shop.dir.set(VARIABLE, "too short");
    assert_no_start(&shop.dir, "32 bytes in base64").await;

    shop.dir.set(VARIABLE, &key);
    let server = shop.dir.serve().await;
    assert_eq!(
        [refund(&server.client("a"), 1).await, refund(&server.client("a"), 1).await],
        ["ok", "budget_exceeded"]
    );
}

#[tokio::test]
async fn a_key_from_the_variable_is_never_written_down() {
    let mut shop = Shop::new("").await;
    shop.dir.set(VARIABLE, &BASE64.encode([7; 32]));
    shop.dir.serve().await.stop().await;
    assert!(!shop.dir.path(FILE).exists());
    shop.dir.set(VARIABLE, &BASE64.encode([8; 32]));
    assert_no_start(&shop.dir, "another master key").await;
}
