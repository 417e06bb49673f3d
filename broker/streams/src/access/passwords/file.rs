//! The text of a users file.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use trefoil_core::model::{Rights, TopicId};

use super::password::Hash;

pub const MAX_NAME_BYTES: usize = 64;
const LAYOUT: &str = "each user is a table that starts with [users.NAME]";

#[derive(Clone, PartialEq)]
pub struct User {
    pub name: Arc<str>,
    pub hash: Hash,
    pub rights: Rights,
}

/// An offset in the text, and what is wrong there.
pub type SyntaxError = (usize, String);

pub fn users(text: &str) -> Result<Vec<User>, SyntaxError> {
    let top = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        (offset, format!("this is not TOML: {}", error.message()))
    })?;
    let mut users = Vec::new();
    for (key, value) in top.get_ref() {
        let table = value.get_ref().as_table();
        let table = table.filter(|_| key.get_ref() == "users");
        for (name, fields) in table.ok_or_else(|| fault(key, LAYOUT))? {
            check_name(name.get_ref()).map_err(|why| fault(name, why))?;
            let fields = fields.get_ref().as_table();
            let fields = fields.ok_or_else(|| fault(name, LAYOUT))?;
            users.push(user(name, fields)?);
        }
    }
    Ok(users)
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        Err("a user's name has 1 to 64 bytes")
    } else if name.contains(|c: char| c == ':' || c.is_control()) || name.trim() != name {
        // HTTP's login ends the name at a colon.
        Err("a user's name has no colon, no control character and no space at either end")
    } else {
        Ok(())
    }
}

fn user(name: &Spanned<impl AsRef<str>>, fields: &DeTable) -> Result<User, SyntaxError> {
    let (mut hash, mut rights) = (None, Rights::default());
    for (key, value) in fields {
        match (&**key.get_ref(), value.get_ref()) {
            ("password", password) => {
                let parsed = Hash::parse(password.as_str().unwrap_or_default().trim());
                hash = Some(parsed.map_err(|why| fault(key, why))?);
            }
            ("publish", _) => rights.publish = patterns(value)?,
            ("subscribe", _) => rights.subscribe = patterns(value)?,
            ("admin", DeValue::Boolean(is_admin)) => rights.admin = *is_admin,
            ("admin", _) => return Err(fault(key, "admin is true or false, without quotes")),
            (_, DeValue::Table(_)) => {
                let why = "a name with a dot goes in quotes, as in [users.\"ada.l\"]";
                return Err(fault(key, why));
            }
            _ => {
                let why = "a user's keys are password, publish, subscribe and admin";
                return Err(fault(key, why));
            }
        }
    }
    Ok(User {
        name: name.get_ref().as_ref().into(),
        hash: hash.ok_or_else(|| fault(name, "this user has no password"))?,
        rights,
    })
}

fn patterns(list: &Spanned<DeValue>) -> Result<Vec<TopicId>, SyntaxError> {
    const FORM: &str = "rights are a list of patterns in quotes, such as [\"oven/#\"]";
    let items = list.get_ref().as_array().ok_or_else(|| fault(list, FORM))?;
    let pattern = |item: &Spanned<DeValue>| {
        let text = item.get_ref().as_str().ok_or_else(|| fault(item, FORM))?;
        TopicId::or_pattern(text.as_bytes()).map_err(|why| fault(item, why))
    };
    items.iter().map(pattern).collect()
}

fn fault<T>(place: &Spanned<T>, why: impl ToString) -> SyntaxError {
    (place.span().start, why.to_string())
}
