//! `trefoil topics read`: what a topic holds now, and with `--follow` what comes later.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::time::SystemTime;

use anyhow::Result;
use trefoil::{Client, ConsumerOptions, Fetch, Position, Start};

use super::records;
use crate::times::{parse_start, parse_time};

#[derive(clap::Args)]
pub struct Options {
    /// The topic's id
    topic: String,
    /// oldest, latest, an offset, a time (2026-03-01T08:00:00Z) or an age (10m)
    #[arg(long, value_name = "START", default_value = "oldest", value_parser = parse_start)]
    from: Start,
    /// Stop at this time or age
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "follow")]
    until: Option<SystemTime>,
    /// Read only the messages with this key
    #[arg(short, long)]
    key: Option<OsString>,
    /// Read only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,
    /// Go on waiting for new messages
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

pub async fn run(client: &Client, options: &Options, as_json: bool) -> Result<()> {
    if options.follow {
        let mut reading = ConsumerOptions::new(&options.topic).start(options.from);
        if let Some(partition) = options.partition {
            reading = reading.partition(partition);
        }
        if let Some(key) = &options.key {
            reading = reading.key(key.as_encoded_bytes());
        }
        return records::follow(client.consumer(reading).await?, options.limit, as_json).await;
    }
    let mut out = BufWriter::new(io::stdout());
    read_kept(client, options, as_json, &mut out).await?;
    Ok(out.flush()?)
}

async fn read_kept(
    client: &Client,
    options: &Options,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    // It stops at the present end, however fast the topic grows.
    let ends = client.details(&options.topic).await?.partitions;
    let has_more = |next: &Position| {
        let end = ends.get(next.partition as usize);
        end.is_none_or(|end| end.leader.is_none() || next.offset < end.latest)
    };
    let mut fetch = Fetch::start(options.from);
    if let Some(partition) = options.partition {
        fetch = fetch.partition(partition);
    }
    let mut left = options.limit.unwrap_or(usize::MAX);
    while left > 0 {
        if let Some(key) = &options.key {
            fetch = fetch.key(key.as_encoded_bytes());
        }
        if let Some(time) = options.until {
            fetch = fetch.until(time);
        }
        let mut page = client
            .fetch(&options.topic, fetch.max_records(left.min(10_000)))
            .await?;
        page.gaps.iter().copied().for_each(records::warn_of);
        for record in page.records.iter().take(left) {
            out.write_all(records::line(record, as_json).as_bytes())?;
        }
        left = left.saturating_sub(page.records.len());
        page.next.retain(has_more);
        if page.next.is_empty() || (page.records.is_empty() && page.gaps.is_empty()) {
            break;
        }
        fetch = Fetch::positions(page.next);
    }
    Ok(())
}
