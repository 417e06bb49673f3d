//! Request and reply, between the client library and plain clients.

use trefoil_client::{ErrorCode as Code, Subscription};
use trefoil_proto::bus::{Header, Headers};

use super::*;
use crate::client_support::{self, connect, message};
use crate::harness::{DEADLINE, Network};

fn headers(all: &[(&str, &[u8])]) -> Option<Headers> {
    let all = all.iter().map(|&(name, value)| Header {
        name: name.into(),
        value: value.to_vec().into(),
    });
    Some(Headers { all: all.collect() })
}

#[tokio::test]
async fn a_group_of_servers_shares_the_requests_and_their_absence_is_an_error() {
    let network = Network::start(3);
    let (asker, _events) = connect(&network[0], "asker").await;
    let mut servers = Vec::new();
    for (at, name) in [(1, "one"), (2, "two")] {
        let (server, mut requests) = connect(&network[at], name).await;
        let service = Subscription::new("echo").wait().group("servers");
        server.subscribe(service).await.unwrap();
        servers.push(server.clone());
        tokio::spawn(async move {
            for _ in 0..5 {
                let request = message(&mut requests).await;
                server.reply(&request, request.data()).await.unwrap();
            }
        });
    }
    let mut from_one = 0;
    for number in 0..10 {
        let reply = asker.request("echo", [number], DEADLINE).await.unwrap();
        assert_eq!(reply.data(), [number]);
        from_one += usize::from(reply.publisher() == "one");
    }
    assert_eq!(from_one, 5);
    assert_eq!(asker.list().await, Ok(Vec::new()));

    for server in &servers {
        server.unsubscribe("echo").await.unwrap();
    }
    let unheard = asker.request("echo", "x", DEADLINE).await;
    assert_eq!(client_support::code(unheard), Code::NoSubscribers);
}

#[tokio::test]
async fn a_plain_client_answers_the_library_by_two_headers() {
    let network = Network::start(3);
    let mut server = client(&network[2], awaiting("ask"));
    let serving = std::thread::spawn(move || {
        let all = server.message().headers.unwrap().all;
        let value = |name: &str| &all.iter().find(|header| header.name == name).unwrap().value;
        let reply = PubData {
            headers: headers(&[("correlation-id", value("correlation-id"))]),
            ..undeclared(str::from_utf8(value("reply-to")).unwrap(), "pong")
        };
        send(&mut server, reply).unwrap();
    });
    let (asker, _events) = connect(&network[0], "asker").await;
    let reply = asker.request("ask", "ping", DEADLINE).await.unwrap();
    assert_eq!(reply.data(), b"pong");
    serving.join().unwrap();
}

#[tokio::test]
async fn the_library_answers_a_plain_client_by_two_headers() {
    let network = Network::start(3);
    let (server, mut requests) = connect(&network[2], "server").await;
    server
        .subscribe(Subscription::new("ask").wait())
        .await
        .unwrap();
    let mut asker = client(&network[0], awaiting("$reply/me"));
    let request = PubData {
        headers: headers(&[("reply-to", b"$reply/me"), ("correlation-id", b"\xff")]),
        ..undeclared("ask", "ping")
    };
    send(&mut asker, request).unwrap();
    server
        .reply(&message(&mut requests).await, "pong")
        .await
        .unwrap();
    server.flush().await.unwrap();
    let reply = asker.message();
    assert_eq!(reply.data, "pong");
    assert_eq!(reply.headers, headers(&[("correlation-id", b"\xff")]));
}

#[test]
fn a_subscriber_whose_filter_does_not_take_the_request_is_no_listener() {
    let network = Network::start(3);
    let filtered = Command {
        key_filter: Some("a".into()),
        ..awaiting("ask")
    };
    let _server = client(&network[1], filtered);
    for at in [0, 1] {
        let mut asker = network[at].client("asker");
        let request = |key: &'static str| PubData {
            key: key.into(),
            require_subscriber: true,
            ..undeclared("ask", "")
        };
        assert_eq!(send(&mut asker, request("a")), Ok(()));
        assert_eq!(
            code(send(&mut asker, request("b"))),
            ErrorCode::NoSubscribers
        );
    }
}
