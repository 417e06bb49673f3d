//! `trefoil demo`: a whole network inside this process, with real messages crossing it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::time::timeout;
use trefoil::broker::{Broker, Config, Listen};
use trefoil::load::next_message;
use trefoil::{Client, Events, server};
use trefoil_directory::Directory;

use crate::{invocation, sample_traffic};

const TOPIC_ID: &str = "news";
const TOPIC_NAME: &str = "World News";
const MESSAGES: [&str; 3] = [
    "hello",
    "one publish reaches both brokers",
    "once each, and in order",
];
const SHOWING_LIMIT: Duration = Duration::from_secs(30);

/// As `println!`, but a closed pipe is an error rather than a panic.
macro_rules! say {
    ($($text:tt)*) => {
        writeln!(io::stdout(), $($text)*)
    };
}

#[derive(clap::Args)]
pub struct Options {
    /// Exit after the showing, rather than stay up until Ctrl-C
    #[arg(long)]
    once: bool,
}

#[tokio::main]
pub async fn run(options: &Options) -> Result<()> {
    let stop = server::stop_signal()?;
    let mut network = DemoNetwork::start().await?;
    let outcome = tokio::select! {
        () = stop => Ok(()),
        outcome = present(&mut network, options) => outcome,
    };
    network.stop().await;
    match outcome {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

struct DemoNetwork {
    directory: Directory,
    brokers: Vec<Broker>,
    /// Holds the brokers' data folders, and goes with them.
    folder: TempDir,
}

impl DemoNetwork {
    async fn start() -> Result<Self> {
        Ok(Self {
            directory: Directory::start(trefoil_directory::Config::new(0)).await?,
            brokers: Vec::new(),
            folder: tempfile::tempdir().context("cannot make a temporary folder")?,
        })
    }

    /// Returns once the new broker has linked to those that the directory lists.
    async fn add_broker(&mut self) -> Result<SocketAddr> {
        let mut listen = Listen::port(0);
        listen.directory = Some(self.directory.address().into());
        let broker = Broker::start(Config::default());
        let name = self.brokers.len().to_string();
        broker.store_in(self.folder.path().join(name)).await?;
        let address = broker.listen(listen).await?;
        broker.ready().await;
        self.brokers.push(broker);
        say!("  broker {}   {address}", self.brokers.len())?;
        Ok(address)
    }

    async fn stop(self) {
        for broker in self.brokers {
            broker.shutdown().await;
        }
        self.directory.stop().await;
    }
}

async fn present(network: &mut DemoNetwork, options: &Options) -> Result<()> {
    let directory = network.directory.address();
    say!("A directory, and three brokers that find each other through it:\n")?;
    say!("  directory  {directory}")?;
    let brokers = [
        network.add_broker().await?,
        network.add_broker().await?,
        network.add_broker().await?,
    ];
    timeout(SHOWING_LIMIT, show(brokers))
        .await
        .with_context(|| format!("the messages did not cross within {SHOWING_LIMIT:?}"))??;
    if options.once {
        say!("\nWithout --once, the network stays up, with a web console, for you to join.")?;
        return Ok(());
    }
    invite(brokers[0], directory)?;
    sample_traffic::flow(brokers).await;
    Ok(())
}

/// Publishes on the first broker, and prints what arrives on the other two.
async fn show([first, second, third]: [SocketAddr; 3]) -> Result<()> {
    let (alice, _) = Client::connect(&first.to_string(), "alice").await?;
    alice.create(TOPIC_ID, TOPIC_NAME).await?;
    say!("\nalice, on broker 1, creates the topic {TOPIC_ID} ({TOPIC_NAME})")?;
    let mut readers = [
        DemoSubscriber::subscribe("bob", 2, second).await?,
        DemoSubscriber::subscribe("carol", 3, third).await?,
    ];
    for text in MESSAGES {
        say!("\nalice publishes: {text}")?;
        alice.publish(TOPIC_ID, text).await?;
        for reader in &mut readers {
            reader.print_next().await?;
        }
    }
    for reader in readers {
        reader.client.close().await?;
    }
    alice.delete(TOPIC_ID).await?;
    Ok(alice.close().await?)
}

struct DemoSubscriber {
    label: String,
    client: Client,
    events: Events,
}

impl DemoSubscriber {
    async fn subscribe(name: &str, broker: u8, address: SocketAddr) -> Result<Self> {
        let (client, events) = Client::connect(&address.to_string(), name).await?;
        client.subscribe(TOPIC_ID).await?;
        let label = format!("{name}, on broker {broker},");
        say!("{label} subscribes")?;
        Ok(Self {
            label,
            client,
            events,
        })
    }

    async fn print_next(&mut self) -> Result<()> {
        let (label, message) = (&self.label, next_message(&mut self.events).await?);
        let (text, from) = (message.data().escape_ascii(), message.publisher());
        Ok(say!("  {label:<19} receives: {text} (from {from})")?)
    }
}

fn invite(broker: SocketAddr, directory: SocketAddr) -> io::Result<()> {
    let publisher = invocation::console("publisher")?;
    let subscriber = invocation::console("subscriber")?;
    say!(
        "
Sample traffic keeps flowing. See it in the web console:

  http://{broker}/

Join in from two other terminals:

  {publisher} dave {} {}
  {subscriber} erin -d {directory}

As dave, type `create t1 Chat`; as erin, `sub t1`; then as dave, `publish t1 hello`.
Press Ctrl-C to stop the network.",
        broker.ip(),
        broker.port()
    )
}
