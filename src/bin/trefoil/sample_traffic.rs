//! What keeps flowing through the demo's network, so that its web console has something to show.

use std::cell::Cell;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use trefoil::{
    Client, ConsumerOptions, DurableSettings, ErrorCode, NewRecord, Publish, Subscription,
};

const ROOMS: [&str; 3] = ["kitchen", "garage", "roof"];
const REGIONS: [&str; 3] = ["eu", "us", "asia"];
const ORDERS: &str = "orders";
/// The lagging group reads only this often.
const AUDIT_INTERVAL: Duration = Duration::from_secs(30);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Runs for ever. A flow whose topic is deleted says so and ends, and the others go on.
pub async fn flow([first, second, third]: [SocketAddr; 3]) {
    let orders_sent = Cell::new(0);
    tokio::join!(
        keep("sensors/#", || sensors(first)),
        keep("ticker", || ticker(second)),
        keep("sensors/#", || listen(second, "thermostat", &["sensors/#"])),
        keep("ticker", || listen(
            third,
            "dashboard",
            &["sensors/#", "ticker"]
        )),
        keep("ticker", || listen(first, "trader", &["ticker"])),
        keep(ORDERS, || orders([first, second, third], &orders_sent)),
        keep("shipping", || shipping(third, first)),
    );
    std::future::pending().await
}

/// Starts a flow again after each failure, such as a partition with no leader on a busy machine.
async fn keep<F: Future<Output = Result<()>>>(name: &str, flow: impl Fn() -> F) {
    let mut last = String::new();
    while let Err(error) = flow().await {
        let code = error.downcast_ref().and_then(trefoil::Error::code);
        // To start again would undo what somebody did in the web console.
        let is_deleted = matches!(
            code,
            Some(ErrorCode::TopicDoesNotExist | ErrorCode::GroupDoesNotExist)
        );
        let what = if is_deleted {
            "has ended"
        } else {
            "starts again"
        };
        let news = format!("The sample traffic on {name} {what}: {error}");
        if news != last {
            // Nobody may be reading any more.
            let _ = writeln!(io::stdout(), "{news}");
        }
        if is_deleted {
            return;
        }
        last = news;
        sleep(RESTART_PAUSE).await;
    }
}

async fn connect(broker: SocketAddr, name: &str) -> Result<Client> {
    Ok(Client::connect(&broker.to_string(), name).await?.0)
}

/// Goes between -1 and 1 once in so many seconds.
fn wave(since: Instant, seconds: f64) -> f64 {
    (since.elapsed().as_secs_f64() / seconds * std::f64::consts::TAU).sin()
}

