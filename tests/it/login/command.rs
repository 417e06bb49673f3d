//! `trefoil user`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{UsersFile, native};

#[test]
fn edits_keep_comments_and_line_ends_and_the_file_is_private() {
    let users = UsersFile::of(&[]);
    fs::write(users.path(), "\u{feff}# Our users\r\n").unwrap();
    users.edit(&["add", "bob"], "any");
    users.edit(&["add", "ada.l", "--admin"], "old");
    let args = ["add", "ada.l", "--publish", "a/#", "--publish", "b"];
    let replaced = users.edit(&args, "\u{feff}ada.l:secret\r\n");
    assert_eq!(replaced.stdout, [r#"replaced user "ada.l""#]);
    users.edit(&["remove", "bob"], "");

    let text = fs::read_to_string(users.path()).unwrap();
    assert!(
        text.starts_with("# Our users\r\n") && !text.contains("secret"),
        "{text}"
    );
    assert_eq!(text.matches('\n').count(), text.matches("\r\n").count());
    let mode = fs::metadata(users.path()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(
        users.edit(&["list"], "").stdout,
        [
            "USER   ADMIN  PUBLISH  SUBSCRIBE",
            "ada.l  no     a/#, b   -"
        ]
    );
    native(&users.broker(&[]), "ada.l").ping();
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let users = UsersFile::of(&["ada"]);
    let before = fs::read(users.path()).unwrap();
    for (args, why) in [
        (&["add", "bob"][..], "no password"),
        (&["add", "a:b"], "no colon"),
        (&["add", "bob", "--subscribe", "#/a"], "last level"),
        (&["remove", "bob"], "no user"),
    ] {
        let refused = users.edit(args, "");
        assert_eq!(refused.code, Some(1));
        assert!(refused.stderr.concat().contains(why), "{refused:?}");
    }
    assert_eq!(fs::read(users.path()).unwrap(), before);

    fs::write(users.path(), "[users.ada]\npassword = hunter2").unwrap();
    let error = users.edit(&["add", "bob"], "any").stderr.concat();
    assert!(
        error.contains("users.toml:2: ") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn edits_at_the_same_time_all_count() {
    let users = &UsersFile::of(&[]);
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d", "e", "f"] {
            scope.spawn(move || users.edit(&["add", name], "any"));
        }
    });
    assert_eq!(users.edit(&["list"], "").stdout.len(), 7);
}
