//! Entries, ledgers and calls: what they decide, and that no bytes can upset their readers.

use bytes::Bytes;
use trefoil_fuzz::Shape;
use trefoil_log::{Limits, Message, Page, Producer, Records, Start};

use crate::consensus::Entry;
use crate::shard::checkpoint::Checkpoint;
use crate::shard::command::{AppendCommand, Bundle, BundleId, Guard, Operation, Outcomes};
use crate::shard::ledger::{Changes, Ledger};
use crate::shard::peers::{CALL, ShardCall};
use crate::shard::tombstones::Tombstones;
use crate::shard::{keyed_records, serve};
use crate::{Epoch, Error, Partition, TopicKey};
use trefoil_log::codec::{Wire, WireReader, WireWriter};

const TOPIC: TopicKey = TopicKey(1);
const PARTITION: Partition = Partition {
    topic: TOPIC,
    number: 2,
};
const TERM: u64 = 3;

fn append(data: &[u8], sequence: Option<u64>) -> Operation {
    Operation::Append(AppendCommand {
        guard: Guard::None,
        partition: PARTITION,
        publisher: "p".into(),
        records: Records::of(
            &[Message {
                data,
                ..Message::default()
            }; 2],
        ),
        producer: sequence.map(|sequence| Producer {
            id: u128::MAX,
            sequence,
            ..Producer::default()
        }),
    })
}

fn edit(term: u64, value: Option<&'static str>) -> Operation {
    keyed(
        Partition::table(TOPIC),
        ("k", value),
        Guard::Epoch(Epoch(term)),
    )
}

fn keyed(
    partition: Partition,
    (key, value): (&'static str, Option<&'static str>),
    guard: Guard,
) -> Operation {
    let records = keyed_records([(&key.into(), value.map(Bytes::from).as_ref())].into_iter());
    Operation::Append(AppendCommand {
        partition,
        publisher: "p".into(),
        records,
        producer: None,
        guard,
    })
}

fn bundle(sequence: u64, operations: Vec<Operation>) -> Bundle {
    Bundle {
        id: BundleId {
            session: 9,
            sequence,
            floor: 0,
        },
        operations,
    }
}

fn every_operation() -> Bundle {
    let trim = Operation::Trim {
        partition: PARTITION,
        before: 1,
    };
    let tombstones = Operation::AddTombstones(Tombstones::of(TopicKey(5)));
    let appends = [append(b"a", Some(0)), append(b"b", Some(1))];
    bundle(
        0,
        [
            &appends[..],
            &[Operation::Skip, trim, edit(TERM, Some("v")), tombstones],
        ]
        .concat(),
    )
}

fn encode(value: &impl Wire) -> Bytes {
    WireWriter::default().put(value).join()
}

fn apply(ledger: &mut Ledger, changes: &mut Changes, now: i64, bundle: Bundle) -> Outcomes {
    let entry = Entry {
        index: 1,
        term: TERM,
        command: WireWriter::default().put(&(now, bundle)).finish(),
        extents: Vec::new(),
    };
    WireReader::new(ledger.apply(&entry, changes).unwrap())
        .last()
        .unwrap()
}

#[test]
fn offsets_are_consecutive_and_timestamps_never_fall() {
    let (mut ledger, mut changes) = (Ledger::default(), Changes::new());
    let first = bundle(
        0,
        vec![
            append(b"a", Some(0)),
            append(b"a", Some(0)),
            append(b"c", Some(2)),
        ],
    );
    let outcomes = [Ok(0), Ok(0), Err(Error::OutOfSequence { expected: 1 })];
    assert_eq!(
        apply(&mut ledger, &mut changes, 50, first.clone()),
        outcomes
    );
    assert_eq!(apply(&mut ledger, &mut changes, 60, first), outcomes);
    for (sequence, now) in [(1, 40), (2, 70)] {
        let next = bundle(sequence, vec![append(&[7; 5000], None)]);
        assert_eq!(
            apply(&mut ledger, &mut changes, now, next),
            [Ok(2 * sequence)]
        );
    }
    let stored = changes[&PARTITION]
        .batches
        .iter()
        .map(|batch| (batch.offset, batch.timestamp));
    assert_eq!(stored.collect::<Vec<_>>(), [(0, 50), (2, 50), (4, 70)]);
}

