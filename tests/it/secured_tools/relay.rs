//! A relay between two networks, each with its own authority and users.

use std::process::Command;

use super::{Site, fails, password_of};
use crate::harness::{Process, Server, Signal, binary, eventually};

/// The narrowest rights, as `docs/reference/relay.md` lists them.
const READER: [&str; 3] = [
    "--subscribe=s/#",
    "--publish=$relay/mark/+",
    "--publish=$relay/network/+",
];
const WRITER: [&str; 4] = [
    "--publish=$relay/missed",
    "--subscribe=$relay/mark/+",
    "--subscribe=$relay/network/+",
    "--publish=s/#",
];

struct Side {
    site: Site,
    broker: Server,
}

impl Side {
    /// Besides `user`, it has `USER-N`, who lacks the right at that index.
    fn new(user: &str, rights: &[&str]) -> Self {
        let site = Site::new();
        site.add_user("root", &["--admin"]);
        site.add_user(user, rights);
        for lacking in 0..3 {
            let mut fewer = rights.to_vec();
            fewer.remove(lacking);
            site.add_user(&format!("{user}-{lacking}"), &fewer);
        }
        let broker = site.broker(&[]);
        Self { site, broker }
    }

    fn remove_user(&mut self, user: &str) {
        self.site.remove_user(user);
        self.broker.signal(Signal::HUP);
    }
}

fn relay(from: &Side, reader: &str, to: &Side, writer: &str) -> Process {
    let mut command = Command::new(binary("trefoil"));
    command.args(["relay", &from.broker.address(), &to.broker.address(), "s/#"]);
    command.args([
        "--from-tls-ca",
        &from.site.file("ca.pem"),
        "--from-user",
        reader,
    ]);
    command.args(["--to-tls-ca", &to.site.file("ca.pem"), "--to-user", writer]);
    command.env("TREFOIL_FROM_PASSWORD", password_of(reader));
    Process::spawn(command.env("TREFOIL_TO_PASSWORD", password_of(writer)))
}

#[test]
fn narrow_rights_are_enough_and_a_removed_user_ends_it() {
    let (mut from, mut to) = (Side::new("out", &READER), Side::new("in", &WRITER));
    let mut running = relay(&from, "out", &to, "in");
    running.stderr.wait_for("relaying");
    let follow = ["x", &to.broker.address(), "--follow", "s/#"];
    let subscriber = to.site.start("root", "subscriber", &follow);
    let pipe = ["x", &from.broker.address(), "--pipe", "s/heat"];
    let mut publisher = from.site.start("root", "publisher", &pipe);
    eventually("a message crosses", || {
        publisher.write("21.5\n");
        subscriber.stdout.count("21.5 (from in)") > 0
    });
    to.remove_user("in");
    let refusal = |side: &Side| format!("{} refuses the relay", side.broker.address());
    fails(running.finish(), 1, &refusal(&to));

    let mut running = relay(&from, "out", &to, "root");
    running.stderr.wait_for("relaying");
    from.remove_user("out");
    fails(running.finish(), 1, &refusal(&from));
}

#[test]
fn it_ends_at_once_without_a_login_or_a_right() {
    let (from, to) = (Side::new("out", &READER), Side::new("in", &WRITER));
    fails(
        relay(&from, "eve", &to, "in").finish(),
        1,
        "check the password of the user eve",
    );
    for lacking in 0..3 {
        let [reader, writer] = ["out", "in"].map(|user| format!("{user}-{lacking}"));
        fails(
            relay(&from, &reader, &to, "in").finish(),
            1,
            "needs --subscribe for each pattern",
        );
        fails(
            relay(&from, "out", &to, &writer).finish(),
            1,
            "needs --publish for each pattern",
        );
    }
}
