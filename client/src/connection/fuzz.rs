//! A whole client, with calls under way, and a broker that says anything.

use std::{fmt, io, time::Duration};

use tokio::time::timeout;
use trefoil_fuzz::{Shape, samples};

use crate::{Connecting, Connector, Endpoint, Event, Options, Stream};

/// It leads nowhere else, whichever brokers it names.
struct Script(Vec<u8>);

impl Connector for Script {
    fn connect(&self) -> Connecting<'_> {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let (near, mut far) = tokio::io::duplex(1 << 20);
        let script = self.0.clone();
        tokio::spawn(async move {
            let first = trefoil_proto::frame::peek(&script, usize::MAX)
                .ok()
                .flatten();
            let (first, rest) = script.split_at(first.map_or(script.len(), |body| 4 + body.len()));
            let length = far.read_u32().await?;
            far.read_exact(&mut vec![0; length as usize]).await?;
            far.write_all(first).await?;
            // The client gets its turn to make the calls that the rest answers.
            for _ in 0..4 {
                tokio::task::yield_now().await;
            }
            for piece in rest.chunks(trefoil_fuzz::read_size(rest).max(17)) {
                far.write_all(piece).await?;
                tokio::task::yield_now().await;
            }
            io::Result::Ok(())
        });
        Box::pin(async { Ok(Box::new(near) as Box<dyn Stream>) })
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a script")
    }
}

/// Answers whether a call succeeded.
async fn converse(script: &[u8]) -> bool {
    let endpoint = Endpoint::new(Script(script.to_vec()));
    let options = Options::new("alice").endpoint(endpoint).reconnect(false);
    let Ok((client, mut events)) = options.connect().await else {
        return false;
    };
    let (subscribed, ..) = tokio::join!(biased; client.subscribe("t1"), client.metrics(), client.create("t2", "Two"), client.ping());
    let mut last = None;
    while let Some(event) = events.next().await {
        if let Event::Message(message) = &event {
            let texts = [message.topic_id(), message.publisher()].map(str::len);
            let headers = message
                .headers()
                .map(|(name, value)| name.len() + value.len());
            assert!(
                texts.into_iter().chain(headers).sum::<usize>() + message.data().len()
                    < script.len()
            );
        }
        last = Some(event);
    }
    // A task that had panicked would not have said this.
    assert!(matches!(last, Some(Event::Closed(_))), "{last:?}");
    subscribed.is_ok()
}

#[test]
fn fuzz_responses() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let sample = samples::framed([vec![samples::shakehand()], samples::responses()].concat());
    trefoil_fuzz::run(Shape::Frames, &[sample], |script| {
        runtime.block_on(async {
            timeout(Duration::from_secs(30), converse(script))
                .await
                .expect("the client hangs")
        })
    });
}
