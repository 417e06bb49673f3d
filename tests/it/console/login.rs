//! The prompt for a password. `setsid` gives a console a terminal of its own, or none.

use std::process::Command;

use super::pty::Pty;
use crate::harness::{Process, binary, eventually};
use crate::secured_tools::{Site, password_of};

#[test]
fn the_password_is_typed_unseen_while_the_input_is_a_pipe() {
    let site = Site::new();
    site.add_user("ada", &["--publish", "t1"]);
    let broker = site.broker(&[]);
    let script = r#"echo; echo 'create t1 News' | "$0" x "$1" --user ada"#;
    let mut command = Command::new("setsid");
    command.args(["--wait", "--ctty", "sh", "-c", script]);
    command.arg(binary("publisher")).arg(broker.address());
    let mut pty = Pty::spawn(command.env_remove("TREFOIL_PASSWORD"));
    eventually("it reads the terminal", || pty.reads_single_keys());
    pty.press(&format!("{}\r", password_of("ada")));
    let opening = "Please select command: create, publish, show, delete.";
    pty.shows(&["Password for ada:", opening, "success"]);
    pty.exits_cleanly();
}

#[test]
fn with_no_terminal_a_missing_password_is_named() {
    let broker = crate::harness::Server::broker(&[]);
    let mut command = Command::new("setsid");
    command.arg("--wait").arg(binary("subscriber"));
    command.args(["x", &broker.address(), "--user", "ada"]);
    let ended = Process::spawn(command.env_remove("TREFOIL_PASSWORD")).finish();
    assert_eq!(ended.code, Some(1));
    let said = ended.stderr.concat();
    assert!(
        said.contains("no password for the user ada; set TREFOIL_PASSWORD"),
        "{said}"
    );
}
