//! Effectively once: at least once, and the library drops messages whose id it has seen. It
//! remembers in memory, so a program that restarts tells it the ids that it has stored.
//!
//! With a broker running: `cargo run --example effectively_once [HOST:PORT]`.

use trefoil::{Client, ConsumerOptions, DurableSettings, Guarantee, NewRecord, Repeats, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args()
        .nth(1)
        .unwrap_or("127.0.0.1:7000".to_owned());
    let (client, _) = Client::connect(&address, "ledger").await?;
    client
        .create_durable("payments", DurableSettings::default())
        .await?;

    // The payer was unsure of p2, and sent it again.
    let producer = client.producer("payments").await?;
    for (id, amount) in [("p1", "10"), ("p2", "25"), ("p2", "25"), ("p3", "40")] {
        producer
            .send(NewRecord::new(amount).key("ada").id(id))
            .await?;
    }
    producer.close().await?;

    let options = ConsumerOptions::new("payments")
        .group("ledger")
        .guarantee(Guarantee::EffectivelyOnce(Repeats::ById));
    let mut consumer = client.consumer(options).await?;
    // A real ledger reads these from its database, where each is stored with its booking.
    consumer.remember(["p1"])?;
    for _ in 0..2 {
        let payment = consumer.next().await?;
        let (id, data) = (payment.id(), payment.data());
        println!("booked {}: {}", id.escape_ascii(), data.escape_ascii());
    }
    consumer.close().await?;
    client.close().await
}