#[test]
fn an_edit_needs_its_epoch_and_nothing_revives_a_deleted_topic() {
    let (mut ledger, mut changes) = (Ledger::default(), Changes::new());
    let edits = bundle(
        0,
        vec![
            edit(TERM, Some("v")),
            edit(TERM - 1, None),
            append(b"a", None),
        ],
    );
    assert_eq!(
        apply(&mut ledger, &mut changes, 0, edits),
        [Ok(0), Err(Error::Deposed), Ok(0)]
    );
    let rows = changes[&Partition::table(TOPIC)]
        .batches
        .iter()
        .flat_map(|it| it.records.iter());
    assert!(
        rows.map(|it| (it.key, it.data))
            .eq([(&b"k"[..], &b"v"[..])])
    );

    let tombstones = Operation::AddTombstones(Tombstones::of(TOPIC));
    let late = bundle(
        1,
        vec![tombstones, append(b"b", None), edit(TERM, Some("w"))],
    );
    let gone = Err(Error::NoSuchTopic);
    assert_eq!(
        apply(&mut ledger, &mut changes, 0, late),
        [Ok(0), gone.clone(), gone]
    );
    assert!(ledger.topics.ends.is_empty());
}

#[test]
fn a_conditional_append_fails_if_its_key_was_written_and_at_most_once_for_others() {
    let (mut ledger, mut changes) = (Ledger::default(), Changes::new());
    let put = |key, since| keyed(PARTITION, (key, Some("v")), Guard::UnchangedSince(since));
    let all = vec![
        put("a", 0),
        put("b", 0),
        put("a", 1),
        put("b", 1),
        put("a", 1),
        put("a", 1),
        put("b", 2),
    ];
    let conflict = || Err(Error::Conflict);
    assert_eq!(
        apply(&mut ledger, &mut changes, 0, bundle(0, all)),
        [
            Ok(0),
            conflict(),
            Ok(1),
            Ok(2),
            conflict(),
            conflict(),
            conflict()
        ]
    );
}

#[test]
fn large_payloads_are_shared_and_read_back_alike_in_pieces_or_joined() {
    let bundle = bundle(0, vec![append(&[7; 5000], None), append(b"small", None)]);
    let pieces = WireWriter::default().put(&bundle).finish();
    let Operation::Append(AppendCommand { records, .. }) = &bundle.operations[0] else {
        unreachable!()
    };
    assert_eq!(pieces[1].as_ptr(), records.bytes().as_ptr());
    assert_eq!(
        WireReader::of_pieces(&pieces).last().as_ref(),
        Some(&bundle)
    );
    assert_eq!(WireReader::new(pieces.concat().into()).last(), Some(bundle));
}

#[test]
fn fuzz_a_proposal_that_is_let_in_can_be_applied() {
    let read = ShardCall::Read(
        PARTITION,
        (
            Start::Time(-1),
            (
                Limits {
                    records: usize::MAX,
                    bytes: 1,
                },
                std::time::Duration::from_secs(1),
            ),
        ),
    );
    let head = (u64::from(CALL), 0u64);
    let samples = [
        encode(&(head, (ShardCall::Propose, every_operation()))),
        encode(&(head, read)),
    ];
    let mut ledger = Ledger::default();
    trefoil_fuzz::run(Shape::Raw, &samples, |input| {
        let parsed = serve::parse(Bytes::copy_from_slice(input));
        if let Some((_, ShardCall::Propose, Some(bundle))) = &parsed {
            let entry = Entry {
                index: 1,
                term: TERM,
                command: vec![encode(&0i64), encode(bundle)],
                extents: Vec::new(),
            };
            assert!(ledger.apply(&entry, &mut Changes::new()).is_some());
        }
        parsed.is_some()
    });
    assert_eq!(WireReader::new(encode(&ledger)).last(), Some(ledger));
}

#[test]
fn fuzz_a_ledger_that_is_read_is_written_back_alike() {
    let mut ledger = Ledger::default();
    apply(&mut ledger, &mut Changes::new(), 1, every_operation());
    trefoil_fuzz::run(Shape::Raw, &[encode(&ledger)], |input| {
        let input = Bytes::copy_from_slice(input);
        WireReader::new(input.clone()).last::<Checkpoint>();
        WireReader::new(input.clone()).last::<Result<Page, Error>>();
        let ledger = WireReader::new(input).last::<Ledger>();
        ledger
            .inspect(|ledger| {
                assert_eq!(
                    WireReader::new(encode(ledger)).last().as_ref(),
                    Some(ledger)
                )
            })
            .is_some()
    });
}
