//! One look at all the rows, at their home: it ends what has expired, and finds what the rest needs.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;

use bytes::Bytes;
use trefoil_adapter::mailboxes::{FIRST_NUMBER, MailboxProgress, Needs};
use trefoil_adapter::model::{Binding, BrokerId, TopicId};
use trefoil_adapter::table::Rows;

use super::registry;
use super::rows::{
    self, BINDINGS, HOLDERS, OTHERS, SHARES, SweepNotes, WILLS, number_for, number_in,
};
use super::wire::{self, Claim, Row};

/// About so many rows are looked at before other requests get a turn.
const TURN_ROWS: usize = 2048;

#[derive(Default)]
pub struct SessionSurvey {
    alive: Vec<BrokerId>,
    now_ms: u64,
    /// The client id after which it goes on.
    after: Option<Bytes>,
    /// The keys of the bindings that are in use.
    used: HashSet<Vec<u8>>,
    /// The labels of the bindings that existed before it began. In the end, those that have no row.
    pub labels: HashSet<u64>,
    /// Likewise the numbers of the shares' queues.
    pub shares: HashSet<u64>,
    pub needs: Needs,
    /// Of the sessions that may still have a topic of their own.
    pub unmigrated: HashMap<TopicId, MailboxProgress>,
    pub missing_bindings: Vec<Binding>,
    /// Those of clients whose brokers are lost.
    pub wills: Vec<Claim>,
    /// When the next session expires.
    pub next_expiry_ms: Option<u64>,
    /// How many have not expired.
    pub sessions: u64,
}

/// The topic that format 1 had for a session.
pub fn former_queue(number: u64) -> TopicId {
    TopicId::reserved(&format!("mqtt/queue/{number:016x}"))
}

impl SessionSurvey {
    pub fn new(alive: Vec<BrokerId>, now_ms: u64) -> Self {
        Self {
            alive,
            now_ms,
            ..Self::default()
        }
    }

    /// Looks at some sessions, and says whether there are more.
    pub fn go_on(&mut self, rows: &mut Rows, notes: &mut SweepNotes) -> bool {
        if self.after.is_none() {
            notes.given.clear();
        }
        let mut seen = 0;
        while seen < TURN_ROWS {
            let start = self
                .after
                .as_deref()
                .map_or(Bound::Unbounded, Bound::Excluded);
            let next = rows
                .all
                .range::<[u8], _>((start, Bound::Excluded(OTHERS)))
                .next();
            let Some((key, row)) = next.map(|(key, row)| (key.clone(), row.clone())) else {
                return false;
            };
            if let (Ok(client_id), Ok(row)) = (str::from_utf8(&key), wire::decode(row)) {
                seen += self.visit(rows, notes, client_id, row);
            }
            (seen, self.after) = (seen + 1, Some(key));
        }
        true
    }

    /// Answers how many subscriptions it has.
    fn visit(
        &mut self,
        rows: &mut Rows,
        notes: &mut SweepNotes,
        client_id: &str,
        mut row: Row,
    ) -> usize {
        if row.lease.has_expired(self.now_ms) {
            registry::end(rows, notes, client_id);
            return 1;
        }
        self.sessions += 1;
        let is_lost =
            row.lease.ended_ms.is_none() && !self.alive.contains(&BrokerId(row.lease.owner.broker));
        if is_lost || !row.subscriptions.is_empty() {
            row.lease.ended_ms = row.lease.ended_ms.or(is_lost.then_some(self.now_ms));
            if !row.subscriptions.is_empty() {
                registry::route(rows, notes, client_id, &mut row);
            }
            rows.set(client_id.as_bytes(), Some(wire::encode(&row)));
        }
        self.next_expiry_ms = self
            .next_expiry_ms
            .into_iter()
            .chain(row.lease.expiry_ms())
            .min();
        let (progress, all) = (
            row.progress(),
            rows::subscriptions_of(rows, row.lease.queue),
        );
        if progress.from < FIRST_NUMBER {
            let id = former_queue(row.lease.queue);
            self.needs
                .add(id.as_str(), progress.from, Some(progress.unread));
            self.unmigrated.insert(id, progress);
        }
        for it in all
            .iter()
            .filter(|it| it.qos > 0 || row.lease.ended_ms.is_none())
        {
            if let Some(since) = it.since {
                let unread = (it.qos > 0).then_some(since.max(progress.unread));
                self.needs.add(&it.filter, since.max(progress.from), unread);
                self.used.insert(rows::binding_key(&it.filter, client_id));
            }
        }
        all.len()
    }

    /// Makes the rows of bindings those that are in use.
    pub fn settle_bindings(&mut self, rows: &mut Rows, notes: &SweepNotes) {
        let mut unused = Vec::new();
        for (key, label) in rows
            .all
            .range::<[u8], _>((Bound::Included(BINDINGS), Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(BINDINGS))
        {
            if !self.used.contains(&key[..]) && !notes.given.contains(&key[..]) {
                unused.push(key.clone());
            } else if number_in(label).is_some_and(|it| self.labels.remove(&it)) {
                self.used.remove(&key[..]);
            }
        }
        unused.iter().for_each(|key| rows.set(key, None));
        for key in std::mem::take(&mut self.used) {
            let (label, text) = (
                number_for(rows, &key),
                String::from_utf8_lossy(&key[BINDINGS.len()..]),
            );
            if let Some((filter, user)) = text.split_once('\0') {
                let maker = (!user.is_empty()).then(|| user.into());
                self.missing_bindings
                    .extend(rows::mailbox_binding(filter, maker, label));
            }
        }
    }

    /// Deals with what the clients of lost brokers have left.
    pub fn settle_connections(&mut self, rows: &mut Rows) {
        let is_lost = |broker| !self.alive.contains(&BrokerId(broker));
        let orphans = rows.below(HOLDERS).filter_map(|(key, _)| {
            let end = key.iter().position(|byte| *byte == 0)?;
            let (filter, holder) = (&key[..end], &key[end + 1..]);
            (holder.len() == 16 && is_lost(number_in(holder)?))
                .then(|| ([HOLDERS, key].concat(), filter.to_vec()))
        });
        for (key, filter) in Vec::from_iter(orphans) {
            rows.set(&key, None);
            rows::end_if_unheld(rows, &filter);
        }
        for number in rows.below(SHARES).filter_map(|(_, it)| number_in(it)) {
            self.shares.remove(&number);
        }
        let claims = rows
            .below(WILLS)
            .flat_map(|(_, row)| wire::decode::<Claim>(row.clone()));
        self.wills = claims.filter(|it| is_lost(it.owner.broker)).collect();
    }
}
