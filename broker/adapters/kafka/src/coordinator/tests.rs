use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use trefoil_adapter::table::Rows;
use trefoil_proto::kafka::request::Action;
use trefoil_proto::kafka::{self as pb, Answer, Nothing};

use super::group::CoordinatedGroup;

#[derive(Default)]
struct Rig {
    rows: Rows,
    group: CoordinatedGroup,
    now: Duration,
    ticket: u64,
}

/// `a/1` is the member `a/1` of the instance `a`.
fn instance(id: &str) -> Option<String> {
    id.split_once('/').map(|(instance, _)| instance.into())
}

impl Rig {
    fn ask(&mut self, id: &str, generation: i32, action: Action) -> Result<Answer, ResponseError> {
        let request = pb::Request {
            member: id.into(),
            instance: instance(id),
            generation,
            action: Some(action),
            ..Default::default()
        };
        self.group.tick(self.now);
        let outcome = self.group.act(request, self.now);
        self.group.save(&mut self.rows, "g");
        outcome
    }

    fn join_request(&mut self, id: &str, is_new: bool, protocols: &[&str]) -> Action {
        self.ticket += 1;
        let member = pb::Member {
            id: id.into(),
            instance: instance(id),
            session_timeout_ms: 10_000,
            rebalance_timeout_ms: 5000,
            protocols: protocols
                .iter()
                .map(|&name| pb::Protocol {
                    name: name.into(),
                    metadata: "m".into(),
                })
                .collect(),
            ticket: self.ticket,
            ..Default::default()
        };
        Action::Join(pb::Join {
            is_new,
            protocol_type: "consumer".into(),
            member: Some(member),
        })
    }

    /// Has these join together, and the first assign each its own id. Gives the generation.
    fn form(&mut self, ids: &[&str], is_new: bool) -> i32 {
        let joins = Vec::from_iter(
            ids.iter()
                .map(|id| self.join_request(id, is_new, &["range"])),
        );
        for (id, join) in ids.iter().zip(&joins) {
            self.ask(id, -1, join.clone()).unwrap();
        }
        self.now += Duration::from_secs(1);
        let answer = self.ask(ids[0], -1, joins[0].clone()).unwrap();
        assert_eq!(answer.members.len(), ids.len());
        let generation = answer.group.unwrap().generation;
        let by_member = ids
            .iter()
            .map(|&id| (id.to_owned(), id.to_owned().into()))
            .collect();
        self.ask(
            ids[0],
            generation,
            Action::Sync(pb::Assignments { by_member }),
        )
        .unwrap();
        generation
    }

    fn beat(&mut self, id: &str, generation: i32) -> Option<ResponseError> {
        self.ask(id, generation, Action::Heartbeat(Nothing {}))
            .err()
    }

    fn commit(&mut self, id: &str, generation: i32) -> Option<ResponseError> {
        self.ask(id, generation, Action::Commit(pb::Topics::default()))
            .err()
    }
}

#[test]
fn a_silent_member_is_removed_and_can_no_longer_commit() {
    let mut rig = Rig::default();
    let first = rig.form(&["a", "b"], true);
    assert_eq!(
        (rig.commit("b", first), rig.commit("", -1)),
        (None, Some(UnknownMemberId))
    );
    for expected in [None, Some(RebalanceInProgress)] {
        rig.now += Duration::from_secs(6);
        assert_eq!(rig.beat("a", first), expected);
    }
    assert_eq!(rig.commit("a", first), None);
    let second = rig.form(&["a"], false);
    assert_eq!(
        [
            rig.commit("b", first),
            rig.commit("a", first),
            rig.commit("a", second)
        ],
        [Some(UnknownMemberId), Some(IllegalGeneration), None]
    );
}

#[test]
fn the_next_coordinator_goes_on_with_the_generation_and_with_a_rebalance() {
    let mut rig = Rig::default();
    let generation = rig.form(&["a", "b"], true);
    let fail_over = |rig: &mut Rig| {
        rig.now += Duration::from_secs(60);
        rig.group = CoordinatedGroup::load(&rig.rows, "g", rig.now).unwrap();
    };
    fail_over(&mut rig);
    assert_eq!(
        rig.ask("b", generation, Action::Sync(Default::default()))
            .unwrap()
            .assignment,
        "b"
    );
    let join = rig.join_request("c", true, &["range"]);
    assert!(rig.ask("c", -1, join.clone()).unwrap().is_pending);
    fail_over(&mut rig);
    assert_eq!(rig.beat("a", generation), Some(RebalanceInProgress));
    rig.now += Duration::from_secs(5);
    assert_eq!(rig.ask("c", -1, join).unwrap().members.len(), 1);
}

#[test]
fn a_static_member_comes_back_with_no_rebalance_and_fences_its_former_self() {
    let mut rig = Rig::default();
    let generation = rig.form(&["a/1", "b/1"], true);
    let join = rig.join_request("a/2", true, &["range"]);
    let group = rig.ask("a/2", -1, join).unwrap().group.unwrap();
    assert!(group.generation == generation && group.leader != "a/2");
    assert_eq!(
        rig.ask("a/2", generation, Action::Sync(Default::default()))
            .unwrap()
            .assignment,
        "a/1"
    );
    assert_eq!(
        (rig.beat("b/1", generation), rig.commit("a/1", generation)),
        (None, Some(FencedInstanceId))
    );
}

#[test]
fn a_member_needs_a_protocol_in_common_and_a_group_without_commits_leaves_no_row() {
    let mut rig = Rig::default();
    rig.form(&["a"], true);
    let join = rig.join_request("b", true, &["sticky"]);
    assert_eq!(
        rig.ask("b", -1, join).err(),
        Some(InconsistentGroupProtocol)
    );
    rig.ask("a", -1, Action::Leave(Nothing {})).unwrap();
    assert!(rig.rows.all.is_empty());
}
