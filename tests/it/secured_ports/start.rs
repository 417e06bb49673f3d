//! What a server makes of its key files at the start.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::harness::free_port;

const SECRET: &str = "correct horse battery staple";

#[test]
fn a_bad_set_up_is_refused_with_its_cause() {
    let (keys, other) = (Keys::new(), Keys::new());
    let (short, users) = (keys.write("short", "hunter2         \r\n"), keys.users());
    for (flags, cause) in [
        (vec!["--users", &users], "needs --cluster-secret-file"),
        (vec!["--cluster-secret-file", &short], "at least 16 bytes"),
        (vec!["--cluster-secret-file", "absent"], "\"absent\""),
        (vec!["--tls-cert", &keys.cert], "--tls-key"),
        (vec!["--tls-ca", &keys.ca], "needs --tls-cert"),
        (
            vec!["--tls-cert", &keys.cert, "--tls-key", &other.key],
            "not the key of",
        ),
        (
            vec!["--tls-cert", &keys.cert, "--tls-key", &keys.cert],
            "no private key",
        ),
        (
            vec!["--tls-cert", &keys.key, "--tls-key", &keys.key],
            "no certificate",
        ),
    ] {
        let ended = Server::spawn("broker", free_port(), &flags).finish();
        let said = ended.stderr.join("\n");
        assert!(matches!(ended.code, Some(1 | 2)), "{said}");
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_secret_is_the_same_however_it_was_saved() {
    let keys = Keys::new();
    let directory = Server::directory(&["--cluster-secret-file", &keys.write("bare", SECRET)]);
    let wide = format!("\u{feff}{SECRET}\r\n");
    for saved in [
        format!("{SECRET}\n").into_bytes(),
        wide.clone().into_bytes(),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let file = keys.write("saved", saved);
        let broker = Server::broker(&["--cluster-secret-file", &file, "-d", &directory.address()]);
        broker.stderr.wait_for("registered with");
    }
}

#[test]
fn a_key_or_a_secret_that_others_can_read_gets_a_warning() {
    let keys = Keys::new();
    for (mode, warnings) in [(0o600, 0), (0o644, 2)] {
        for path in [&keys.key, &keys.secret] {
            std::fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let broker = Server::broker(&keys.tls(&keys.secret(&[])));
        assert_eq!(broker.stderr.count("chmod 600"), warnings);
    }
}
