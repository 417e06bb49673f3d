//! One conformance suite: the same scenarios over every transport, on three brokers.

mod consoles;
mod rig;
mod scenarios;
mod streams;

pub use rig::{Rig, Transport};

/// Makes a test of each scenario, over one transport.
macro_rules! run {
    ($transport:ident: $file:ident { $($scenario:ident,)+ }) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $scenario() {
            let rig = super::Rig::start(super::Transport::$transport).await;
            crate::client_support::soon(super::$file::$scenario(rig)).await;
        }
    )+};
}

/// The groups of scenarios, by what they need of a transport.
macro_rules! conforms {
    ($transport:ident: $($group:ident),+) => { $(conforms!(@$group $transport);)+ };
    (@basics $transport:ident) => {
        run!($transport: scenarios {
            an_owned_topic_lives_and_ends,
            refusals_name_their_cause_and_end_nothing,
            publishers_on_every_broker_each_keep_their_order,
            patterns_keys_and_groups_choose_the_messages,
            a_request_gets_its_reply,
            a_long_listing_is_whole,
            a_client_that_leaves_takes_its_topics_and_subscriptions,
            a_stopping_broker_delivers_what_it_took_and_says_so,
            a_client_of_a_killed_broker_carries_on_at_another,
        });
    };
    (@streams $transport:ident) => {
        run!($transport: streams {
            messages_of_every_size_arrive_whole_and_in_order,
            a_subscriber_that_does_not_read_is_told_what_it_missed,
        });
    };
    (@consoles $transport:ident) => {
        run!($transport: consoles {
            the_consoles_hold_their_dialogue,
            a_killed_console_leaves_nothing_behind,
        });
    };
}

mod tcp {
    conforms!(Tcp: basics, streams, consoles);
}

mod udp {
    conforms!(Udp: basics, consoles);
}

mod unix {
    conforms!(Unix: basics, streams, consoles);
}

#[cfg(target_os = "linux")]
mod shm {
    conforms!(Shm: basics, streams, consoles);
}

mod in_process {
    conforms!(InProcess: basics, streams);
}
