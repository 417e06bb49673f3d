//! Stored messages as lines of text or of JSON.

use std::io::{self, BufWriter, Write};

use jiff::Timestamp;
use serde_json::{Value, json};
use trefoil::{Consumer, Error, Gap, Record, Result};
use trefoil_console::push_escaped;

use crate::output::json_line;

pub fn line(record: &Record, as_json: bool) -> String {
    if as_json {
        return json_line(&json(record));
    }
    let time = Timestamp::from_nanosecond(record.timestamp().into()).unwrap_or_default();
    let mut line = format!("{}:{}\t{time:.3}\t", record.partition(), record.offset());
    if let Some(source) = record.topic() {
        push_escaped(&mut line, source.as_bytes());
        line.push('\t');
    }
    push_escaped(&mut line, record.key());
    // A null has no column, which tells it from an empty value.
    line.extend((!record.is_null()).then_some('\t'));
    push_escaped(&mut line, record.data());
    line + "\n"
}

fn json(record: &Record) -> Value {
    let headers = record
        .headers()
        .map(|(name, value)| json!([name, text_or_bytes(value)]));
    let mut json = json!({
        "partition": record.partition(),
        "offset": record.offset(),
        "timestamp": record.timestamp(),
        "key": record.has_key().then(|| text_or_bytes(record.key())),
        "message": (!record.is_null()).then(|| text_or_bytes(record.data())),
        "headers": headers.collect::<Value>(),
        "publisher": record.publisher(),
    });
    if let Some(source) = record.topic() {
        json["topic"] = source.into();
    }
    if record.tries() > 0 {
        json["tries"] = record.tries().into();
    }
    json
}

fn text_or_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from)
}

pub fn warn_of(gap: Gap) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "trefoil: {}", Error::Gap(gap));
}

/// Prints what a consumer gets, until so many have come.
pub async fn follow(
    mut consumer: Consumer,
    limit: Option<usize>,
    as_json: bool,
) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    for _ in 0..limit.unwrap_or(usize::MAX) {
        let record = tokio::select! {
            biased;
            record = next(&mut consumer) => record?,
            // Reached only when there is nothing to print at once.
            Err(error) = async { out.flush() } => return Err(error.into()),
        };
        out.write_all(line(&record, as_json).as_bytes())?;
    }
    Ok(out.flush()?)
}

/// The next message, after a warning for each gap before it. Safe to cancel.
pub async fn next(consumer: &mut Consumer) -> Result<Record> {
    loop {
        match consumer.next().await {
            Err(Error::Gap(gap)) => warn_of(gap),
            other => return other,
        }
    }
}
