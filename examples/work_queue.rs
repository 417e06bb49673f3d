//! A work queue: each job goes to one worker, which says what became of it. A job that fails three
//! times goes to a dead-letter topic.
//!
//! With a broker running: `cargo run --example work_queue [HOST:PORT]`.

use trefoil::{Client, ConsumerOptions, DurableSettings, Result, Start, WorkQueue};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args()
        .nth(1)
        .unwrap_or("127.0.0.1:7000".to_owned());
    let (client, _) = Client::connect(&address, "worker").await?;
    for topic in ["jobs", "failed-jobs"] {
        client
            .create_durable(topic, DurableSettings::default())
            .await?;
    }
    let mut dead = client
        .consumer(ConsumerOptions::new("failed-jobs").start(Start::Latest))
        .await?;

    let producer = client.producer("jobs").await?;
    for job in ["easy", "flaky", "hopeless"] {
        producer.send(job).await?;
    }
    producer.close().await?;

    let queue = WorkQueue::default()
        .max_tries(3)
        .dead_letter_topic("failed-jobs");
    let mut worker = client
        .consumer(ConsumerOptions::new("jobs").group("workers").queue(queue))
        .await?;
    // One try, two tries and three.
    for _ in 0..6 {
        let job = worker.next().await?;
        println!("{}, try {}", job.data().escape_ascii(), job.tries());
        match (job.data(), job.tries()) {
            (b"easy", _) | (b"flaky", 2..) => worker.done(&job)?,
            _ => worker.retry(&job)?,
        }
    }
    worker.close().await?;
    println!("dead: {}", dead.next().await?.data().escape_ascii());
    client.close().await
}
