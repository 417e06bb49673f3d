//! At most once: messages are committed before the program gets them, so a crash may lose some and
//! never repeats one. That suits a display, or a command that must not run twice.
//!
//! With a broker running: `cargo run --example at_most_once [HOST:PORT]`.

use trefoil::{Client, ConsumerOptions, DurableSettings, Guarantee, NewRecord, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args()
        .nth(1)
        .unwrap_or("127.0.0.1:7000".to_owned());
    let (client, _) = Client::connect(&address, "horn").await?;
    client
        .create_durable("alarms", DurableSettings::default())
        .await?;

    let producer = client.producer("alarms").await?;
    for alarm in ["door open", "oven hot", "belt stopped"] {
        producer.send(NewRecord::new(alarm).key("hall-1")).await?;
    }
    producer.close().await?;

    let options = ConsumerOptions::new("alarms")
        .group("horn")
        .guarantee(Guarantee::AtMostOnce);
    let mut consumer = client.consumer(options).await?;
    for _ in 0..3 {
        let alarm = consumer.next().await?;
        println!("sounding: {}", alarm.data().escape_ascii());
    }
    consumer.close().await?;
    client.close().await
}
