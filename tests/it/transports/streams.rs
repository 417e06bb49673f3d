//! What a transport must do if it carries large messages and pushes back.

use trefoil::{Event, NoticeKind};

use super::Rig;
use crate::client_support::{event, message, notice};

pub async fn messages_of_every_size_arrive_whole_and_in_order(rig: Rig) {
    const COUNT: usize = 10_000;
    let (alice, _) = rig.connect(0, "alice").await;
    let (bob, mut events) = rig.connect(1, "bob").await;
    let largest = alice.max_data_bytes();
    let pattern: Vec<u8> = (0..largest + COUNT).map(|n| (n % 251) as u8).collect();
    let data = |number: usize| match number % 1000 {
        7 => &pattern[number..][..largest],
        size => &pattern[number..][..size],
    };
    alice.create("t1", "Stream").await.unwrap();
    bob.subscribe("t1").await.unwrap();
    let publish = async {
        for number in 0..COUNT {
            alice.publish("t1", data(number)).await.unwrap();
        }
        alice.close().await.unwrap();
    };
    let receive = async {
        for number in 0..COUNT {
            let got = message(&mut events).await;
            assert!(got.data() == data(number), "message {number} differs");
        }
        assert_eq!(notice(&mut events).await.kind, NoticeKind::PublisherGone);
    };
    tokio::join!(publish, receive);
}

pub async fn a_subscriber_that_does_not_read_is_told_what_it_missed(rig: Rig) {
    /// Of 64 KiB each, which is more than a broker and any transport hold for one subscriber.
    const COUNT: u64 = 1000;
    let (alice, _) = rig.connect(0, "alice").await;
    let (bob, mut events) = rig.connect(0, "bob").await;
    alice.create("t1", "Flood").await.unwrap();
    bob.subscribe("t1").await.unwrap();
    let mut data = vec![0; 64 << 10];
    for number in 0..COUNT {
        data[..8].copy_from_slice(&number.to_be_bytes());
        alice.publish("t1", &data).await.unwrap();
    }
    alice.flush().await.unwrap();
    let (mut next, mut missed) = (0_u64, 0);
    while next < COUNT {
        match event(&mut events).await {
            Event::Message(got) => {
                assert_eq!(got.data()[..8], next.to_be_bytes());
                next += 1;
            }
            Event::Notice(gap) if gap.kind == NoticeKind::Missed => {
                next += gap.missed;
                missed += gap.missed;
            }
            other => panic!("unexpected {other:?}"),
        }
    }
    assert_eq!(next, COUNT);
    assert!(missed > 0);
}
