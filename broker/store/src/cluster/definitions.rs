//! The definitions in the metadata: small named records, which may end with a topic.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::schema::DefinitionRow;
use crate::{StoredDefinition, TopicKey};

/// All of them travel in one snapshot.
pub const MAX_BYTES: usize = 48 << 20;
const ROW_BYTES: usize = 32;

impl From<StoredDefinition> for DefinitionRow {
    fn from(StoredDefinition { topic, name, value }: StoredDefinition) -> Self {
        let topic = topic.map_or(0, |key| key.0);
        Self { topic, name, value }
    }
}

impl From<DefinitionRow> for StoredDefinition {
    fn from(DefinitionRow { topic, name, value }: DefinitionRow) -> Self {
        let topic = (topic != 0).then_some(TopicKey(topic));
        Self { topic, name, value }
    }
}

/// A topic, or 0, and a name.
type DefinitionKey = (u64, Bytes);

/// Those that have changed since they were last followed. With none, any may have.
pub type Touched = Option<BTreeSet<DefinitionKey>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct StoredDefinitions {
    values: BTreeMap<DefinitionKey, Bytes>,
    bytes: usize,
}

fn cost(name: &Bytes, value: Option<&Bytes>) -> usize {
    value.map_or(0, |value| ROW_BYTES + name.len() + value.len())
}

impl StoredDefinitions {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn rows(&self) -> Vec<DefinitionRow> {
        let row = |((topic, name), value): (&(u64, Bytes), &Bytes)| DefinitionRow {
            topic: *topic,
            name: name.clone(),
            value: Some(value.clone()),
        };
        self.values.iter().map(row).collect()
    }

    /// Makes all of the changes, or none if there is no room for them.
    pub fn edit(&mut self, rows: Vec<DefinitionRow>, max_bytes: usize) -> Option<()> {
        let growth = rows.iter().map(|row| {
            let old = self.values.get(&(row.topic, row.name.clone()));
            cost(&row.name, row.value.as_ref()).saturating_sub(cost(&row.name, old))
        });
        let fits = self.bytes + growth.sum::<usize>() <= max_bytes;
        fits.then(|| rows.into_iter().for_each(|row| self.set(row)))
    }

    pub fn has(&self, row: &DefinitionRow) -> bool {
        self.values.get(&(row.topic, row.name.clone())) == row.value.as_ref()
    }

    pub fn set(&mut self, DefinitionRow { topic, name, value }: DefinitionRow) {
        self.bytes += cost(&name, value.as_ref());
        let old = match value {
            Some(value) => self.values.insert((topic, name.clone()), value),
            None => self.values.remove(&(topic, name.clone())),
        };
        self.bytes -= cost(&name, old.as_ref());
    }

    pub fn end_with(&mut self, topic: u64) {
        let range = (topic, Bytes::new())..(topic.saturating_add(1), Bytes::new());
        for ((_, name), value) in self.values.extract_if(range, |_, _| true) {
            self.bytes -= cost(&name, Some(&value));
        }
    }

    /// Becomes like `newer`, and gives the changes that this took, removals first.
    pub fn follow(&mut self, newer: &Self, touched: Touched) -> Vec<StoredDefinition> {
        let (mut removed, mut set) = (Vec::new(), Vec::new());
        if let Some(touched) = &touched {
            for key in touched {
                match newer.values.get(key) {
                    value if value == self.values.get(key) => {}
                    None => removed.push((key, None)),
                    value => set.push((key, value.cloned())),
                }
            }
        } else {
            let mut old = self.values.iter().peekable();
            for (key, value) in &newer.values {
                while let Some((gone, _)) = old.next_if(|(other, _)| *other < key) {
                    removed.push((gone, None));
                }
                if old.next_if(|(other, _)| *other == key) != Some((key, value)) {
                    set.push((key, Some(value.clone())));
                }
            }
            removed.extend(old.map(|(gone, _)| (gone, None)));
        }
        let changes = removed.into_iter().chain(set);
        let changes: Vec<_> = changes
            .map(|((topic, name), value)| StoredDefinition {
                topic: (*topic != 0).then_some(TopicKey(*topic)),
                name: name.clone(),
                value,
            })
            .collect();
        (changes.iter()).for_each(|change| self.set(change.clone().into()));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definition(topic: u64, name: &'static str, value: Option<&'static str>) -> StoredDefinition {
        StoredDefinition {
            topic: Some(TopicKey(topic)),
            name: name.into(),
            value: value.map(Bytes::from),
        }
    }

    #[test]
    fn a_follower_is_told_only_of_what_has_changed() {
        let (mut all, mut told) = (StoredDefinitions::default(), StoredDefinitions::default());
        let first = [(1, "a"), (2, "a"), (2, "b"), (3, "a")];
        let first = first.map(|(topic, name)| definition(topic, name, Some("x")));
        all.edit(first.clone().map(DefinitionRow::from).into(), MAX_BYTES)
            .unwrap();
        assert_eq!(told.follow(&all, None), first);
        all.end_with(2);
        all.set(definition(1, "a", Some("y")).into());
        let expected = [
            definition(2, "a", None),
            definition(2, "b", None),
            definition(1, "a", Some("y")),
        ];
        assert_eq!(told.follow(&all, None), expected);
        assert_eq!(told, all);
        let changes = [definition(3, "a", None), definition(1, "c", Some("z"))];
        changes.iter().for_each(|it| all.set(it.clone().into()));
        let touched = [(1, "a"), (1, "c"), (3, "a")].map(|(topic, name)| (topic, name.into()));
        assert_eq!(told.follow(&all, Some(touched.into())), changes);
        assert_eq!(told, all);
    }

    #[test]
    fn an_edit_that_does_not_fit_changes_nothing() {
        let mut large = definition(1, "b", None);
        large.value = Some(vec![0; MAX_BYTES].into());
        let mut all = StoredDefinitions::default();
        let rows = vec![definition(1, "a", Some("x")).into(), large.into()];
        assert!(all.edit(rows, MAX_BYTES).is_none());
        assert_eq!(all, StoredDefinitions::default());
    }
}
