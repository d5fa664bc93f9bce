//! When a connection to an upstream is used again, and when it is not.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::stack9::connector;
use crate::support::*;

/// A backend whose every byte the test writes.
struct Rig {
    listener: TcpListener,
    session: Client,
    _gateway: (Server, Dir),
}

impl Rig {
    async fn start() -> Rig {
        let (listener, dir) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Dir::new());
        let url = format!("http://{}", listener.local_addr().unwrap());
        connector(&dir, "api", "stack9_api", json!({"baseUrl": url}));
        let template = json!({"method": "get", "path": "/invoice/1"});
        dir.json("mcps/queries/q.json", json!({"key": "q", "connector": "api", "queryTemplate": template}));
        dir.json("mcps/one.json", json!({"key": "one", "tools": [{"key": "q", "sourceType": "query"}]}));
        dir.agents(&[("bot", "role = 'r'")], "[roles.r]\nread = ['invoice']");
        let server = dir.serve().await;
        Rig { listener, session: server.session("one", "bot").await, _gateway: (server, dir) }
    }

    /// The result's text, or the reason why there is none.
    async fn call(&self) -> String {
        let reply = self.session.call("q", json!({})).await;
        if reply.verdict() == "ok" { reply.text() } else { reply.verdict() }.to_owned()
    }

    /// The call must arrive on `connection`.
    async fn call_on(&self, connection: &mut TcpStream, reply: &str) -> String {
        tokio::join!(self.call(), answer(connection, reply)).0
    }

    /// The call must open a connection.
    async fn call_on_new(&self, reply: &str) -> (String, TcpStream) {
        tokio::join!(self.call(), async {
            let mut connection = self.listener.accept().await.unwrap().0;
            answer(&mut connection, reply).await;
            connection
        })
    }
}

async fn answer(connection: &mut TcpStream, reply: &str) {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(connection.read_u8().await.unwrap());
    }
    assert!(head.starts_with(b"GET /invoice/1 HTTP/1.1\r\n"), "{}", head.escape_ascii());
    connection.write_all(reply.as_bytes()).await.unwrap();
    if reply.is_empty() {
        connection.shutdown().await.unwrap();
    }
}

fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

async fn is_closed(connection: &mut TcpStream) -> bool {
    connection.read_u8().await.is_err()
}

#[tokio::test]
async fn one_connection_carries_replies_of_every_framing_until_it_has_been_idle() {
    let rig = Rig::start().await;
    let (first, mut connection) = rig.call_on_new(&ok("first")).await;
    assert_eq!(first, "first");
    let large = "é\"\n".repeat(100_000);
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nin\r\n6\r\n parts\r\n0\r\n\r\n";
    for (reply, text) in [(ok(&large), &*large), (chunked.into(), "in parts"), (ok(""), "")] {
        assert_eq!(rig.call_on(&mut connection, &reply).await, text);
    }
    let failed = "HTTP/1.1 500 Internal Server Error\r\ncontent-length: 6\r\n\r\nunread";
    assert_eq!(rig.call_on(&mut connection, failed).await, "upstream_status");
    assert_eq!(rig.call_on(&mut connection, &ok("last")).await, "last");
    assert!(is_closed(&mut connection).await);
    assert_eq!(rig.call_on_new(&ok("anew")).await.0, "anew");
}

#[tokio::test]
async fn a_connection_that_the_server_closed_or_wrote_to_serves_no_call() {
    let rig = Rig::start().await;
    drop(rig.call_on_new(&ok("first")).await);
    let (second, mut talkative) = rig.call_on_new(&ok("second")).await;
    talkative.write_all(ok("unasked").as_bytes()).await.unwrap();
    let (third, _twice) = rig.call_on_new(&(ok("third") + &ok("unasked"))).await;
    let unfinished = "HTTP/1.1 500 Internal Server Error\r\ncontent-length: 900\r\n\r\nand more later";
    let (fourth, mut abandoned) = rig.call_on_new(unfinished).await;
    assert!(is_closed(&mut abandoned).await);
    let (fifth, _) = rig.call_on_new(&ok("fifth")).await;
    assert_eq!([second, third, fourth, fifth], ["second", "third", "upstream_status", "fifth"]);
}

#[tokio::test]
async fn a_call_that_left_on_a_kept_connection_is_not_sent_again() {
    let rig = Rig::start().await;
    let (_, mut connection) = rig.call_on_new(&ok("first")).await;
    assert_eq!(rig.call_on(&mut connection, "").await, "connection_broken");
    assert_eq!(rig.call_on_new(&ok("next")).await.0, "next");
}
