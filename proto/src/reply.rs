//! The ids to which replies are published.

use std::fmt::Write;

/// What they all start with.
pub const PREFIX: &str = "$reply/";
/// What those that name their user start with.
pub const NAMED_PREFIX: &str = "$reply/~";

/// What the ids start with that only this user can subscribe to. They have two levels, like others.
pub fn prefix_of(user: &str) -> String {
    let mut prefix = NAMED_PREFIX.to_owned();
    put_escaped(user, &mut prefix);
    prefix + ":"
}

/// Appends a user's name in a form that fits into one level of an id.
pub fn put_escaped(user: &str, id: &mut String) {
    for byte in user.bytes() {
        if byte.is_ascii_graphic() && !b"%+#/".contains(&byte) {
            id.push(byte.into());
        } else {
            // A string takes every write.
            let _ = write!(id, "%{byte:02X}");
        }
    }
}
