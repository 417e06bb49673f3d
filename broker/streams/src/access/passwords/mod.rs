//! Users with passwords: their file, and the check of their logins.

mod accounts;
mod file;
mod gate;
mod lines;
mod password;
mod sources;
#[cfg(test)]
mod tests;
mod user;
mod users;

pub use users::{Users, UsersError, check_user};
pub(crate) use {
    gate::Gate,
    sources::{Sources, StoredUsers},
};
