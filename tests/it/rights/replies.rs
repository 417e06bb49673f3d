//! Who can read the replies to a request.

use trefoil::{Endpoint, Options, Subscription};
use trefoil_proto::bus::{Command, CommandType, ErrorCode};

use super::mqtt::persistent;
use super::{PASSWORD, Site, User, native};
use crate::client_support::message;
use crate::harness::{DEADLINE, RawClient, wire};
use crate::mqtt::client::{at, hello, message as reply};

const NOT_AUTHORIZED: u8 = 0x87;
const USERS: [User; 4] = [
    ("ada", "ask", "$reply/+"),
    ("server", "$reply/+", "ask"),
    ("eve", "#", "#"),
    ("relay", "", "$reply/#"),
];

fn awaits(client: &mut RawClient, id: &str) -> Result<(), ErrorCode> {
    let command = Command {
        wait: true,
        ..wire::command(CommandType::SubTopics, [wire::topic(id)])
    };
    client.command(command).map(drop).map_err(|it| it.code())
}

#[test]
fn an_id_for_replies_is_its_first_subscribers() {
    let site = Site::start(2, &USERS);
    let mut ada = native(&site.network[1], "ada", "");
    awaits(&mut ada, "$reply/live").unwrap();
    let (mut device, _) = site.mqtt("ada", persistent());
    device.subscribe("$reply/queued", 1);
    device.disconnect();

    let (mut eve, mut mqtt) = (site.native("eve"), site.mqtt("eve", persistent()).0);
    for id in ["$reply/+", "$reply/#", "$reply/live", "$reply/queued"] {
        assert_eq!(awaits(&mut eve, id), Err(ErrorCode::NotAllowed), "{id}");
        assert_eq!(mqtt.subscribe_with(&[(id, at(1))], 0), [NOT_AUTHORIZED]);
        awaits(&mut site.native("relay"), id).unwrap();
    }
    let mut hop = site.hop(0, "eve", "eve");
    hop.create("queue", "q");
    hop.hand("$reply/live", r#"(subscribe "" q in eve k)"#);
    hop.error("another user's replies");
    let mut amqp = site.amqp("eve");
    let queue = amqp.queue("");
    for key in ["$reply.*", "*.live", "#"] {
        amqp.bind(&queue, "amq.topic", key);
    }
    assert!(
        site.mqtt("server", hello(""))
            .0
            .publish_with(reply("$reply/live", "secret", 1))
            < 0x80
    );
    assert_eq!(ada.text(), "secret");
    assert_eq!(amqp.counts(&queue).0, 0);
    site.http("eve", "POST /topics/$reply%2Flive", "")
        .expect(201);
    site.http("eve", "GET /topics/$reply%2Flive", "")
        .expect(403);

    assert_eq!(awaits(&mut ada, "$reply/+"), Err(ErrorCode::NotAllowed));
    awaits(&mut site.native("ada"), "$reply/queued").unwrap();
    awaits(&mut eve, "$reply/own").unwrap();
}

#[tokio::test]
async fn the_librarys_replies_come_and_stay_its_users_when_it_has_gone() {
    let site = Site::start(1, &USERS);
    let connect = async |user| {
        let endpoint: Endpoint = site.broker().address().parse().unwrap();
        let options = Options::new(user).endpoint(endpoint).login(user, PASSWORD);
        options.connect().await.unwrap()
    };
    let ((ada, _events), (server, mut requests)) = (connect("ada").await, connect("server").await);
    (server.subscribe(Subscription::new("ask").wait()).await).unwrap();
    let serving = async {
        let request = message(&mut requests).await;
        server.reply(&request, "pong").await.unwrap();
        String::from_utf8(request.header("reply-to").unwrap().to_vec()).unwrap()
    };
    let (reply, id) = tokio::join!(ada.request("ask", "ping", DEADLINE), serving);
    assert_eq!(reply.unwrap().data(), b"pong");
    ada.close().await.unwrap();
    let taken = awaits(&mut site.native("eve"), &id);
    assert_eq!(taken, Err(ErrorCode::NotAllowed));
}
