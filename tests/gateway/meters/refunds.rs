//! A call is refunded only if it provably never left.

use axum::response::IntoResponse;

use super::*;

async fn status_of_refund(client: &Client, amount: i64) -> u16 {
    client.call("pay.refund", json!({"amount": amount})).await.status
}

#[tokio::test]
async fn a_call_that_never_left_gets_its_charge_and_its_approval_back() {
    for restarts in [false, true] {
        let shop = Shop::new(&(cap("", 1) + LARGE_REFUND)).await;
        shop.dir.write("gatewright.toml", "[upstreams]\nmax_concurrency = 1");
        let mut server = shop.dir.serve().await;
        let client = server.client("a");
        assert_eq!(approve(&server, "dana", &request_for(&client, json!({"amount": 600})).await).await, 200);
        let gate = hold_calls(&shop.pay);
        let other = in_flight(&shop.pay, &client, "pay.status", json!({})).await;
        assert_eq!([status_of_refund(&client, 600).await, status_of_refund(&client, 600).await], [503, 503]);
        gate.add_permits(10);
        assert_eq!(other.await.unwrap(), "ok");
        if restarts {
            server.stop().await;
            server = shop.dir.serve().await;
        }
        let client = server.client("a");
        assert_eq!([refund(&client, 600).await, refund(&client, 1).await], ["ok", "budget_exceeded"]);
    }
}

#[tokio::test]
async fn a_refused_connection_is_refunded() {
    let shop = Shop::new(&cap("", 1)).await;
    shop.dir.ok(&["pin", "--yes"]).await;
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let deaf_url = format!("http://{}", deaf.local_addr().unwrap());
    shop.dir.replace("mcps/servers.json", &shop.pay.url, &deaf_url);
    let server = shop.dir.serve().await;
    let client = server.client("a");
    assert_eq!([status_of_refund(&client, 1).await, status_of_refund(&client, 1).await], [502, 502]);
    shop.dir.replace("mcps/servers.json", &deaf_url, &shop.pay.url);
    shop.dir.ok(&["reload"]).await;
    assert_eq!([refund(&client, 1).await, refund(&client, 1).await], ["ok", "budget_exceeded"]);
}

#[tokio::test]
async fn a_call_that_may_have_run_stays_charged() {
    let shop = Shop::new(&cap("", 3)).await;
    shop.dir.write("gatewright.toml", "[upstreams]\ntimeout = '2s'");
    let server = shop.dir.serve().await;
    let client = server.client("a");
    hold_calls(&shop.pay);
    assert_eq!(status_of_refund(&client, 1).await, 504);
    shop.pay.on_call(async |_| http::StatusCode::INTERNAL_SERVER_ERROR.into_response());
    assert_eq!(status_of_refund(&client, 1).await, 502);
    shop.pay.on_call(async |call| rpc_result(&call, json!({"content": [], "isError": true})));
    assert_eq!(status_of_refund(&client, 1).await, 200);
    assert_eq!((&*refund(&client, 1).await, shop.pay.calls().len()), ("budget_exceeded", 3));
}
