//! Users with passwords: their file, and the check of their logins.

mod accounts;
mod file;
mod gate;
mod lines;
mod password;
#[cfg(test)]
mod tests;
mod users;

pub use users::{Users, UsersError};
