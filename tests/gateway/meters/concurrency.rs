//! Budgets and approvals are exact however many call at once.

use tokio::task::JoinSet;

use super::*;

const CALLERS: usize = 64;

async fn hundred_calls() -> Shop {
    let shop = Shop::new(&cap(r#"@per("all")"#, 100)).await;
    shop.dir.replace("policies/standard.cedar", r#"@burst("200")"#, r#"@burst("10000")"#);
    shop
}

/// Each caller goes on until it is refused or cut off, and ends with the number of its calls that passed.
fn rush(server: &Server) -> JoinSet<usize> {
    let callers = ["a", "b"].into_iter().cycle().take(CALLERS).map(|id| server.client(id));
    JoinSet::from_iter(callers.map(|client| async move {
        for passed in 0..=100 {
            match client.try_send("POST", Client::call_message("pay.refund", "{}")).await {
                Some(reply) if reply.verdict() == "ok" => continue,
                Some(reply) => assert_eq!(reply.verdict(), "budget_exceeded"),
                None => {}
            }
            return passed;
        }
        panic!("one caller alone passed the budget")
    }))
}

#[tokio::test]
async fn of_many_callers_exactly_a_hundred_calls_reach_the_upstream() {
    let shop = hundred_calls().await;
    let server = shop.dir.serve().await;
    let passed: usize = rush(&server).join_all().await.into_iter().sum();
    assert_eq!((passed, shop.pay.calls().len()), (100, 100));
}

#[tokio::test]
async fn a_kill_in_the_middle_never_lets_more_through() {
    for killed_after in [1, 30, 80] {
        let shop = hundred_calls().await;
        let gate = hold_calls(&shop.pay);
        gate.add_permits(killed_after / 4);
        let server = shop.dir.serve().await;
        let callers = rush(&server);
        eventually("calls are in flight", async || shop.pay.calls().len() >= killed_after).await;
        server.kill().await;
        callers.join_all().await;

        gate.add_permits(1_000);
        let server = shop.dir.serve().await;
        let passed_later: usize = rush(&server).join_all().await.into_iter().sum();
        assert!(
            passed_later > 0 && shop.pay.calls().len() <= 100,
            "{passed_later}, {}",
            shop.pay.calls().len()
        );
        assert_eq!(shop.dir.rows_of("call_authorized").await.len(), 100);
    }
}

#[tokio::test]
async fn concurrent_uses_of_one_approval_run_once() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let client = server.client("a");
    for (round, uses) in [2, 2, 2, 32].into_iter().enumerate() {
        assert_eq!(approve(&server, "dana", &request_for(&client, json!({"amount": 600})).await).await, 200);
        let mut verdicts = futures_util::future::join_all((0..uses).map(|_| refund(&client, 600))).await;
        verdicts.retain(|verdict| verdict != "approval_required");
        assert_eq!((verdicts, shop.pay.calls().len()), (vec!["ok".to_owned()], round + 1));
    }
    assert_eq!(admin(&server, "dana", "GET", "approvals", "").await.1.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn of_two_approvers_at_once_one_decides() {
    let (shop, server) = Shop::start(LARGE_REFUND).await;
    let request = request_for(&server.client("a"), json!({"amount": 600})).await;
    let statuses = tokio::join!(approve(&server, "dana", &request), approve(&server, "root", &request));
    assert!([(200, 409), (409, 200)].contains(&statuses), "{statuses:?}");
    assert_eq!(shop.dir.rows_of("approval_decision").await.len(), 1);
}
