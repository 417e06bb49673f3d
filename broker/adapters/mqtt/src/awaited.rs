//! Packet ids that wait for an answer. The broker picks them, and picks only those whose slot is
//! free, so this table needs neither hashing nor probing.

const KEPT_SLOTS: usize = 16;

#[derive(Default)]
pub struct AwaitedIds {
    /// An id and the first byte of the packet that it waits for, or zeros. At most half are used.
    slots: Vec<(u16, u8)>,
    count: usize,
}

impl AwaitedIds {
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    fn slot(&self, id: u16) -> usize {
        usize::from(id) & self.slots.len().wrapping_sub(1)
    }

    #[inline]
    pub fn has_room_for(&self, id: u16) -> bool {
        self.slots.get(self.slot(id)).is_none_or(|it| it.0 == 0)
    }

    /// There must be [room](Self::has_room_for) for the id.
    #[inline]
    pub fn insert(&mut self, id: u16, first: u8) {
        if 2 * self.count >= self.slots.len() {
            self.grow();
        }
        let slot = self.slot(id);
        self.slots[slot] = (id, first);
        self.count += 1;
    }

    /// Ids that had slots of their own still do in twice as many.
    #[cold]
    fn grow(&mut self) {
        let larger = vec![(0, 0); (2 * self.slots.len()).max(KEPT_SLOTS)];
        for entry in std::mem::replace(&mut self.slots, larger) {
            if entry.0 != 0 {
                let slot = self.slot(entry.0);
                self.slots[slot] = entry;
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, id: u16) -> Option<u8> {
        let slot = self.slot(id);
        let entry = (self.slots.get_mut(slot)).filter(|it| it.0 == id && id != 0)?;
        let (_, first) = std::mem::take(entry);
        self.count -= 1;
        if self.count == 0 && self.slots.len() > KEPT_SLOTS {
            self.slots = Vec::new();
        }
        Some(first)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_keeps_what_a_map_would_while_some_ids_are_never_answered() {
        let (mut table, mut model) = (AwaitedIds::default(), BTreeMap::new());
        for (step, id) in (1..=u16::MAX).cycle().take(200_000).enumerate() {
            if table.has_room_for(id) {
                table.insert(id, step as u8);
                assert_eq!(model.insert(id, step as u8), None);
            }
            let answered = id.wrapping_sub(300);
            if answered % 97 != 0 {
                assert_eq!(table.remove(answered), model.remove(&answered));
            }
            assert_eq!(table.len(), model.len());
        }
        for (id, first) in model {
            assert_eq!(table.remove(id), Some(first));
        }
        assert_eq!((table.remove(0), table.slots.len()), (None, 0));
    }
}
