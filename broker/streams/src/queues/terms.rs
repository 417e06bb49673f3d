//! What a client asks of a binding, and the filters that stand for it.

use std::collections::BTreeMap;

use bytes::Bytes;
use trefoil_core::model::{Binding, Filter, Principal, TopicId, stable_hash};

use super::addresses::pattern_for;
use super::exchange::{NOT_THE_DEFAULT, Reach};
use super::{Error, Exchange, ExchangeKind};

/// In a label, between a key and what stands for the arguments. No text has this byte.
const ARGUMENTS_MARK: u8 = 0xff;

/// Which messages of which exchange.
#[derive(Debug, Clone, Default)]
pub struct BindingTerms {
    pub exchange: String,
    pub key: Bytes,
    /// Their values as text. They tell bindings apart, and a headers exchange matches by them.
    pub arguments: BTreeMap<String, Option<Vec<u8>>>,
}

/// The key of a binding whose filter has none.
pub fn key_in(label: &Bytes) -> Bytes {
    label.slice(
        ..label
            .iter()
            .position(|&byte| byte == ARGUMENTS_MARK)
            .unwrap_or(label.len()),
    )
}

impl BindingTerms {
    pub fn new(exchange: &str, key: &[u8]) -> Self {
        Self {
            exchange: exchange.into(),
            key: Bytes::copy_from_slice(key),
            arguments: BTreeMap::new(),
        }
    }

    /// What may stand for these terms, as yet without a maker.
    pub(super) fn bindings(
        &self,
        exchange: &Exchange,
        target: &TopicId,
    ) -> Result<Vec<Binding>, Error> {
        let (key, host) = (&self.key, &exchange.host);
        let from = |source: &TopicId, filter, key: &[u8]| Binding {
            target: target.clone(),
            source: source.clone(),
            filter,
            label: self.label(key),
            maker: None,
        };
        Ok(match (&exchange.reach, exchange.settings.kind) {
            (Reach::Queues, _) => return Err(Error::Denied(NOT_THE_DEFAULT.into())),
            (Reach::AllTopics, _) => {
                let sources = [pattern_for(host, b"#"), pattern_for(host, key)];
                let by_topic = |source| from(source, Filter::TopicWords(key.clone()), &[]);
                let by_key = from(&host.other_keys(), Filter::KeyWords(key.clone()), &[]);
                (sources.iter().flatten().map(by_topic).chain([by_key])).collect()
            }
            (Reach::Topic(id), ExchangeKind::Direct) => {
                vec![from(id, Filter::Key(key.clone()), &[])]
            }
            (Reach::Topic(id), ExchangeKind::Topic) => {
                vec![from(id, Filter::KeyWords(key.clone()), &[])]
            }
            (Reach::Topic(id), ExchangeKind::Fanout) => vec![from(id, Filter::All, key)],
            (Reach::Topic(id), ExchangeKind::Headers) => vec![from(id, self.by_headers()?, key)],
        })
    }

    fn label(&self, key: &[u8]) -> Bytes {
        let mut label = key.to_vec();
        if !self.arguments.is_empty() {
            let all = self
                .arguments
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_deref()));
            if let Filter::Headers(encoded) = Filter::by_headers(true, all) {
                label.push(ARGUMENTS_MARK);
                label.extend(stable_hash(&encoded).to_be_bytes());
            }
        }
        label.into()
    }

    fn by_headers(&self) -> Result<Filter, Error> {
        const MODE: &str = "x-match";
        let (needs_all, with_x) = match self.arguments.get(MODE).and_then(Option::as_deref) {
            None | Some(b"all") => (true, false),
            Some(b"any") => (false, false),
            Some(b"all-with-x") => (true, true),
            Some(b"any-with-x") => (false, true),
            Some(_) => {
                return Err(Error::Precondition(
                    "x-match must be all, any, all-with-x or any-with-x".into(),
                ));
            }
        };
        let wanted = (self.arguments.iter())
            .filter(|(name, _)| *name != MODE && (with_x || !name.starts_with("x-")));
        Ok(Filter::by_headers(
            needs_all,
            wanted.map(|(name, value)| (name.as_str(), value.as_deref())),
        ))
    }
}

/// Those of [`BindingTerms::bindings`] that a principal gets. A key's words also fit ids that have dots of their
/// own, so whoever may not read all topics is bound to just the pattern that the key stands for.
pub fn permitted(principal: &Principal, all: Vec<Binding>) -> Result<Vec<Binding>, Error> {
    let (mut kept, mut refusals, mut has_topics) = (Vec::new(), Vec::new(), false);
    for binding in all {
        let is_by_topic = matches!(binding.filter, Filter::TopicWords(_));
        match principal.may_read(&binding.source) {
            Ok(()) if is_by_topic && has_topics => {}
            Ok(()) => {
                has_topics |= is_by_topic;
                kept.push(binding);
            }
            Err(why) => refusals.push(why),
        }
    }
    // The second names what the key asks for, if there are that many.
    match refusals.into_iter().take(2).next_back() {
        Some(why) if kept.is_empty() => Err(why.into()),
        _ => Ok(kept),
    }
}
