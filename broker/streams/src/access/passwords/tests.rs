//! The users file, and what logins cost whom.

use std::pin::pin;

use argon2::password_hash::PasswordHasher;
use argon2::{Argon2, Params};
use futures_util::FutureExt;
use futures_util::future::join_all;
use trefoil_core::model::{Principal, Refusal};

use super::lines::{LoginQueues, LoginSource, MAX_LINES, MAX_SUSPECTS, PAUSE_STEP};
use super::*;
use crate::access::{Access, Login, NO_LOGIN, WRONG_LOGIN};
use crate::config::Config;

/// Made by argon2-cffi, of `pw`.
const FOREIGN_HASH: &str = "$argon2id$v=19$m=16,t=1,p=2$1qSfcKnW0ZO0rgutwOA9+Q$16Jrl6HiL55jWynviR8sZNEE9TRbjJEcKaphX1hIpzw";

fn entry(name: &str, rest: &str) -> String {
    let cheap = Argon2::from(Params::new(8, 1, 1, None).unwrap());
    let hash = cheap.hash_password(format!("{name}-pw").as_bytes());
    format!("[users.{name}]\npassword = '{}'\n{rest}\n", hash.unwrap())
}

fn access(text: &str) -> Access {
    let config = Config {
        users: Some(Users::parse(text).unwrap()),
        ..Config::default()
    };
    config.access()
}

async fn log_in(
    access: &Access,
    user: &str,
    password: &str,
    host: u8,
) -> Result<Principal, Refusal> {
    let login = Login {
        certificate: None,
        client_id: None,
        label: "label",
        user,
        password: password.as_bytes(),
        from: Some([192, 0, 2, host].into()),
    };
    access.log_in(login).await
}

#[tokio::test]
async fn a_file_loads_as_editors_and_other_tools_save_it() {
    let plain = format!("# ours\n[users.\"åda.l\"]\npassword = \"{FOREIGN_HASH}\"\nadmin = true");
    let windows = format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n"));
    let inline = format!("[users]\n'åda.l' = {{ password = '{FOREIGN_HASH} ', admin = true }}");
    for text in [plain, windows, inline] {
        let user = log_in(&access(&text), "åda.l", "pw", 1).await.unwrap();
        assert_eq!(&*user.name, "åda.l");
        assert!(user.is_user() && user.may_administer("").is_ok());
    }
}

#[tokio::test]
async fn no_login_is_called_wrong_until_the_stored_users_are_known() {
    let access = access(&entry("ada", ""));
    access.gate().unwrap().set_incomplete(true);
    assert!(log_in(&access, "ada", "ada-pw", 1).await.is_ok());
    for user in ["ada", "bob"] {
        let refusal = log_in(&access, user, "bob-pw", 2).await.unwrap_err();
        assert!(matches!(refusal, Refusal::Unavailable(_)), "{refusal}");
    }
    access.gate().unwrap().set_incomplete(false);
    let refusal = log_in(&access, "bob", "bob-pw", 3).await.unwrap_err();
    assert_eq!(refusal, WRONG_LOGIN);
}

#[test]
fn max_stored_is_a_number_or_a_size() {
    for (written, bytes) in [
        ("'1.5MiB'", Some(3 << 19)),
        ("1_000", Some(1000)),
        ("0", None),
    ] {
        let text = format!("[users.ada]\npassword = false\nmax-stored = {written}");
        let users = super::file::users(&text).unwrap();
        assert_eq!(
            users[0].entry.limits.unwrap().stored_bytes,
            bytes,
            "{written}"
        );
    }
}

#[test]
fn an_error_names_the_line_and_repeats_no_secret() {
    let costly = FOREIGN_HASH.replace("m=", "m=9999");
    for (rest, line, cause) in [
        ("password = 'hunter2'", 2, "not an Argon2 hash"),
        ("password = hunter2", 2, "not TOML"),
        ("password = \"hunter2", 2, "not TOML"),
        (&format!("password = {FOREIGN_HASH}"), 2, "not TOML"),
        (&format!("password = '{costly}'"), 2, "costs too much"),
        ("\nhunter2 = 1", 3, "keys are"),
        ("admin = true", 1, "no password"),
        ("admin = 'hunter2'", 2, "true or false"),
        ("publish = 'hunter2'", 2, "a list"),
        ("subscribe = [\n'a',\n'#/a']", 4, "last level"),
        ("max-stored = 'hunter2'", 2, "a size in quotes"),
        ("max-stored = 1.5", 2, "a size in quotes"),
        ("[users.ada.l]", 2, "in quotes"),
        ("[user.bob]", 2, "[users.NAME]"),
        ("[users.'a:hunter2']", 2, "no colon"),
        ("[users.ada]", 2, "duplicate"),
    ] {
        let error = Users::parse(&format!("[users.ada]\r\n{rest}")).unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(error.line == Some(line) && text.contains(cause), "{text}");
        assert!(!text.contains("hunter2") && !text.contains('$'), "{text}");
    }
}

#[tokio::test]
async fn only_a_users_own_password_passes_even_once_it_is_remembered() {
    let access = access(&entry("ada", ""));
    assert!(log_in(&access, "ada", "ada-pw", 1).await.is_ok());
    let long = "é".repeat(5000);
    let wrong = [
        ("ada", "ada-p"),
        ("ada", ""),
        ("eve", "ada-pw"),
        (&long, &long),
    ];
    for (user, password) in wrong {
        let refusal = log_in(&access, user, password, 1).await.unwrap_err();
        assert_eq!(refusal, WRONG_LOGIN);
    }
    assert_eq!(log_in(&access, "", "", 1).await.unwrap_err(), NO_LOGIN);
}

