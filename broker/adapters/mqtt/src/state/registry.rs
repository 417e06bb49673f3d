//! The rules at the home of the [rows](super::rows).

use bytes::Bytes;
use trefoil_adapter::mailboxes::FIRST_NUMBER;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::table::Rows;

use super::super::filter::is_shared;
use super::super::marks::now_ms;
use super::rows::{SubscriptionHolder, SweepNotes, WILLS, put, subscriptions_of};
use super::wire::{
    self, Change, Claim, Edited, FilterEdit, Opened, Owner, Row, RowHead, SessionHead,
};

/// Beyond this there are no new sessions, subscriptions or wills. Sessions that exist may grow by half.
const MAX_MIB: usize = 256;

fn lease_of(rows: &Rows, client_id: &str) -> Option<SessionHead> {
    Some(
        wire::decode::<RowHead>(rows.all.get(client_id.as_bytes())?.clone())
            .ok()?
            .lease,
    )
}

fn check_room(bytes: usize, limit_mib: usize) -> Result<(), Refusal> {
    let full = Refusal::Full {
        what: "MiB of MQTT sessions, subscriptions and wills",
        limit: MAX_MIB,
    };
    (bytes <= limit_mib << 20).then_some(()).ok_or(full)
}

/// Gives the session to a new connection. The answer is empty if there is none and none is wanted.
pub fn open(rows: &mut Rows, notes: &mut SweepNotes, change: Change) -> Result<Bytes, Refusal> {
    let (client_id, asked) = (change.client_id.as_str(), change.row.lease);
    forget_wills_before(rows, client_id, asked.owner);
    let old = rows
        .all
        .get(client_id.as_bytes())
        .cloned()
        .map(wire::decode::<Row>)
        .transpose()?;
    let mut row = match old {
        Some(old) if old.lease.owner == asked.owner => old,
        Some(old) if !change.clean_start && !old.lease.has_expired(now_ms()) => Row {
            lease: SessionHead {
                version: old.lease.version.saturating_add(1),
                queue: old.lease.queue,
                ..asked
            },
            ..old
        },
        _ => {
            if old.is_none() && asked.expiry_s > 0 {
                check_room(rows.bytes, MAX_MIB)?;
            }
            end(rows, notes, client_id);
            if asked.expiry_s == 0 {
                return Ok(Bytes::new());
            }
            Row {
                next: FIRST_NUMBER,
                ..change.row
            }
        }
    };
    let subscriptions = route(rows, notes, client_id, &mut row);
    rows.set(client_id.as_bytes(), Some(wire::encode(&row)));
    Ok(wire::encode(&Opened { row, subscriptions }))
}

/// Gives each subscription its row and its route, also those that format 1 kept in the session's row.
/// If any needs the mailbox, those at QoS 0 use it too, and so keep their order with the others.
pub fn route(
    rows: &mut Rows,
    notes: &mut SweepNotes,
    client_id: &str,
    row: &mut Row,
) -> Vec<wire::Routed> {
    let queue = row.lease.queue;
    let mut all = subscriptions_of(rows, queue);
    all.append(&mut row.subscriptions);
    let has_mailbox = all.iter().any(wire::Subscription::is_kept);
    let add = |mut it: wire::Subscription| {
        it.since = (has_mailbox && !is_shared(&it.filter)).then_some(it.since());
        SubscriptionHolder::Persistent { queue, client_id }
            .add(rows, notes, it)
            .0
    };
    all.into_iter().map(add).collect()
}

/// Removes a session. The sweep removes the bindings and queues that nobody else needs.
pub fn end(rows: &mut Rows, notes: &mut SweepNotes, client_id: &str) {
    let Some(SessionHead { queue, .. }) = lease_of(rows, client_id) else {
        return;
    };
    let all = subscriptions_of(rows, queue);
    notes.ended_queues += usize::from(all.iter().any(wire::Subscription::is_kept));
    for subscription in all {
        SubscriptionHolder::Persistent { queue, client_id }.remove(rows, &subscription.filter);
    }
    rows.set(client_id.as_bytes(), None);
}

pub fn save(rows: &mut Rows, Change { client_id, row, .. }: Change) -> Result<Bytes, Refusal> {
    let (key, old) = (client_id.as_bytes(), lease_of(rows, &client_id));
    let old = (old.filter(|old| old.owner == row.lease.owner)).ok_or(Refusal::Fenced)?;
    if row.lease.version > old.version {
        let row = wire::encode(&row);
        check_room(
            rows.bytes + Rows::cost(key, &row) - rows.cost_of(key),
            MAX_MIB * 3 / 2,
        )?;
        rows.set(key, Some(row));
    }
    Ok(Bytes::new())
}

pub fn discard(
    rows: &mut Rows,
    notes: &mut SweepNotes,
    Change { client_id, row, .. }: &Change,
) -> Bytes {
    forget_wills_before(rows, client_id, row.lease.owner);
    if lease_of(rows, client_id).is_some_and(|old| old.owner < row.lease.owner) {
        end(rows, notes, client_id);
    }
    Bytes::new()
}

