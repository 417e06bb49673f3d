//! Cuts between two brokers that have a third, in which only delays, ids and clocks vary with the seed.

use super::model::{Request, Sent, Wanted};
use super::{Machine, Millis, Verdict, World};
use crate::mesh::status::PeerStatus;

const CUT_TIME: Millis = 12_000;
const CUTS: [fn(&mut World, usize, usize, Millis); 2] = [World::cut, World::wall];

/// Plays a scene while the machines 0 and 1 are cut in each way, with a client at each of the two.
fn play(machines: usize, scene: fn(&mut World) -> Verdict) {
    for (seed, cut) in (0..20).zip(CUTS.into_iter().cycle()) {
        let mut world = World::new(seed);
        world.machines = vec![Machine::default(); machines];
        world.boot().unwrap();
        for broker in 0..2 {
            world.connect(broker, 0, false);
        }
        world.ask(1, Request::Subscribe(Wanted::pattern("#")));
        world.pass(1000).unwrap();
        cut(&mut world, 0, 1, CUT_TIME);
        let verdict = scene(&mut world).and_then(|()| world.heal());
        assert!(verdict.is_ok(), "seed {seed}: {verdict:?}");
        let mut alive = world.machines.iter().filter_map(|machine| machine.broker);
        assert!(
            alive.all(|broker| world.relays_of(broker).is_empty()),
            "seed {seed}"
        );
    }
}

impl World {
    /// The brokers that this one's links pass through.
    fn relays_of(&self, broker: usize) -> Vec<usize> {
        let peers = PeerStatus::all(self.brokers[broker].node.mesh());
        peers
            .filter_map(|peer| Some(self.broker_with(peer.via?)))
            .collect()
    }

    fn has_session(&self, broker: usize, peer: usize) -> bool {
        let mut linked = self.brokers[broker].node.mesh().linked_peers();
        linked.any(|(id, _)| id == self.brokers[peer].id)
    }

    /// Publishes from the one to the other for a while, during which their session must last.
    fn flow(&mut self, time: Millis) -> Verdict {
        let message = Sent {
            publisher: 0,
            topic: 0,
            owner: 0,
            key: "",
            is_undeclared: true,
        };
        for _ in 0..time / 20 {
            self.publish(0, vec![message]);
            self.pass(20)?;
            assert!(self.has_session(0, 1) && self.has_session(1, 0));
        }
        Ok(())
    }

    fn kill(&mut self, broker: usize) {
        self.model.reach.crash(broker);
        self.end_process(broker);
    }
}

#[test]
fn a_session_passes_through_the_third_broker_and_returns_when_the_cut_heals() {
    play(3, |world| {
        world.flow(3500)?;
        assert_eq!([world.relays_of(0), world.relays_of(1)], [[2], [2]]);
        world.flow(CUT_TIME)
    });
}

#[test]
fn a_session_moves_to_a_fourth_broker_when_the_third_dies_or_freezes() {
    play(4, |world| {
        world.flow(3500)?;
        let relay = world.relays_of(0)[0];
        match world.rng.bool() {
            true => world.kill(relay),
            false => world.freeze(relay, 7000),
        }
        world.flow(CUT_TIME)
    });
}

#[test]
fn a_broker_that_starts_during_a_cut_has_its_detour_before_it_serves() {
    play(3, |world| {
        world.kill(0);
        let restarted = world.brokers.len();
        while !world.serving().contains(&restarted) {
            world.pass(10)?;
        }
        assert!(
            world.brokers[restarted]
                .node
                .mesh()
                .has_table_of(world.brokers[1].id)
        );
        Ok(())
    });
}

#[test]
fn the_word_of_a_third_broker_does_not_keep_a_killed_one_for_long() {
    play(4, |world| {
        world.pass(CUT_TIME + 3000)?;
        world.kill(0);
        // The links' ends, a refused dial and the others' word each take up to 60 ms a way.
        world.pass(400)?;
        assert!((1..4).all(|broker| !world.has_session(broker, 0)));
        Ok(())
    });
}
