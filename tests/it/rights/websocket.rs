//! What a WebSocket may hold before its client has logged in.

use std::io::Write;

use tokio_tungstenite::tungstenite::Message;

use super::Site;
use crate::harness::eventually;
use crate::ports::MQTT_ACCEPTED;
use crate::websocket::{close_code, read, upgrade};

const CONNECT: &[u8] = b"\x10\x1b\0\x04MQTT\x04\xc2\0\0\0\x01c\0\x04root\0\x06sesame";

/// The start of a message of 1 MiB.
fn unfinished(length: usize) -> Vec<u8> {
    let mut frame = b"\x82\xff\0\0\0\0\0\x10\0\0mask".to_vec();
    frame.resize(length, 0);
    frame
}

#[test]
fn strangers_have_a_budget_of_their_own() {
    let site = Site::start_with(
        1,
        &[],
        &["--max-inbound-total", "512KiB", "--max-message", "1MiB"],
    );
    let stranger = |_| {
        let mut socket = upgrade(site.broker(), &[]).unwrap();
        socket.get_mut().write_all(&unfinished(1000 << 10)).unwrap();
        socket.get_ref().set_nonblocking(true).unwrap();
        socket
    };
    let mut strangers: Vec<_> = (0..24).map(stranger).collect();
    eventually("a stranger is turned away", || {
        strangers.retain_mut(|it| {
            !matches!(it.read(), Ok(Message::Close(Some(close))) if u16::from(close.code) == 1013)
        });
        strangers.len() < 24
    });

    // A PUBLISH of QoS 1 with a remaining length of 2^17, right behind the CONNECT.
    let mut publish = b"\x32\x80\x80\x08\0\x01t\0\x01".to_vec();
    publish.resize(4 + (1 << 17), 0);
    let mut client = upgrade(site.broker(), &[]).unwrap();
    client.send(Message::binary(CONNECT)).unwrap();
    client.send(Message::binary(publish)).unwrap();
    assert_eq!(
        read(&mut client, 8),
        [&MQTT_ACCEPTED[..], b"\x40\x02\0\x01"].concat()
    );

    // Once it is in, the shared budget holds for it.
    client.get_mut().write_all(&unfinished(600 << 10)).unwrap();
    assert_eq!(close_code(&mut client), 1013);
    let is_held = |it: &mut crate::websocket::Socket| it.read().is_err();
    assert!(strangers.iter_mut().any(is_held));
}