pub fn edit(rows: &mut Rows, notes: &mut SweepNotes, edit: FilterEdit) -> Result<Bytes, Refusal> {
    let client_id = edit.client_id.as_str();
    let holder = match edit.queue {
        None => SubscriptionHolder::Clean(edit.owner),
        Some(queue) if lease_of(rows, client_id).is_some_and(|it| it.owner == edit.owner) => {
            SubscriptionHolder::Persistent { queue, client_id }
        }
        Some(_) => return Err(Refusal::Fenced),
    };
    if edit.remove.is_empty() {
        let more: usize = edit
            .add
            .iter()
            .map(|it| 2 * Rows::cost(it.filter.as_bytes(), it.filter.as_bytes()))
            .sum();
        check_room(rows.bytes + more, MAX_MIB)?;
    }
    let mut edited = Edited::default();
    for filter in &edit.remove {
        edited.ended_shares.extend(holder.remove(rows, filter));
    }
    for mut subscription in edit.add {
        if let Some(old) = holder.find(rows, &subscription.filter) {
            subscription.since = old.since.or(subscription.since);
            edited.replaced.push(old);
        }
        let (routed, ended) = holder.add(rows, notes, subscription);
        edited.added.push(routed);
        edited.ended_shares.extend(ended);
    }
    Ok(wire::encode(&edited))
}

fn will_of(rows: &Rows, client_id: &str) -> (Vec<u8>, Option<Owner>) {
    let key = [WILLS, client_id.as_bytes()].concat();
    let claim = rows
        .all
        .get(&key[..])
        .and_then(|it| wire::decode::<Claim>(it.clone()).ok());
    (key, claim.map(|it| it.owner))
}

pub fn keep_will(rows: &mut Rows, claim: &Claim) -> Result<Bytes, Refusal> {
    let ((key, owner), row) = (will_of(rows, &claim.client_id), wire::encode(claim));
    if owner <= Some(claim.owner) {
        check_room(
            rows.bytes + Rows::cost(&key, &row) - rows.cost_of(&key),
            MAX_MIB,
        )?;
        put(rows, &key, Some(row));
    }
    Ok(Bytes::new())
}

/// Empty unless this connection's will is stored.
pub fn find_will(rows: &Rows, claim: &Claim) -> Bytes {
    match will_of(rows, &claim.client_id).1 == Some(claim.owner) {
        true => Bytes::from_static(&[1]),
        false => Bytes::new(),
    }
}

/// Answers as [`find_will`] did before.
pub fn forget_will(rows: &mut Rows, claim: &Claim) -> Bytes {
    let found = find_will(rows, claim);
    if !found.is_empty() {
        rows.set(&will_of(rows, &claim.client_id).0, None);
    }
    found
}

/// The client has returned. The broker of its earlier connection deals with that one's will, if it is alive.
fn forget_wills_before(rows: &mut Rows, client_id: &str, owner: Owner) {
    if let (key, Some(earlier)) = will_of(rows, client_id)
        && earlier < owner
    {
        rows.set(&key, None);
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::{Action, Request, Subscription};
    use super::*;

    #[test]
    fn fuzz_mqtt_state_requests() {
        let mut change = Change::default();
        (change.row.lease.expiry_s, change.row.lease.version) = (1, 1);
        let subscription = |filter: &str| Subscription {
            filter: filter.into(),
            qos: 1,
            since: Some(7),
            ..Subscription::default()
        };
        let samples = [
            Action::Open(change.clone()),
            Action::Edit(FilterEdit {
                queue: Some(0),
                add: ["a/#", "$share/g/a"].map(subscription).into(),
                ..FilterEdit::default()
            }),
            Action::Save(change.clone()),
            Action::Discard(change),
            Action::KeepWill(Claim::default()),
            Action::ForgetWill(Claim::default()),
        ];
        let serve = |rows: &mut Rows, notes: &mut SweepNotes, action| match action {
            Action::Open(it) => drop(open(rows, notes, it)),
            Action::Edit(it) => drop(edit(rows, notes, it)),
            Action::Save(it) => drop(save(rows, it)),
            Action::Discard(it) => drop(discard(rows, notes, &it)),
            Action::KeepWill(it) => drop(keep_will(rows, &it)),
            Action::FindWill(it) => drop(find_will(rows, &it)),
            Action::ForgetWill(it) => drop(forget_will(rows, &it)),
            Action::Claim(_) | Action::Settle(_) => {}
        };
        let inputs = samples.clone().map(|it| it.into_bytes().to_vec());
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &inputs, |input| {
            let Ok(Request { action: Some(it) }) = wire::decode(Bytes::copy_from_slice(input))
            else {
                return false;
            };
            let (mut rows, mut notes) = Default::default();
            for action in samples.iter().take(2).cloned().chain([it]) {
                serve(&mut rows, &mut notes, action);
            }
            let costs = rows.all.iter().map(|(key, row)| Rows::cost(key, row));
            assert_eq!(rows.bytes, costs.sum::<usize>());
            true
        });
    }
}
