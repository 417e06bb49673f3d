//! At least once, the default: a message counts as handled when the program asks for the next, so
//! a crash may repeat some and never loses one.
//!
//! With a broker running: `cargo run --example at_least_once [HOST:PORT]`.

use trefoil::{Client, ConsumerOptions, DurableSettings, NewRecord, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args()
        .nth(1)
        .unwrap_or("127.0.0.1:7000".to_owned());
    let (client, _) = Client::connect(&address, "billing").await?;
    client
        .create_durable("orders", DurableSettings::default())
        .await?;

    let producer = client.producer("orders").await?;
    for order in ["2 pumps", "1 valve", "9 seals"] {
        producer.send(NewRecord::new(order).key("ada")).await?;
    }
    producer.close().await?;

    let options = ConsumerOptions::new("orders").group("billing");
    let mut consumer = client.consumer(options.clone()).await?;
    println!("billed: {}", consumer.next().await?.data().escape_ascii());
    println!(
        "failed on: {}",
        consumer.next().await?.data().escape_ascii()
    );
    drop(consumer);

    // The next member gets the unfinished order again, and whatever else was not committed.
    let mut consumer = client.consumer(options).await?;
    loop {
        let order = consumer.next().await?;
        println!("billed: {}", order.data().escape_ascii());
        if order.data() == b"9 seals" {
            break;
        }
    }
    consumer.close().await?;
    client.close().await
}
