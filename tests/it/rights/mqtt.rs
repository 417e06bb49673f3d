//! What of MQTT outlives a connection: sessions, retained messages and wills.

use super::{ADMIN, PASSWORD, Site};
use crate::mqtt::client::{Mqtt, Version, at, hello, message, v5, will};

const NOT_AUTHORIZED: u8 = 0x87;

pub fn persistent() -> v5::Connect {
    v5::Connect {
        clean_start: false,
        session_expiry_interval_secs: 600,
        ..hello("same")
    }
}

impl Site {
    /// Also says whether a session was present.
    pub(super) fn mqtt(&self, user: &str, mut hello: v5::Connect) -> (Mqtt, bool) {
        (hello.username, hello.password) = (Some(user.into()), Some(PASSWORD.into()));
        let (client, answer) = Mqtt::connect(self.broker(), Version::V5, hello);
        (client, answer.session_present)
    }
}

#[test]
fn a_client_id_gives_no_hold_on_another_users_session() {
    let site = Site::start(1, &[("ada", "", "a"), ("bo", "", "a")]);
    let (mut ada, _) = site.mqtt("ada", persistent());
    ada.subscribe("a", 1);
    let (bo, is_present) = site.mqtt("bo", persistent());
    assert!(!is_present);
    bo.disconnect();
    ada.ping();
    ada.disconnect();
    site.mqtt(ADMIN, hello("")).0.publish("a", "kept", 1);
    site.mqtt("bo", hello("same")).0.disconnect();
    assert_eq!(site.mqtt("ada", persistent()).0.text(), "kept");
}

#[test]
fn a_stored_session_gives_nothing_that_its_user_may_no_longer_read() {
    let mut site = Site::start(1, &[("ada", "", "a b")]);
    let (mut root, mut ada) = (
        site.mqtt(ADMIN, hello("")).0,
        site.mqtt("ada", persistent()).0,
    );
    ada.subscribe("a", 1);
    ada.subscribe("b", 1);
    root.publish("b", "not acknowledged", 1);
    ada.delivery();
    ada.disconnect();
    root.publish("b", "queued", 1);
    root.publish("a", "first", 1);

    site.reload("ada", &[("ada", "", "a")]);
    let (mut ada, is_present) = site.mqtt("ada", persistent());
    assert!(is_present);
    root.publish("b", "later", 1);
    root.publish("a", "second", 1);
    assert_eq!([ada.text(), ada.text()], ["first", "second"]);
}

#[test]
fn no_kind_of_subscription_or_retained_message_goes_round_the_check() {
    let site = Site::start(1, &[("ada", "a", "a")]);
    let (mut root, mut ada) = (
        site.mqtt(ADMIN, hello("")).0,
        site.mqtt("ada", persistent()).0,
    );
    let retained = |text| {
        let mut retained = message("b", text, 1);
        retained.retain = true;
        retained
    };
    root.publish_with(retained("root's"));
    assert_eq!(ada.publish_with(retained("ada's")), NOT_AUTHORIZED);
    let filters = [
        ("b", at(0)),
        ("b", at(1)),
        ("+", at(2)),
        ("$share/a/b", at(1)),
    ];
    assert_eq!(ada.subscribe_with(&filters, 0), [NOT_AUTHORIZED; 4]);
    ada.subscribe("$share/b/a", 0);
    ada.ping();
    root.subscribe("b", 0);
    assert_eq!(root.text(), "root's");
}

#[test]
fn a_will_is_neither_published_nor_retained_once_its_right_has_gone() {
    let mut site = Site::start(1, &[("ada", "a", "")]);
    let mut last_will = will("a", "gone");
    last_will.retain = true;
    let mut with_will = hello("");
    with_will.last_will = Some(last_will);
    let _ada = site.mqtt("ada", with_will);
    let (mut root, _) = site.mqtt(ADMIN, hello(""));
    root.subscribe("a", 0);
    site.reload("ada", &[("ada", "", "")]);
    site.broker().stderr.wait_for("was not published");
    root.subscribe("a", 0);
    root.ping();
}

#[test]
fn other_protocols_need_the_same_rights_to_retained_messages() {
    let site = Site::start(1, &[("ada", "a", "a")]);
    let body = r#"{"message":"root's"}"#;
    site.http(ADMIN, "PUT /retained/b", body).expect(200);
    for line in [
        "GET /retained/b",
        "GET /retained/%23",
        "DELETE /retained/b",
        "GET /topics/b/events?retained=true",
    ] {
        site.http("ada", line, "").expect(403);
    }
    site.http("ada", "PUT /retained/b", r#"{"message":"ada's"}"#)
        .expect(403);
    site.http("ada", "PUT /retained/a", body).expect(200);
    let kept = site.http(ADMIN, "GET /retained/b", "").expect(200);
    assert_eq!(kept["messages"][0]["message"], "root's");
}
