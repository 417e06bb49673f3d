//! Mosquitto's password file and ACL file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use trefoil_proto::admin::{Rights, User};
use trefoil_streams::access::check_user;

use super::{Import, read_text};

/// A `topic` or `pattern` line.
#[derive(Clone)]
struct Rule {
    topic: String,
    reads: bool,
    writes: bool,
}

#[derive(Default)]
struct Acl {
    by_user: BTreeMap<String, Vec<Rule>>,
    for_all: Vec<Rule>,
}

/// Each with its number, and without blank lines and comments. Where CR alone ends lines, a whole
/// file would pass for one comment, so that is kept for its reader to refuse.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && (!line.starts_with('#') || line.contains('\r')))
}

pub fn read(passwords: Option<&Path>, acl: Option<&Path>) -> Result<Import> {
    let mut import = Import::default();
    let mut hashes = passwords
        .map(read_passwords)
        .transpose()?
        .unwrap_or_default();
    let acl = match acl {
        Some(path) => read_acl(path, &mut import.left)?,
        None => Acl {
            for_all: vec![Rule {
                topic: "#".into(),
                reads: true,
                writes: true,
            }],
            ..Acl::default()
        },
    };
    // Those are known by their certificates.
    acl.by_user
        .keys()
        .for_each(|name| _ = hashes.entry(name.clone()).or_default());
    for (name, password) in hashes {
        let rules = Vec::from_iter(
            acl.by_user
                .get(&name)
                .into_iter()
                .flatten()
                .chain(&acl.for_all),
        );
        let mut user = User {
            name,
            password,
            rights: None,
            limits: None,
        };
        if user.password.is_some()
            && check_user(&user).is_err()
            && check_user(&User {
                password: None,
                ..user.clone()
            })
            .is_ok()
        {
            import.left.push(format!("user {:?}: its password is not hashed; run `mosquitto_passwd -U` on a copy of the file", user.name));
            continue;
        }
        user.rights = Some(rights_of(&user.name, &rules, &mut import.left));
        import.users.push(user);
    }
    Ok(import)
}

/// No error repeats a line, which may hold a password.
fn read_passwords(path: &Path) -> Result<BTreeMap<String, Option<String>>> {
    let mut all = BTreeMap::new();
    for (number, line) in lines(&read_text(path)?) {
        let place = format!("{}:{number}", path.display());
        let Some((name, hash)) = line.split_once(':').filter(|_| !line.contains('\r')) else {
            bail!("{place}: a line of a password file is NAME:HASH, and ends with a line feed");
        };
        if all
            .insert(name.trim().to_owned(), Some(hash.trim().to_owned()))
            .is_some()
        {
            bail!("{place}: user {:?} has an earlier line too", name.trim());
        }
    }
    ensure!(!all.is_empty(), "{} has no users", path.display());
    Ok(all)
}

fn read_acl(path: &Path, left: &mut Vec<String>) -> Result<Acl> {
    let (mut acl, mut user) = (Acl::default(), None);
    let text = read_text(path)?;
    for (number, line) in lines(&text) {
        let place = format!("{}:{number}", path.display());
        ensure!(
            !line.contains('\r'),
            "{place}: a carriage return is inside the line; end lines with LF or CRLF"
        );
        let (word, rest) = first_word(line);
        let (reads, writes, topic) = match first_word(rest) {
            ("read", topic) if !topic.is_empty() => (true, false, topic),
            ("write", topic) if !topic.is_empty() => (false, true, topic),
            ("readwrite", topic) if !topic.is_empty() => (true, true, topic),
            ("deny", topic) if !topic.is_empty() => (false, false, topic),
            (topic, "") => (true, true, topic),
            (other, _) if word != "user" => {
                bail!("{place}: {other:?} is not read, write, readwrite or deny")
            }
            _ => (true, true, rest),
        };
        // MQTT's names that start with _ have a + in front here.
        let rule = |topic: &str| Rule {
            topic: if topic.starts_with('_') {
                format!("+{topic}")
            } else {
                topic.into()
            },
            reads,
            writes,
        };
        match (word, &user) {
            _ if rest.is_empty() => bail!("{place}: a line of an ACL file is a word and a name"),
            ("user", _) => {
                acl.by_user.entry(rest.into()).or_default();
                user = Some(rest.to_owned());
            }
            ("topic", Some(name)) => acl
                .by_user
                .entry(name.clone())
                .or_default()
                .push(rule(topic)),
            ("topic", None) => left.push(format!(
                "the rule for {topic:?} before any user: there are no anonymous clients"
            )),
            ("pattern", _) => {
                let levels = topic.split('/').map(|level| match level {
                    "%u" => "{user}",
                    "%c" => "{client}",
                    other => other,
                });
                acl.for_all.push(rule(&Vec::from_iter(levels).join("/")));
            }
            _ => bail!(
                "{place}: a line of an ACL file starts with user, topic or pattern, and not {word:?}"
            ),
        }
    }
    Ok(acl)
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t'])
        .map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// There is no right that denies, so a grant that a denial reaches into is left out whole.
fn rights_of(name: &str, rules: &[&Rule], left: &mut Vec<String>) -> Rights {
    let (denials, grants): (Vec<&Rule>, Vec<_>) =
        rules.iter().partition(|it| !it.reads && !it.writes);
    let mut rights = Rights::default();
    for Rule {
        topic,
        reads,
        writes,
    } in grants
    {
        let only = |is_granted: &bool| Vec::from_iter(is_granted.then(|| topic.clone()));
        let granted = Rights {
            publish: only(writes),
            subscribe: only(reads),
            admin: false,
        };
        let trial = User {
            name: "trial".into(),
            rights: Some(granted.clone()),
            ..User::default()
        };
        match (
            denials.iter().find(|it| overlap(&it.topic, topic)),
            check_user(&trial),
        ) {
            (Some(denial), _) => left.push(format!(
                "user {name:?}, {topic:?}: {:?} is denied within it; grant narrower patterns",
                denial.topic
            )),
            (None, Err(why)) => left.push(format!("user {name:?}, {topic:?}: {why}")),
            (None, Ok(())) => rights.grant(&granted),
        }
    }
    rights
}

/// Whether some topic can match both.
fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('/'), other.split('/'));
    let is_any = |level| matches!(level, "+" | "{user}" | "{client}");
    loop {
        match (one.next(), other.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(a), Some(b)) if a == b || is_any(a) || is_any(b) => {}
            _ => return false,
        }
    }
}
