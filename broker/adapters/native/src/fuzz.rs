//! A whole connection that says anything, and then hangs up.

use std::time::Duration;

use bytes::BytesMut;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use trefoil_adapter::{Backend, Config, Hub};
use trefoil_fuzz::{Shape, samples};
use trefoil_proto::bus::{self, response::Payload};
use trefoil_proto::frame;

use super::Arrival;
use crate::Native;

/// Answers whether a command succeeded.
async fn converse(input: &[u8]) -> bool {
    let hub = Hub::start(Config::default());
    let native = Native::new(&Backend::new(hub.clone()));
    let (near, far) = tokio::io::duplex(trefoil_fuzz::read_size(input).max(64));
    let (mut reader, mut writer) = tokio::io::split(near);
    let mut output = Vec::new();
    let speak = async {
        // The broker may hang up first.
        let _ = writer.write_all(input).await;
        writer.shutdown().await.unwrap();
    };
    let (_, (), read) = tokio::join!(
        native.run(far, Arrival::default()),
        speak,
        reader.read_to_end(&mut output)
    );
    read.unwrap();

    let status = hub.status_at_rest();
    assert_eq!((status.clients, status.table.subscriptions), (0, 0));
    hub.stopped.cancel();

    let (mut output, mut has_succeeded) = (BytesMut::from(&output[..]), false);
    while let Some(body) = frame::take(&mut output, usize::MAX).unwrap() {
        match bus::Response::decode(body).unwrap().payload.unwrap() {
            Payload::Err(error) => {
                let text = error.description;
                assert!(
                    !text.is_empty() && !text.contains(char::is_control),
                    "{text:?}"
                );
            }
            Payload::Topics(_) => has_succeeded = true,
            _ => {}
        }
    }
    has_succeeded
}

#[test]
fn fuzz_connection() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let samples = samples::conversations()
        .map(|requests| samples::framed([vec![samples::handshake()], requests].concat()));
    trefoil_fuzz::run(Shape::Frames, &samples, |input| {
        runtime.block_on(async {
            timeout(Duration::from_secs(30), converse(input))
                .await
                .expect("the connection hangs")
        })
    });
}
