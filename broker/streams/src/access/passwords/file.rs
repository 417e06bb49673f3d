//! The text of a users file.

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use trefoil_proto::admin::{self, Limits, Rights};
use trefoil_proto::sizes::Size;

use super::password::Hash;
use super::user::{User, check_name, check_right};

const LAYOUT: &str = "each user is a table that starts with [users.NAME]";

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

fn user(name: &Spanned<impl AsRef<str>>, fields: &DeTable) -> Result<User, SyntaxError> {
    let (mut password, mut rights, mut limits) = (None, Rights::default(), Limits::default());
    for (key, value) in fields {
        match (&**key.get_ref(), value.get_ref()) {
            ("password", DeValue::Boolean(false)) => password = Some(None),
            ("password", hash) => {
                let hash = hash.as_str().unwrap_or_default().trim();
                Hash::parse(hash).map_err(|why| fault(key, why))?;
                password = Some(Some(hash.to_owned()));
            }
            ("publish", _) => rights.publish = patterns(value)?,
            ("subscribe", _) => rights.subscribe = patterns(value)?,
            ("admin", DeValue::Boolean(is_admin)) => rights.admin = *is_admin,
            ("admin", _) => return Err(fault(key, "admin is true or false, without quotes")),
            ("max-connections", _) => limits.connections = limit(value)?,
            ("max-rate", _) => limits.rate = limit(value)?,
            ("max-stored", _) => limits.stored_bytes = size_limit(value)?,
            (_, DeValue::Table(_)) => {
                let why = "a name with a dot goes in quotes, as in [users.\"ada.l\"]";
                return Err(fault(key, why));
            }
            _ => {
                let why = "a user's keys are password, publish, subscribe, admin, max-connections, max-rate and max-stored";
                return Err(fault(key, why));
            }
        }
    }
    let missing = || {
        fault(
            name,
            "this user has no password; write password = false if it has only certificates",
        )
    };
    let entry = admin::User {
        name: name.get_ref().as_ref().into(),
        password: password.ok_or_else(missing)?,
        rights: Some(rights),
        limits: Some(limits),
    };
    User::new(entry).map_err(|why| fault(name, why))
}

fn limit(value: &Spanned<DeValue>) -> Result<Option<u64>, SyntaxError> {
    let number = value
        .get_ref()
        .as_integer()
        .and_then(|it| u64::from_str_radix(it.as_str(), it.radix()).ok());
    let number = number
        .ok_or_else(|| fault(value, "a limit is a whole number, without quotes or a unit"))?;
    Ok(Some(number).filter(|it| *it > 0))
}

fn size_limit(value: &Spanned<DeValue>) -> Result<Option<u64>, SyntaxError> {
    const FORM: &str = "max-stored is a number of bytes, or a size in quotes, such as \"10GiB\"";
    let bytes = match value.get_ref().as_str() {
        Some(text) => text.parse().ok().map(|Size(bytes)| Some(bytes as u64)),
        None => limit(value).ok(),
    };
    bytes.ok_or_else(|| fault(value, FORM))
}

fn patterns(list: &Spanned<DeValue>) -> Result<Vec<String>, SyntaxError> {
    const FORM: &str = "rights are a list of patterns in quotes, such as [\"oven/#\"]";
    let items = list.get_ref().as_array().ok_or_else(|| fault(list, FORM))?;
    let pattern = |item: &Spanned<DeValue>| {
        let text = item.get_ref().as_str().ok_or_else(|| fault(item, FORM))?;
        check_right(text)
            .map(|()| text.to_owned())
            .map_err(|why| fault(item, why))
    };
    items.iter().map(pattern).collect()
}

fn fault<T>(place: &Spanned<T>, why: impl ToString) -> SyntaxError {
    (place.span().start, why.to_string())
}
