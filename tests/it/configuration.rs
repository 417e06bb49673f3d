//! The servers' settings from a file and from the environment.

use std::io::Write;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::harness::{
    Process, RawClient, Server, binary, eventually_eq, free_port, local, network_name, run, wire,
};

const SERVERS: [&str; 2] = ["broker", "directory"];

struct File(NamedTempFile);

impl File {
    fn new(content: impl AsRef<[u8]>) -> Self {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(content.as_ref()).unwrap();
        Self(file)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

fn start(server: &str, args: &[&str], variables: &[(&str, &str)]) -> Process {
    let mut command = Command::new(binary(server));
    Process::spawn(command.args(args).envs(variables.iter().copied()))
}

/// The one line with which a server refuses to start.
#[track_caller]
fn refusal(server: &str, args: &[&str], variables: &[(&str, &str)]) -> String {
    let mut finished = start(server, args, variables).finish();
    let outcome = (finished.code, finished.stderr.len());
    assert_eq!(outcome, (Some(2), 1), "{finished:?}");
    finished.stderr.remove(0)
}

#[test]
fn the_command_line_overrides_the_environment_which_overrides_the_file() {
    for server in SERVERS {
        let [filed, set, typed] = [(); 3].map(|()| free_port().to_string());
        let file = File::new(format!("port = {filed}"));
        let prefix = format!("TREFOIL_{}", server.to_uppercase());
        let (config, port) = (format!("{prefix}_CONFIG"), format!("{prefix}_PORT"));
        for (args, variables, expected) in [
            (vec!["--config", file.path()], vec![], &filed),
            (vec![], vec![(&*config, file.path()), (&port, "")], &filed),
            (vec![], vec![(&port, &set)], &set),
            (vec!["-c", file.path()], vec![(&port, &set)], &set),
            (vec!["-c", file.path(), &typed], vec![(&port, &set)], &typed),
        ] {
            let process = start(server, &args, &variables);
            let line = process.stderr.wait_for("listening on");
            assert!(line.contains(&format!("127.0.0.1:{expected}")), "{line}");
        }
    }
}

#[test]
fn a_file_means_the_same_however_it_is_written() {
    for written in [
        "port = PORT\nnetwork = \"NAME\"\nbrokers = [\"ONE\", \"TWO\"]\nmax-message = 4096\n",
        "\u{feff}port = \"PORT\"\r\nnetwork = 'NAME'\r\nbrokers = \"ONE, TWO\"\r\nmax_message = \"4 KiB\"",
        "# a note\n\n  Port=PORT\nnetwork=\"NAME\"\nbrokers = [\n\"ONE TWO\",\n]\nMax_Message = 0x10_00 # too\n",
    ] {
        let (name, port) = (network_name(), free_port());
        let peers = [(); 2].map(|()| Server::broker(&["--network", &name]));
        let file = File::new(
            written
                .replace("PORT", &port.to_string())
                .replace("NAME", &name)
                .replace("ONE", &peers[0].address())
                .replace("TWO", &peers[1].address()),
        );
        let broker = start("broker", &["--config", file.path()], &[]);
        broker.stderr.wait_for("listening on");
        let shake = || RawClient::dial(&local(port)).shake(wire::handshake("probe"));
        assert_eq!(shake().max_data_bytes, 4096, "{written}");
        for peer in &peers {
            eventually_eq(|| peer.brokers().contains(&local(port)), true);
        }
    }
}

#[test]
fn a_mistake_in_a_file_is_named_with_its_line_even_if_overridden() {
    let port = free_port().to_string();
    for (server, line, cause) in [
        (
            "broker",
            &b"max_mesage = 1"[..],
            r#""max_mesage"; the nearest is "max-message""#,
        ),
        (
            "directory",
            b"bnid = '::1'",
            r#""bnid"; the nearest is "bind""#,
        ),
        ("directory", b"brokers = []", r#"unknown key "brokers""#),
        (
            "broker",
            b"config = 'other.toml'",
            r#"unknown key "config""#,
        ),
        ("broker", br#""\u001b[2J" = 1"#, r#""\u{1b}[2J""#),
        ("directory", b"port = 70000", r#""70000" for port"#),
        (
            "broker",
            b"max-message = 'lots'",
            "a size is a whole number",
        ),
        ("broker", b"brokers = ['localhost']", "no port"),
        (
            "broker",
            b"brokers = [['localhost:1']]",
            "only plain values",
        ),
        ("broker", b"port = [1, 2]", "not a list"),
        ("broker", b"unix = true", "unix takes a value"),
        ("broker", b"lossy = 'perhaps'", "true or false"),
        ("broker", b"Network = 'b'", "network is set twice"),
        ("broker", b"[limits]\nmax-topics = 1", "top level"),
        ("broker", b"bind = 127.0.0.1", "quotes"),
        ("broker", b"# old\rport = 1\r", "LF or CRLF"),
        ("broker", b"port =\xc2\xa01", "no-break space"),
        ("broker", b"```toml", r#"in "```toml""#),
        ("broker", b"# caf\xe9", "not UTF-8"),
    ] {
        let file = File::new([b"network = 'a'\n", line].concat());
        let error = refusal(server, &[&port, "--config", file.path()], &[]);
        let place = format!("error: {}:2: ", file.path());
        assert!(
            error.starts_with(&place) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_missing_or_huge_file_is_named() {
    let huge = File::new("#".repeat(1 << 20));
    let missing = format!("{}.missing", huge.path());
    for (path, cause) in [(huge.path(), "too large"), (&missing, "cannot read")] {
        let error = refusal("broker", &["--config", path], &[]);
        assert!(error.contains(path) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_wrong_variable_is_named() {
    let error = refusal("broker", &[], &[("TREFOIL_BROKER_PORT", "seven")]);
    assert!(
        error.contains(r#""seven" for TREFOIL_BROKER_PORT"#),
        "{error}"
    );

    let port = free_port().to_string();
    let broker = start("broker", &[&port], &[("TREFOIL_BROKER_NETWROK", "a")]);
    let warning = broker.stderr.next_line();
    assert!(
        warning.ends_with("mean TREFOIL_BROKER_NETWORK?"),
        "{warning}"
    );
}

#[test]
fn a_broker_ignores_the_variables_of_the_consoles_and_the_directory() {
    let variables = [
        "TREFOIL_BROKER",
        "TREFOIL_DIRECTORY",
        "TREFOIL_DIRECTORY_BIND",
    ];
    let port = free_port().to_string();
    let broker = start(
        "broker",
        &[&port],
        &variables.map(|name| (name, "not valid")),
    );
    assert!(broker.stderr.next_line().contains("listening on"));
}

#[test]
fn help_shows_the_variable_of_every_flag() {
    for server in SERVERS {
        let help = run(server, &["--help"]).stdout;
        let flags = help
            .iter()
            .filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let text = help.join("\n");
        let prefix = format!("TREFOIL_{}_", server.to_uppercase());
        // The port has a variable but no flag; --help, --version and --completions are the other way round.
        assert_eq!(text.matches(&prefix).count(), flags.count() - 2, "{text}");
        for name in ["PORT", "CONFIG", "NETWORK"] {
            assert!(text.contains(&format!("{prefix}{name}]")), "{text}");
        }
    }
}

#[test]
fn the_variable_that_kubernetes_sets_for_a_service_is_not_taken_for_a_port() {
    let port = free_port();
    let file = File::new(format!("port = {port}"));
    let variables = [
        ("TREFOIL_BROKER_PORT", "tcp://10.96.0.7:80"),
        ("TREFOIL_BROKER_CONFIG", file.path()),
    ];
    let broker = start("broker", &[], &variables);
    assert!(
        broker
            .stderr
            .next_line()
            .contains("TREFOIL_BROKER_PORT is ignored")
    );
    let listening = broker.stderr.next_line();
    assert!(
        listening.contains(&format!("listening on 127.0.0.1:{port}")),
        "{listening}"
    );
}

#[test]
fn a_console_that_is_given_no_name_or_a_url_says_so() {
    for (words, cause) in [
        (&["127.0.0.1", "7000"][..], "give a name"),
        (&["localhost:7000"], "give a name"),
        (&["alice", "http://localhost:7000"], "is a URL"),
        (&["alice", "http://localhost", "7000"], "is a URL"),
    ] {
        let error = refusal("publisher", words, &[]);
        assert!(error.contains(cause), "{words:?}: {error}");
    }
}

#[test]
fn every_command_prints_its_completions() {
    for (command, flag) in [
        ("broker", "--config"),
        ("directory", "--network"),
        ("publisher", "--pipe"),
        ("subscriber", "--follow"),
        ("trefoil", "--dry-run"),
    ] {
        for shell in ["bash", "zsh"] {
            let finished = start(command, &["--completions", shell], &[]).finish();
            assert_eq!(finished.code, Some(0), "{finished:?}");
            assert!(
                finished.stdout.iter().any(|it| it.contains(flag)),
                "{command} in {shell}"
            );
        }
    }
}
