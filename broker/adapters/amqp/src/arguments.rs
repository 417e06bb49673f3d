//! The tables of arguments that methods carry: reading those that we act on, and refusing the rest.

use amq_protocol::types::{AMQPValue, FieldTable};

use super::exception::{Exception, PRECONDITION_FAILED};

/// Refuses the names that RabbitMQ or its plugins may act on, except the `known` ones.
pub fn refuse_others(all: &FieldTable, known: &[&str]) -> Result<(), Exception> {
    refuse(all, |name| {
        (name.starts_with("x-") || name == "alternate-exchange") && !known.contains(&name)
    })
}

/// RabbitMQ tells bindings apart by their arguments, whatever their names.
pub fn refuse_all(all: &FieldTable) -> Result<(), Exception> {
    refuse(all, |_| true)
}

fn refuse(all: &FieldTable, is_refused: impl Fn(&str) -> bool) -> Result<(), Exception> {
    let mut names = all.inner().keys().map(|name| name.as_str());
    match names.find(|name| is_refused(name) && value_of(all, name).is_some()) {
        Some(name) => {
            Err(PRECONDITION_FAILED.because(format_args!("the argument {name:?} is not supported")))
        }
        None => Ok(()),
    }
}

fn value_of<'a>(all: &'a FieldTable, name: &str) -> Option<&'a AMQPValue> {
    (all.inner().get(name)).filter(|value| !matches!(value, AMQPValue::Void))
}

pub fn argument<T>(
    all: &FieldTable,
    name: &str,
    kind: &str,
    convert: fn(&AMQPValue) -> Option<T>,
) -> Result<Option<T>, Exception> {
    let invalid = || PRECONDITION_FAILED.because(format_args!("{name} must be {kind}"));
    (value_of(all, name).map(|value| convert(value).ok_or_else(invalid))).transpose()
}

pub fn as_text(value: &AMQPValue) -> Option<String> {
    let text = str::from_utf8(value.as_long_string()?.as_bytes());
    text.ok().map(str::to_owned)
}

pub fn as_integer(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(number) => number.into(),
        AMQPValue::ShortShortUInt(number) => number.into(),
        AMQPValue::ShortInt(number) => number.into(),
        AMQPValue::ShortUInt(number) => number.into(),
        AMQPValue::LongInt(number) => number.into(),
        AMQPValue::LongUInt(number) => number.into(),
        AMQPValue::LongLongInt(number) => number,
        _ => return None,
    })
}
