//! `trefoil topics write`: messages from the command line or from standard input.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::pin::{Pin, pin};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;
use trefoil::{Acks, Client, Error, NewRecord, Producer, ProducerOptions, Receipt, Written};
use trefoil_console::escaped;

use crate::output::counted;
use crate::remote::Remote;

/// Input waits while so many messages are not accounted for.
const MAX_RECEIPTS: usize = 100_000;
const MAX_RANGES_SHOWN: usize = 20;
/// Longer than an election takes.
const WARN_AFTER: Duration = Duration::from_secs(3);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    /// The topic's id
    topic: String,
    /// One message each
    #[arg(value_name = "MESSAGE")]
    messages: Vec<OsString>,
    /// The key of every message, which keeps them in one partition and in order
    #[arg(short, long)]
    key: Option<OsString>,
    /// When a message counts as written
    #[arg(long, value_name = "LEVEL", default_value = "quorum")]
    acks: AckLevel,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AckLevel {
    Arrival,
    Leader,
    Quorum,
    All,
}

pub async fn run(client: &Client, options: &Options, remote: &Remote) -> Result<()> {
    let acks = match options.acks {
        AckLevel::Arrival => Acks::Arrival,
        AckLevel::Leader => Acks::Leader,
        AckLevel::Quorum => Acks::Quorum,
        AckLevel::All => Acks::All,
    };
    let producer = client
        .producer(
            ProducerOptions::new(&options.topic)
                .acks(acks)
                .delivery_timeout(GIVE_UP_AFTER),
        )
        .await?;
    // A task of its own, because reading the input blocks this one.
    let warnings = tokio::spawn(warn_of_stalls(producer.clone()));
    let mut receipts = WriteTotals::default();
    let sent = send_all(&producer, options, client.max_data_bytes(), &mut receipts).await;
    // The receipts say the same, message by message.
    let _ = producer.close().await;
    warnings.abort();
    receipts.collect(0).await;
    let written = counted(receipts.written, "message");
    let (count, last) = (receipts.counted, receipts.last);
    if let Some(error) = &receipts.first_failure {
        let numbers = receipts.failed_numbers();
        bail!("wrote {written} of {count}; number {numbers} failed: {error}");
    }
    sent.with_context(|| format!("wrote {written}, and stopped at number {}", count + 1))?;
    let (partition, offset) = (last.map(|it| it.partition), last.and_then(|it| it.offset));
    let mut text = format!("Wrote {written} to \"{}\"", escaped(&options.topic));
    if let Some((partition, offset)) = partition.zip(offset) {
        let which = if receipts.written > 1 {
            "the last "
        } else {
            ""
        };
        text += &format!(", {which}at offset {offset} of partition {partition}");
    }
    let json = json!({"written": receipts.written, "partition": partition, "offset": offset});
    remote.print(text + "\n", json)
}

/// Warns once each time that messages wait long for their acknowledgement.
async fn warn_of_stalls(producer: Producer) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let mut flush = pin!(producer.flush());
        if tokio::time::timeout(WARN_AFTER, &mut flush).await.is_err() {
            let _ = writeln!(
                io::stderr(),
                "trefoil: no acknowledgement yet; trying for up to {} s. Storage may have no \
                 majority: see `trefoil cluster check`",
                GIVE_UP_AFTER.as_secs()
            );
            let _ = flush.await;
        }
    }
}

/// Stops once a message has failed.
async fn send_all(
    producer: &Producer,
    options: &Options,
    limit: usize,
    receipts: &mut WriteTotals,
) -> Result<()> {
    let key = options
        .key
        .as_ref()
        .map_or(&[][..], |key| key.as_encoded_bytes());
    let mut arguments = options.messages.iter().map(|text| text.as_encoded_bytes());
    let mut line = Vec::new();
    while receipts.first_failure.is_none() {
        let data = if options.messages.is_empty() {
            read_line(&mut line, limit)?
        } else {
            arguments.next()
        };
        let Some(data) = data else {
            break;
        };
        receipts
            .open
            .push_back(producer.send(NewRecord::new(data).key(key)).await?);
        receipts.collect(MAX_RECEIPTS).await;
    }
    Ok(())
}

fn read_line(line: &mut Vec<u8>, limit: usize) -> Result<Option<&[u8]>> {
    line.clear();
    let mut input = io::stdin().lock().take(limit as u64 + "\r\n".len() as u64);
    if input
        .read_until(b'\n', line)
        .context("cannot read standard input")?
        == 0
    {
        return Ok(None);
    }
    let data = line
        .strip_suffix(b"\r\n")
        .or(line.strip_suffix(b"\n"))
        .unwrap_or(line);
    ensure!(
        data.len() <= limit,
        "the line is over the broker's limit of {limit} bytes"
    );
    Ok(Some(data))
}

/// What became of the messages, which are numbered from 1.
#[derive(Default)]
struct WriteTotals {
    open: VecDeque<Receipt>,
    counted: u64,
    written: u64,
    last: Option<Written>,
    failed: Vec<(u64, u64)>,
    first_failure: Option<Error>,
}

impl WriteTotals {
    /// Counts the receipts that are ready, and waits until at most `keep` are left.
    async fn collect(&mut self, keep: usize) {
        while let Some(mut receipt) = self.open.pop_front() {
            let polled = Pin::new(&mut receipt).poll(&mut task::Context::from_waker(Waker::noop()));
            match polled {
                Poll::Ready(outcome) => self.count(outcome),
                Poll::Pending if self.open.len() >= keep => self.count(receipt.await),
                Poll::Pending => return self.open.push_front(receipt),
            }
        }
    }

    fn count(&mut self, outcome: Result<Written, Error>) {
        self.counted += 1;
        match outcome {
            Ok(written) => (self.written, self.last) = (self.written + 1, Some(written)),
            Err(error) => {
                self.first_failure.get_or_insert(error);
                match self.failed.last_mut() {
                    Some((_, last)) if *last + 1 == self.counted => *last = self.counted,
                    _ => self.failed.push((self.counted, self.counted)),
                }
            }
        }
    }

    fn failed_numbers(&self) -> String {
        let spell = |&(first, last): &(u64, u64)| match first == last {
            true => first.to_string(),
            false => format!("{first} to {last}"),
        };
        let mut ranges = self.failed.iter().map(spell);
        let shown = ranges.by_ref().take(MAX_RANGES_SHOWN).join(", ");
        shown + ranges.next().map_or("", |_| " and more")
    }
}
