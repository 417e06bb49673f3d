//! A whole connection that says anything, and then hangs up.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use trefoil_adapter::{Adapter, Arrival, Backend, Config, Hub, lock};

use super::sexp::values;
use super::{Hop, forms};

/// Answers whether anything was posted to the connection.
async fn converse(input: &[u8]) -> bool {
    let hub = Hub::start(Config::default());
    let hop = Hop::new(Backend::new(hub.clone()));
    let (near, far) = tokio::io::duplex(trefoil_fuzz::read_size(input).max(64));
    let (mut reader, mut writer) = tokio::io::split(near);
    let mut output = Vec::new();
    let speak = async {
        // The broker may hang up first.
        let _ = writer.write_all(input).await;
        writer.shutdown().await.unwrap();
    };
    let serve = hop.clone().serve(Box::new(far), Arrival::default());
    let ((), (), read) = tokio::join!(serve, speak, reader.read_to_end(&mut output));
    read.unwrap();
    assert!(lock(&hop.relays).is_empty());
    hub.stopped.cancel();

    let output = output.strip_prefix(forms::GREETING).unwrap();
    let canonical: usize = values(output).map(|form| form.bytes().len()).sum();
    assert_eq!(canonical, output.len());
    values(output).any(|form| form.bytes().starts_with(b"(4:post"))
}

#[test]
fn fuzz_hop_connection() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let samples = [
        "(4:post7:factory(6:create5:queue(2:q1)2:c11:k)0:)\
         (4:post2:q1(9:subscribe0:2:c12:in2:c11:k)0:)(4:post2:q1(4:post0:[1:t]2:hi0:)0:)",
        "(4:post10:amq.direct(9:subscribe1:a10:amq.fanout1:b2:c11:k)0:)\
         (4:post10:amq.fanout(9:subscribe0:10:amq.direct1:a0:0:)0:)\
         (4:post10:amq.direct(4:post1:a(1:x)0:)0:)",
        "(4:post4:meta(9:subscribe3:a/b2:c11:m0:0:)0:) (4:post3:a/b(9:subscribe0:2:c10:0:0:)0:)\
         (4:post2:c1 (1:x) 0:)(4:post3:a/b(11:unsubscribe1:t)0:)(11:unsubscribe2:c1)",
    ];
    let samples = samples.map(|forms| format!("(9:subscribe2:c10:0:2:c11:k){forms}"));
    trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
        let conversing = async { timeout(Duration::from_secs(30), converse(input)).await };
        runtime.block_on(conversing).expect("the connection hangs")
    });
}
