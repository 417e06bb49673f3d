//! Stored messages as lines of text or of JSON.

use std::io::{self, Write};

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
    push_escaped(&mut line, record.key());
    line.push('\t');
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
        "key": Some(record.key()).filter(|key| !key.is_empty()).map(text_or_bytes),
        "message": text_or_bytes(record.data()),
        "headers": headers.collect::<Value>(),
        "publisher": record.publisher(),
    });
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

/// The next message, after a warning for each gap before it. Safe to cancel.
pub async fn next(consumer: &mut Consumer) -> Result<Record> {
    loop {
        match consumer.next().await {
            Err(Error::Gap(gap)) => warn_of(gap),
            other => return other,
        }
    }
}
