//! Splits with a fixed plot, in which only delays, ids and clocks vary with the seed.

use super::model::{Request, Sent, Wanted};
use super::{Machine, Verdict, World};

/// Plays a scene on two brokers, with the client 0 at one and the client 1 at the other.
fn play(scene: fn(&mut World) -> Verdict) {
    for seed in 0..10 {
        let mut world = World::new(seed);
        world.machines = vec![Machine::default(); 2];
        world.boot().unwrap();
        for broker in 0..2 {
            world.connect(broker, 0, false);
        }
        let verdict = scene(&mut world).and_then(|()| world.heal());
        assert!(verdict.is_ok(), "seed {seed}: {verdict:?}");
    }
}

const MESSAGE: Sent = Sent {
    publisher: 0,
    topic: 0,
    owner: 0,
    key: "",
    is_undeclared: true,
};

#[test]
fn a_subscriber_that_joins_while_only_its_broker_has_given_up_hears_of_the_gap() {
    play(|world| {
        world.freeze(0, 5800);
        world.cut(0, 1, 12_000);
        world.pass(5500)?;
        world.ask(1, Request::Subscribe(Wanted::pattern("#")));
        world.pass(500)?;
        assert!(world.publish(0, vec![MESSAGE]));
        world.pass(6000)
    });
}

#[test]
fn the_word_of_a_gap_comes_ahead_of_the_first_message_after_it() {
    play(|world| {
        world.cut(0, 1, 6000);
        world.pass(5500)?;
        world.ask(1, Request::Subscribe(Wanted::pattern("#")));
        for _ in 0..300 {
            world.publish(0, vec![MESSAGE]);
            world.pass(5)?;
        }
        Ok(())
    });
}

#[test]
fn the_older_topic_outlives_a_split_whatever_the_wall_clocks_say() {
    play(|world| {
        world.cut(0, 1, 7000);
        world.pass(6000)?;
        for client in 0..2 {
            world.skew_clock(client);
            world.ask(client, Request::Create(0));
            world.pass(200)?;
            assert_eq!(world.model.publications(client).len(), 1);
        }
        world.pass(3600)?;
        assert_eq!(
            [0, 1].map(|client| world.model.publications(client).len()),
            [1, 0]
        );
        Ok(())
    });
}