/// Open live topics.
async fn sensors(broker: SocketAddr) -> Result<()> {
    let (client, start) = (connect(broker, "sensors").await?, Instant::now());
    let topics = ROOMS.map(|room| format!("sensors/{room}/temperature"));
    for topic in &topics {
        client.declare(topic).await?;
    }
    loop {
        for (topic, period) in topics.iter().zip([50.0, 80.0, 130.0]) {
            let celsius = (200.0 + 30.0 * wave(start, period)).round() / 10.0;
            let reading = json!({"celsius": celsius}).to_string();
            client.publish(topic, reading).await?;
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// An owned live topic, whose rate rises and falls.
async fn ticker(broker: SocketAddr) -> Result<()> {
    let (client, start) = (connect(broker, "market").await?, Instant::now());
    client.create("ticker", "Price Ticker").await?;
    loop {
        let price = (10_000.0 + 500.0 * wave(start, 17.0)).round() / 100.0;
        let quote = json!({"price": price}).to_string();
        client.publish("ticker", quote).await?;
        let per_second = 14.0 + 10.0 * wave(start, 40.0);
        sleep(Duration::from_secs_f64(1.0 / per_second)).await;
    }
}

async fn listen(broker: SocketAddr, name: &str, selectors: &[&str]) -> Result<()> {
    let (client, mut events) = Client::connect(&broker.to_string(), name).await?;
    for selector in selectors {
        client
            .subscribe(Subscription::new(*selector).wait())
            .await?;
    }
    while events.next().await.is_some() {}
    Ok(())
}

/// A durable topic, with one group that keeps up and one that lags.
async fn orders([first, second, third]: [SocketAddr; 3], sent: &Cell<usize>) -> Result<()> {
    let shop = connect(first, "shop").await?;
    let settings = DurableSettings::default().retention(Duration::from_secs(3600));
    shop.create_durable(ORDERS, settings).await?;
    let ordering = async {
        let producer = shop.producer(ORDERS).await?;
        for (number, region) in (1..).zip(REGIONS.iter().cycle()).skip(sent.get()) {
            sent.set(number);
            let order = json!({"order": number, "region": region}).to_string();
            let customer = format!("customer-{}", number % 20);
            let record = NewRecord::new(&order).key(&customer);
            producer.send(record).await?.await?;
            sleep(Duration::from_millis(400)).await;
        }
        Ok(())
    };
    let billing = read_orders(second, "billing", Duration::from_secs(1));
    let audit = read_orders(third, "audit", AUDIT_INTERVAL);
    tokio::try_join!(ordering, billing, audit).map(drop)
}

async fn read_orders(broker: SocketAddr, group: &str, pause: Duration) -> Result<()> {
    let client = connect(broker, group).await?;
    let options = ConsumerOptions::new(ORDERS).group(group).manual_commits();
    let mut consumer = client.consumer(options).await?;
    loop {
        sleep(pause).await;
        while let Ok(order) = timeout(Duration::from_millis(100), consumer.next()).await {
            order?;
        }
        consumer.commit().await?;
    }
}

/// An exchange that routes some of its messages to a queue, from which a worker takes them.
async fn shipping(sender: SocketAddr, worker: SocketAddr) -> Result<()> {
    let binding = json!({"exchange": "shipping", "queue": "parcels-eu", "key": "eu.*"});
    for (method, path, body) in [
        (
            "PUT",
            "exchanges/shipping",
            json!({"type": "topic", "durable": false}),
        ),
        ("PUT", "queues/parcels-eu", json!({"durable": false})),
        ("POST", "bindings", binding),
    ] {
        declare(sender, method, path, &body.to_string()).await?;
    }
    let sending = async {
        let client = connect(sender, "warehouse").await?;
        client.declare("shipping").await?;
        for (number, region) in (1u64..).zip(REGIONS.iter().cycle()) {
            let (parcel, key) = (json!({"parcel": number}), format!("{region}.parcel"));
            let parcel = parcel.to_string();
            client
                .send(&Publish::new("shipping", &parcel).key(&key))
                .await?;
            sleep(Duration::from_millis(300)).await;
        }
        Ok(())
    };
    tokio::try_join!(sending, take_parcels(worker)).map(drop)
}

async fn take_parcels(broker: SocketAddr) -> Result<()> {
    let client = connect(broker, "courier").await?;
    let options = ConsumerOptions::new("$queue/parcels-eu").group("queue");
    let mut consumer = client.consumer(options).await?;
    loop {
        let parcel = consumer.next().await?;
        sleep(Duration::from_millis(600)).await;
        consumer.done(&parcel)?;
    }
}

/// Asks as the web console does, since the native protocol declares no exchanges.
async fn declare(broker: SocketAddr, method: &str, path: &str, body: &str) -> Result<()> {
    let request = format!(
        "{method} /console/api/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut stream, mut answer) = (TcpStream::connect(broker).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    let said = answer.lines().last().unwrap_or_default();
    ensure!(answer.split(' ').nth(1) == Some("200"), "{said}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use trefoil::broker::{Broker, Config};

    use super::*;

    #[tokio::test]
    async fn a_flow_starts_again_after_a_failure_but_not_after_a_deletion() {
        let broker = Broker::start(Config::default());
        let (client, _) = broker.connect("shop").await.unwrap();
        let starts = Cell::new(0);
        let flow = || async {
            starts.set(starts.get() + 1);
            match starts.get() {
                1 => Err(trefoil::Error::Unavailable.into()),
                _ => Err(client.subscribe(ORDERS).await.unwrap_err().into()),
            }
        };
        timeout(Duration::from_secs(30), keep(ORDERS, flow))
            .await
            .unwrap();
        assert_eq!(starts.get(), 2);
    }
}