#[tokio::test]
async fn a_crowd_of_one_user_gets_in_from_one_address() {
    let access = access(&entry("ada", ""));
    let crowd = join_all((0..1000).map(|_| log_in(&access, "ada", "ada-pw", 1))).await;
    assert!(crowd.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_flood_keeps_out_neither_other_addresses_nor_users_who_were_in() {
    let access = access(&(entry("ada", "") + &entry("bob", "")));
    log_in(&access, "ada", "ada-pw", 1).await.unwrap();
    log_in(&access, "bob", "guess", 1).await.unwrap_err();
    // Each is polled once, so the line stays full.
    let mut flood: Vec<_> = (0..500)
        .map(|_| Box::pin(log_in(&access, "bob", "another guess", 1)))
        .collect();
    let answers = flood.iter_mut().map(|guess| guess.now_or_never());
    let (waiting, refused): (Vec<_>, Vec<_>) = answers.partition(Option::is_none);
    assert_eq!(waiting.len(), MAX_SUSPECTS);
    assert!((refused.iter()).all(|it| matches!(it, Some(Err(Refusal::Unavailable(_))))));

    assert!(
        log_in(&access, "ada", "ada-pw", 1)
            .now_or_never()
            .unwrap()
            .is_ok()
    );
    assert!(log_in(&access, "bob", "bob-pw", 2).await.is_ok());
}

#[tokio::test]
async fn a_guesser_who_hangs_up_learns_nothing_sooner() {
    let access = access(&entry("ada", ""));
    log_in(&access, "ada", "ada-pw", 1).await.unwrap();
    // The user has come from the first, and not from the second.
    for host in [1, 2] {
        assert!(
            log_in(&access, "ada", "guess", host)
                .now_or_never()
                .is_none()
        );
        let mut right = pin!(log_in(&access, "ada", "ada-pw", host));
        for _ in 0..10 {
            assert!(right.as_mut().now_or_never().is_none());
        }
        assert!(right.await.is_ok());
    }
}

#[tokio::test]
async fn a_fleet_gets_in_beside_devices_with_an_old_password() {
    let access = access(&entry("ada", ""));
    log_in(&access, "ada", "ada-pw", 1).await.unwrap();
    let passwords = || ["old", "ada-pw", "ada-pw"].into_iter().cycle().take(900);
    let answers = join_all(passwords().map(|password| log_in(&access, "ada", password, 1))).await;
    for (password, answer) in passwords().zip(answers) {
        assert_eq!(answer.err(), (password == "old").then_some(WRONG_LOGIN));
    }
}

#[tokio::test]
async fn a_user_gets_in_behind_more_guesses_than_its_patience_would_last() {
    let access = access(&entry("ada", ""));
    log_in(&access, "ada", "ada-pw", 1).await.unwrap();
    let guesses: Vec<_> = (0..100).map(|number| format!("guess {number}")).collect();
    let guess = |password| Box::pin(log_in(&access, "ada", password, 1));
    let mut flood: Vec<_> = guesses.iter().map(|password| guess(password)).collect();
    assert!(flood.iter_mut().all(|it| it.now_or_never().is_none()));
    assert!(log_in(&access, "ada", "ada-pw", 1).await.is_ok());
}

#[tokio::test]
async fn a_password_that_was_wrong_passes_once_it_is_the_users() {
    let access = access(&entry("ada", ""));
    log_in(&access, "ada", "pw", 1).await.unwrap_err();
    access.gate().unwrap().accounts.change(|it| {
        Users::parse(&format!("[users.ada]\npassword = '{FOREIGN_HASH}'"))
            .unwrap()
            .put_in(it)
    });
    assert!(log_in(&access, "ada", "pw", 1).await.is_ok());
}

#[test]
fn pauses_grow_to_a_limit_and_lines_are_bounded() {
    let lines = LoginQueues::default();
    let of = |text: &str| LoginSource::of(text.parse().ok());
    assert_eq!(of("2001:db8::1"), of("2001:db8::2"));
    assert_eq!(of("::ffff:192.0.2.1"), of("192.0.2.1"));
    let line = lines.join(of("192.0.2.1")).unwrap();
    assert_eq!(
        [(); 6].map(|()| line.fail()),
        [1, 2, 3, 4, 5, 5].map(|n| n * PAUSE_STEP)
    );
    for number in 0..3 * MAX_LINES as u32 {
        let source = LoginSource::of(Some(number.to_be_bytes().into()));
        lines.join(source).unwrap().fail();
    }
    assert!(lines.count() <= MAX_LINES);
    assert_eq!(lines.join(of("192.0.2.1")).unwrap().failures(), 6);
}

#[tokio::test]
async fn replacing_the_users_revokes_only_those_removed_or_changed() {
    let (ada, bob) = (entry("ada", ""), entry("bob", ""));
    let access = access(&[&*ada, &bob, &entry("cy", ""), &entry("di", "")].concat());
    let mut before = Vec::new();
    for name in ["ada", "bob", "cy", "di"] {
        before.push(
            log_in(&access, name, &format!("{name}-pw"), 1)
                .await
                .unwrap(),
        );
    }
    let di = format!("[users.di]\npassword = '{FOREIGN_HASH}'");
    access.gate().unwrap().accounts.change(|it| {
        Users::parse(&format!("{ada}{bob}admin = true\n{di}"))
            .unwrap()
            .put_in(it)
    });
    let current = before.iter().map(|it| access.check_current(it).is_ok());
    assert_eq!(current.collect::<Vec<_>>(), [true, false, false, false]);
    assert!(access.principal_of(&"cy".into()).is_err());
    assert!(
        access
            .principal_of(&"bob".into())
            .unwrap()
            .may_administer("")
            .is_ok()
    );
    assert!(log_in(&access, "di", "di-pw", 1).await.is_err());
}
