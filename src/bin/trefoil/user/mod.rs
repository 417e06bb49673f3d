//! `trefoil user`: keeps the file that `broker --users` reads.

mod file;
mod password;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::{Args, Subcommand};
use serde_json::json;
use trefoil::broker::Users;
use trefoil::server;
use trefoil_console::escaped;

use crate::output::{json_line, print, table};
use file::{Grants, UsersFile};

const EXAMPLES: &str = "\
Examples:
  trefoil user add oven --file users.toml --publish 'oven/#'
  trefoil user add ada --file users.toml --admin < password.txt
  trefoil user list --file users.toml

A running broker reads the file again at SIGHUP.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user, or replace one; the password comes from the terminal or standard input
    Add {
        /// The name to log in with, which others see as the publisher's
        name: String,
        #[command(flatten)]
        place: FileOption,
        #[command(flatten)]
        grants: Grants,
    },
    /// Remove a user
    Remove {
        /// The user's name
        name: String,
        #[command(flatten)]
        place: FileOption,
    },
    /// List the users and their rights
    List {
        #[command(flatten)]
        place: FileOption,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct FileOption {
    /// The users file, which the first `add` makes
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
}

pub fn run(options: &Options) -> ExitCode {
    let report = match &options.action {
        Action::Add {
            name,
            place,
            grants,
        } => add(name, place, grants),
        Action::Remove { name, place } => remove(name, place),
        Action::List { place, json } => list(place, *json),
    };
    let outcome = report.and_then(|report| print(&report));
    let outcome = outcome.map_err(|error| anyhow!(escaped(&format!("{error:#}"))));
    server::exit("trefoil", outcome)
}

fn add(name: &str, place: &FileOption, grants: &Grants) -> Result<String> {
    file::check(name, grants)?;
    let hash = Users::hash_password(password::read(name)?.as_bytes())?;
    let is_new = UsersFile::edit(&place.file, |file| file.set(name, &hash, grants))?;
    let verb = if is_new { "added" } else { "replaced" };
    let is_idle = !grants.admin && grants.publish.is_empty() && grants.subscribe.is_empty();
    let remark = match is_idle {
        true => ", with no rights; --publish, --subscribe and --admin give some",
        false => "",
    };
    Ok(format!("{verb} user {name:?}{remark}\n"))
}

fn remove(name: &str, place: &FileOption) -> Result<String> {
    UsersFile::edit(&place.file, |file| match file.remove(name) {
        true => Ok(format!("removed user {name:?}\n")),
        false => bail!("{} has no user {name:?}", place.file.display()),
    })
}

fn list(place: &FileOption, as_json: bool) -> Result<String> {
    Users::read(&place.file)?;
    let users = UsersFile::read(&place.file)?.users().into_iter();
    if as_json {
        let users = users.map(|(name, it)| {
            json!({"name": name, "admin": it.admin, "publish": it.publish, "subscribe": it.subscribe})
        });
        return Ok(json_line(&users.collect()));
    }
    let cell = |patterns: &[String]| match patterns {
        [] => "-".to_owned(),
        _ => escaped(&patterns.join(", ")),
    };
    let rows = users.map(|(name, it)| {
        let admin = if it.admin { "yes" } else { "no" }.to_owned();
        [
            escaped(&name),
            admin,
            cell(&it.publish),
            cell(&it.subscribe),
        ]
    });
    Ok(table(["USER", "ADMIN", "PUBLISH", "SUBSCRIBE"], 0..0, rows))
}
