//! The tables of arguments that methods carry. As in RabbitMQ, unknown names do nothing.

use std::ops::RangeInclusive;

use amq_protocol::types::generation::gen_value;
use amq_protocol::types::{AMQPValue, FieldTable};
use trefoil_adapter::queues::BindingTerms;

use super::exception::{Exception, PRECONDITION_FAILED};
use super::fields::FieldReader;

/// A binding's terms. Its arguments become text as a message's headers do.
pub fn terms(exchange: &str, key: &[u8], all: &FieldTable) -> BindingTerms {
    let text = |value: &AMQPValue| {
        let encoded = gen_value(value)(Vec::new().into()).ok()?.write;
        let value = FieldReader(&encoded).value().filter(|it| it.kind != b'V')?;
        Some(value.text().unwrap_or(value.bytes.into()).into_owned())
    };
    let arguments = all
        .inner()
        .iter()
        .map(|(name, value)| (name.to_string(), text(value)));
    BindingTerms {
        arguments: arguments.collect(),
        ..BindingTerms::new(exchange, key)
    }
}

fn value_of<'a>(all: &'a FieldTable, name: &str) -> Option<&'a AMQPValue> {
    (all.inner().get(name)).filter(|value| !matches!(value, AMQPValue::Void))
}

pub fn argument<T>(
    all: &FieldTable,
    name: &str,
    kind: &str,
    convert: impl Fn(&AMQPValue) -> Option<T>,
) -> Result<Option<T>, Exception> {
    let invalid = || PRECONDITION_FAILED.because(format_args!("{name} must be {kind}"));
    (value_of(all, name).map(|value| convert(value).ok_or_else(invalid))).transpose()
}

pub fn text(all: &FieldTable, name: &str) -> Result<Option<String>, Exception> {
    let as_text =
        |value: &AMQPValue| String::from_utf8(value.as_long_string()?.as_bytes().into()).ok();
    argument(all, name, "a string", as_text)
}

pub fn integer<T>(
    all: &FieldTable,
    name: &str,
    range: RangeInclusive<T>,
) -> Result<Option<T>, Exception>
where
    T: TryFrom<i64> + PartialOrd + std::fmt::Display,
{
    let kind = format!("an integer from {} to {}", range.start(), range.end());
    argument(all, name, &kind, |value| {
        T::try_from(as_integer(value)?)
            .ok()
            .filter(|it| range.contains(it))
    })
}

/// What the argument's word stands for, among these.
pub fn choice<T: Copy>(
    all: &FieldTable,
    name: &str,
    words: &[(&str, T)],
) -> Result<Option<T>, Exception> {
    let kind = format!(
        "one of {:?}",
        Vec::from_iter(words.iter().map(|(word, _)| word))
    );
    argument(all, name, &kind, |value| {
        let given = value.as_long_string()?.as_bytes();
        words
            .iter()
            .find(|(word, _)| word.as_bytes() == given)
            .map(|(_, meaning)| *meaning)
    })
}

fn as_integer(value: &AMQPValue) -> Option<i64> {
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
