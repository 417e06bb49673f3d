//! What the tests of producers, consumers and commands share.

use std::time::Duration;

use trefoil::{Client, Consumer, DurableSettings, Fetch, NewRecord, Options, Record, Start};

use crate::client_support::soon;
use crate::harness::Proxy;

pub async fn create(client: &Client, topic: &str, partitions: u32) {
    let settings = DurableSettings::default().partitions(partitions);
    soon(client.create_durable(topic, settings)).await.unwrap();
}

/// A client that crashes, as the broker sees it, when the proxy is cut.
pub async fn mortal(proxy: &Proxy) -> Client {
    let endpoint: trefoil::Endpoint = proxy.address().parse().unwrap();
    let options = Options::new("mortal").endpoint(endpoint).reconnect(false);
    soon(options.connect()).await.unwrap().0
}

pub async fn write(client: &Client, topic: &str, numbers: impl IntoIterator<Item = u64>) {
    let producer = soon(client.producer(topic)).await.unwrap();
    for number in numbers {
        let text = number.to_string();
        soon(producer.send(NewRecord::new(&text))).await.unwrap();
    }
    soon(producer.close()).await.unwrap();
}

pub fn number(record: &Record) -> u64 {
    str::from_utf8(record.data()).unwrap().parse().unwrap()
}

pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<u64> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        numbers.push(number(&soon(consumer.next()).await.unwrap()));
    }
    numbers
}

pub async fn read_all(client: &Client, topic: &str) -> Vec<Record> {
    let (mut records, mut fetch) = (Vec::new(), Fetch::start(Start::Oldest));
    loop {
        let page = soon(client.fetch(topic, fetch)).await.unwrap();
        if page.records.is_empty() {
            return records;
        }
        records.extend(page.records);
        fetch = Fetch::positions(page.next);
    }
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
