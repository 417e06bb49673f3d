//! The consoles and the commands that connect.

use std::process::Command;

use super::{Site, fails, password_of, succeeds};
use crate::harness::{Process, Server, binary, eventually_eq, run};

const ALLOW: &str = "--allow-plaintext-password";

/// Every command but the relay, as it connects to `address`.
fn every_command(address: &str) -> [(&'static str, Vec<&str>); 6] {
    [
        ("publisher", vec!["x", address]),
        ("subscriber", vec!["x", address]),
        ("trefoil", vec!["topics", "list", "-b", address]),
        ("trefoil", vec!["groups", "list", "-b", address]),
        ("trefoil", vec!["cluster", address]),
        ("trefoil", vec!["bench", address, "--count", "10"]),
    ]
}

#[test]
fn each_gets_in_with_tls_and_a_login_and_says_what_is_wrong_without() {
    let (site, other) = (Site::new(), Site::new());
    site.add_user("ada", &["--publish", "bench/#", "--subscribe", "bench/#"]);
    let broker = site.broker(&[]);
    for (name, args) in every_command(&broker.address()) {
        succeeds(site.start("ada", name, &args).finish());
        fails(run(name, &args), 1, "log in with --user NAME");
        fails(
            site.start("eve", name, &args).finish(),
            1,
            "check the password of the user eve",
        );
        fails(
            other.start("ada", name, &args).finish(),
            1,
            "unknown authority",
        );
    }
}

#[test]
fn each_takes_its_broker_authority_and_user_from_the_environment() {
    let site = Site::new();
    site.add_user("ada", &["--admin"]);
    let broker = site.broker(&[]);
    let address = broker.address();
    let start = |name, args: &[&str], broker: &str| {
        let mut command = Command::new(binary(name));
        command.args(args).envs([
            ("TREFOIL_BROKER", broker),
            ("TREFOIL_TLS_CA", &site.file("ca.pem")),
            ("TREFOIL_USER", "ada"),
            ("TREFOIL_PASSWORD", &password_of("ada")),
        ]);
        Process::spawn(&mut command).finish()
    };
    for (name, mut args) in every_command(&address) {
        // The command line comes first.
        succeeds(start(name, &args, "127.0.0.1:1"));
        if name == "trefoil" {
            succeeds(start(name, &args, "target/release/broker"));
        }
        args.retain(|word| ![&address, "-b"].contains(word));
        succeeds(start(name, &args, &address));
    }
    succeeds(start("trefoil", &["user", "list"], &address));
    fails(start("trefoil", &["cluster"], "x"), 2, "TREFOIL_BROKER");
    let relay = start("trefoil", &["relay", &address, &address, "t"], &address);
    fails(relay, 1, "needs a user name");
}

#[test]
fn each_sends_a_password_further_unencrypted_only_if_that_is_allowed() {
    let broker = Server::broker(&[]);
    // It leads to loopback, but to a client it is a name like that of another machine.
    let (near, far) = (broker.address(), format!("127.1:{}", broker.port()));
    let start = |name, args: &[&str], more: &[&str]| {
        let mut command = Command::new(binary(name));
        command.args(args).args(["--user", "ada"]).args(more);
        Process::spawn(command.env("TREFOIL_PASSWORD", "secret")).finish()
    };
    for (name, args) in every_command(&far) {
        fails(start(name, &args, &[]), 1, ALLOW);
        succeeds(start(name, &args, &[ALLOW]));
    }
    fails(
        start("trefoil", &["relay", &near, &far, "t"], &[]),
        1,
        ALLOW,
    );

    let directory = Server::directory(&[]);
    let _named = Server::broker(&["-d", &directory.address(), "--advertise", "127.1"]);
    eventually_eq(|| directory.brokers().len(), 1);
    for transport in [&[][..], &["--udp"]] {
        let address = directory.address();
        let args = [&["x", "-d", &address], transport].concat();
        fails(start("subscriber", &args, &[]), 1, ALLOW);
        succeeds(start("subscriber", &args, &[ALLOW]));
    }
}

#[test]
fn each_says_that_a_plain_broker_has_no_tls() {
    let (site, plain) = (Site::new(), Server::broker(&[]));
    for (name, args) in every_command(&plain.address()) {
        fails(
            site.start("ada", name, &args).finish(),
            1,
            "does not answer in TLS",
        );
        let missing = site.file("none.pem");
        fails(
            run(name, &[&args[..], &["--tls-ca", &missing]].concat()),
            1,
            "none.pem",
        );
    }
    let udp = ["x", &plain.address(), "--udp", "--tls"];
    fails(run("subscriber", &udp), 2, "UDP cannot be encrypted");
    let unix = ["x", "--unix", &site.file("socket"), "--tls"];
    fails(run("subscriber", &unix), 2, "have no TLS");
}

#[test]
fn a_console_goes_through_a_directory_and_is_seen_as_its_user() {
    let site = Site::new();
    site.add_user("ada", &["--publish", "t1"]);
    let directory = site.directory();
    let broker = site.broker(&["-d", &directory.address()]);
    eventually_eq(|| directory.brokers(), [broker.address()]);
    let mut publisher = site.start("ada", "publisher", &["x", "-d", &directory.address()]);
    publisher.write("create t2 Other\ncreate t1 News\n");
    publisher.stdout.wait_for("success");
    assert_eq!(publisher.stdout.count("may not publish"), 1);
    let mut subscriber = site.start("ada", "subscriber", &["y", &broker.address()]);
    subscriber.write("list\n");
    assert!(succeeds(subscriber.finish()).ends_with("t1 News ada"));
    let asking = site
        .start("ada", "trefoil", &["cluster", &directory.address()])
        .finish();
    fails(asking, 1, "is a directory; ask a broker");
}

#[test]
fn changing_the_cluster_takes_an_admin_or_the_secret() {
    let (site, other) = (Site::new(), Site::new());
    site.add_user("ada", &[]);
    site.add_user("root", &["--admin"]);
    let broker = site.broker(&[]);
    let address = broker.address();
    let init = ["cluster", "init", "-b", &address];
    fails(site.start("ada", "trefoil", &init).finish(), 1, "admin");
    assert!(succeeds(site.start("root", "trefoil", &init).finish()).contains("is founded"));
    let with_secret_of = |site: &Site| {
        let flag = format!("--cluster-secret-file={}", site.file("cluster.secret"));
        run("trefoil", &["cluster", &flag, "init", "-b", &address])
    };
    assert!(succeeds(with_secret_of(&site)).contains("already exists"));
    fails(with_secret_of(&other), 1, "secret");
    fails(
        run("trefoil", &["cluster", &address, "init"]),
        2,
        "-b HOST:PORT",
    );
}
