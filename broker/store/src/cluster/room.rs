//! What nearly full disks mean for a shard: who should lead it, and whether it takes messages.
//!
//! A follower cannot turn entries down without holding acknowledgements and deletes up too. So the
//! leader refuses messages before they eat the reserve of replicas that a majority needs.

use std::collections::BTreeSet;

use super::is_majority;
use super::member::ClusterNode;
use crate::StoreId;
use crate::consensus::GroupHandle;
use crate::schema::Room;

impl ClusterNode {
    /// `None` for a store that is down.
    fn room_of(&self, store: StoreId) -> Option<Room> {
        if store == self.id {
            return Some(self.shards.room());
        }
        let view = self.roster.view();
        let card = view.card_of(view.members_up.get(&store)?.id)?;
        Some(card.room())
    }

    /// Whether leadership may go back to this store without having to leave it again soon.
    pub(super) fn has_plenty_of_room(&self, store: StoreId) -> bool {
        self.room_of(store) == Some(Room::Plenty)
    }

    /// The voters that have room for messages, unless full disks leave no majority of them.
    fn voters_with_room(&self, group: &GroupHandle) -> Option<BTreeSet<StoreId>> {
        let mut voters = group.status().borrow().voters.clone();
        let count = voters.len();
        let is_any_full = (voters.iter()).any(|&store| self.room_of(store) == Some(Room::Full));
        voters.retain(|&store| self.room_of(store).is_some_and(|room| room != Room::Full));
        (!is_any_full || is_majority(voters.len(), count)).then_some(voters)
    }

    pub(super) fn note_room(&self, number: u32, group: &GroupHandle) {
        (self.shards).set_majority_full(number, self.voters_with_room(group).is_none());
    }

    /// As a leader whose disk is full, hands over if a majority can go on without it.
    pub(super) async fn hand_over_if_full(&self, group: &GroupHandle) -> Option<()> {
        (self.shards.room() == Room::Full).then_some(())?;
        self.hand_to_one_of(group, self.voters_with_room(group)?)
            .await
    }
}
