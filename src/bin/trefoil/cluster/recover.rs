//! `trefoil cluster recover`.

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use trefoil_console::escaped;
use trefoil_proto::admin::{RecoverRequest, Recovery, ShardLoss};

use crate::admin::{AdminClient, Report};
use crate::output::{counted, moment};
use crate::progress::ProgressLine;

const NAMED_TOPICS: usize = 3;

pub async fn run(asked: &AdminClient, is_confirmed: bool) -> Result<Report> {
    let _progress = ProgressLine::spinner("recovering");
    let recovery = asked
        .call(async |mut admin| admin.recover(RecoverRequest { is_confirmed }).await)
        .await?;
    let Recovery {
        survivors,
        lost,
        shards,
    } = &recovery;
    let names = |all: &[String]| all.iter().map(escaped).join(", ");
    let mut text = format!(
        "Surviving: {}\nLost:      {}\n\n",
        names(survivors),
        names(lost)
    );
    text.extend(shards.iter().map(describe));
    text += match is_confirmed {
        true => {
            "\nStorage takes writes again. Start the lost brokers with empty data folders, and restart consumers \
                 that keep their own offsets.\n"
        }
        false => {
            "\nTopics, bindings and users that were changed while the survivors were away may be lost too. A lost broker \
                  that returns has its data set aside.\nIf any of them still has its folder, start it instead. Nothing has \
                  been changed; --yes recovers.\n"
        }
    };
    Ok((
        text,
        json!({"recovered": is_confirmed, "survivors": survivors, "lost": lost, "shards": shards}),
    ))
}

fn describe(
    ShardLoss {
        shard,
        survivor,
        last_write_ns,
        topics,
    }: &ShardLoss,
) -> String {
    if topics.is_empty() {
        return String::new();
    }
    let named = topics
        .iter()
        .sorted_by_key(|it| it.starts_with('_'))
        .take(NAMED_TOPICS)
        .map(|it| format!("\"{}\"", escaped(it)))
        .join(", ");
    let more = if topics.len() > NAMED_TOPICS {
        ", ..."
    } else {
        ""
    };
    let topics = format!(
        "parts of {} ({named}{more})",
        counted(topics.len() as u64, "topic")
    );
    let loss = match (survivor.as_ref().map(escaped), *last_write_ns) {
        (None, _) => "No copy is left: ALL of those messages and commits are lost".into(),
        (Some(broker), 0) => {
            format!("{broker} has no message of it; any that was acknowledged is lost")
        }
        (Some(broker), time) => format!(
            "{broker} has it up to {}; what was acknowledged later is lost",
            moment(time)
        ),
    };
    format!("Shard {shard} has {topics}. {loss}.\n")
}
