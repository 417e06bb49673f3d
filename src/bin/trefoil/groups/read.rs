//! `trefoil groups read`: a member that prints each message, and only then counts it as handled.

use std::io::{self, Write};
use std::{num::NonZeroU32, pin::pin, time::Duration};

use anyhow::Result;
use tokio::time::sleep;
use trefoil::{Client, Consumer, ConsumerOptions, server};

use super::Name;
use crate::topics::records;

/// After so long without a message it asks whether any is left.
const QUIET: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    name: Name,
    /// Go on waiting for new messages
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u64>,
    /// How many messages may be sent ahead. More is faster, but a work queue's ack timeout runs
    /// while they wait [default: 4,096, or 16 in a work queue]
    #[arg(long, value_name = "N", conflicts_with = "limit")]
    prefetch: Option<NonZeroU32>,
}

pub async fn run(client: &Client, options: &Options, as_json: bool) -> Result<()> {
    let Name { topic, group } = &options.name;
    let mut reading = ConsumerOptions::new(topic).group(group);
    let mut left = options.limit.unwrap_or(u64::MAX);
    if left == 0 {
        return Ok(());
    }
    // A work queue would count a try for each message sent ahead and never printed.
    if options.limit.is_some()
        && client
            .group(topic, group)
            .await
            .is_ok_and(|group| group.settings.queue.is_some())
    {
        reading = reading.prefetch(1);
    }
    if let Some(records) = options.prefetch {
        reading = reading.prefetch(records.get());
    }
    let mut consumer = client.consumer(reading).await?;
    let mut stopped = pin!(server::stop_signal()?);
    while left > 0 {
        let record = tokio::select! {
            biased;
            () = &mut stopped => break,
            record = records::next(&mut consumer) => record?,
            () = sleep(QUIET), if !options.follow => {
                if is_caught_up(client, &options.name, &consumer).await? {
                    break;
                }
                continue;
            }
        };
        io::stdout().write_all(records::line(&record, as_json).as_bytes())?;
        if consumer.is_queue() {
            consumer.done(&record)?;
        }
        left -= 1;
    }
    Ok(consumer.close().await?)
}

/// Whether all that is left is in other members' hands.
async fn is_caught_up(client: &Client, name: &Name, consumer: &Consumer) -> Result<bool> {
    let mut group = client.group(&name.topic, &name.group).await?;
    let own = consumer.id();
    (group.members).retain(|member| Some(&member.consumer) != own.as_ref());
    if consumer.is_queue() {
        return Ok(group.lag() <= group.members.iter().map(|member| member.unsettled).sum());
    }
    let taken = Vec::from_iter(group.members.iter().flat_map(|member| &member.partitions));
    Ok((group.partitions.iter()).all(|of| of.lag == 0 || taken.contains(&&of.partition)))
}
