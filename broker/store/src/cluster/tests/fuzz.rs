//! What a peer sends, whatever it is.

use prost::Message;
use trefoil_fuzz::Shape;

use super::super::metadata::Metadata;
use super::settings;
use crate::schema::{
    Admit, Change, Charter, Command, MemberRow, Place, Replace, Request, Settle, TopicRow,
};

#[test]
fn fuzz_any_command_leaves_metadata_that_survives_a_snapshot() {
    let member = |store| MemberRow {
        store,
        ..MemberRow::default()
    };
    let changes = [
        Change::Create(TopicRow::wanted("t", settings(), 1)),
        Change::Delete(1),
        Change::Admit(Admit {
            member: member(3),
            replaces: vec![1],
        }),
        Change::Replace(Replace {
            member: member(3),
            former: Some(1),
        }),
        Change::Leave(2),
        Change::Retire(2),
        Change::Place(Place {
            shard: 1,
            replicas: vec![1],
        }),
        Change::Settle(Settle { shard: 1, moves: 1 }),
    ];
    let propose = |change| Request::Propose(Command { change }).into_pieces().concat();
    let samples = changes.map(Some).map(propose);
    trefoil_fuzz::run(Shape::Raw, &samples, |input| {
        let Some(Request::Propose(command)) = Request::parse(input) else {
            return false;
        };
        let mut metadata = Metadata::new(Charter::new(1, vec![member(1), member(2)], 2).layout);
        metadata.apply(1, command);
        let snapshot = Message::decode(&metadata.snapshot().encode_to_vec()[..]).unwrap();
        assert_eq!(Metadata::restore(snapshot), metadata);
        assert!(
            metadata
                .layout
                .shards
                .iter()
                .all(|shard| !shard.replicas.is_empty())
        );
        true
    });
}
