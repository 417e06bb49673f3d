//! `trefoil user`: the users of a running network, or of the file that `broker --users` reads.

mod file;
mod password;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use itertools::Itertools;
use serde_json::json;
use trefoil::broker::Users;
use trefoil::server::{self, Size};
use trefoil_console::escaped;
use trefoil_proto::admin::user_edit::Action as Change;
use trefoil_proto::admin::{self, Limits, ListedUser, Nothing, Rights, User, UserEdit, UserEdits};
use trefoil_proto::certificate::{Certificate, serial_number};
use trefoil_streams::access::check_user;

use self::file::UsersFile;
use crate::admin::{AdminOptions, Report};
use crate::output::{size, table};

const EXAMPLES: &str = "\
Examples:
  trefoil user add ops --file users.toml --admin      the first admin, before the brokers start
  trefoil user add oven --publish 'oven/#' --user ops
  trefoil user add sensors --no-password --publish 'plant/{client}/#' --user ops
  trefoil user grant oven --subscribe 'orders/#' --user ops
  trefoil user revoke --certificate certs/client-oven-17.pem --user ops

Without --file a change is made in the running network, and is in force at every broker when it is answered.
A broker reads its file again at SIGHUP. A user who is changed has to log in again.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    action: Action,

    /// A users file, which the first `add` makes, in place of a running network
    #[arg(short, long, global = true, value_name = "FILE")]
    file: Option<PathBuf>,

    #[command(flatten)]
    admin: AdminOptions,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user, or replace one; the password comes from the terminal or standard input
    Add {
        /// The name to log in with, which others see as the publisher's
        name: String,
        /// Only certificates log this user in
        #[arg(long)]
        no_password: bool,
        #[command(flatten)]
        rights: RightFlags,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Give a user another password, from the terminal or standard input
    Passwd {
        /// The user's name
        name: String,
    },
    /// Give a user more rights
    Grant {
        /// The user's name
        name: String,
        #[command(flatten)]
        rights: RightFlags,
    },
    /// Take rights from a user, or revoke a certificate
    Revoke {
        /// The user's name
        #[arg(required_unless_present = "certificate")]
        name: Option<String>,
        #[command(flatten)]
        rights: RightFlags,
        /// A client's certificate that is never to log in again: its PEM file, or its serial number
        #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "publish", "subscribe", "admin"])]
        certificate: Option<String>,
    },
    /// Set a user's limits; 0 lifts one
    Limit {
        /// The user's name
        name: String,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Remove a user
    Remove {
        /// The user's name
        name: String,
    },
    /// List the users, with their rights and limits
    List,
}

#[derive(Args)]
struct RightFlags {
    /// Topics that the user may create and publish to, such as `oven/#` or `plant/{client}/#`; may be repeated
    #[arg(long, value_name = "PATTERN")]
    publish: Vec<String>,
    /// Topics that the user may read; may be repeated
    #[arg(long, value_name = "PATTERN")]
    subscribe: Vec<String>,
    /// The user may do everything, such as delete durable topics and change the cluster
    #[arg(long)]
    admin: bool,
}

#[derive(Args)]
struct LimitFlags {
    /// How many connections it may have in the network
    #[arg(long, value_name = "N")]
    max_connections: Option<u64>,
    /// How many messages it may publish in a second
    #[arg(long, value_name = "N")]
    max_rate: Option<u64>,
    /// How much the durable topics and queues may hold that it can publish to or has bound, such as 10GiB
    #[arg(long, value_name = "SIZE", value_parser = size_or_none)]
    max_stored: Option<u64>,
}

fn size_or_none(text: &str) -> Result<u64, String> {
    if text.trim() == "0" {
        Ok(0)
    } else {
        text.parse().map(|Size(bytes)| bytes as u64)
    }
}

impl RightFlags {
    fn any(&self) -> Rights {
        Rights {
            publish: self.publish.clone(),
            subscribe: self.subscribe.clone(),
            admin: self.admin,
        }
    }

    fn some(&self) -> Result<Rights> {
        Some(self.any())
            .filter(|it| *it != Rights::default())
            .context("name a right, with --publish, --subscribe or --admin")
    }
}

impl LimitFlags {
    fn any(&self) -> Limits {
        Limits {
            connections: self.max_connections,
            rate: self.max_rate,
            stored_bytes: self.max_stored,
        }
    }
}

pub fn run(options: &Options) -> ExitCode {
    options.admin.finish(match &options.action {
        Action::List => list(options),
        Action::Revoke {
            certificate: Some(certificate),
            ..
        } => revoke_certificate(options, certificate),
        action => edit(options, action),
    })
}

fn edit(options: &Options, action: &Action) -> Result<Report> {
    // The admin's own password is asked for first.
    let asked = options
        .file
        .is_none()
        .then(|| options.admin.connect())
        .transpose()?;
    let hash =
        |name| Ok::<_, anyhow::Error>(Users::hash_password(password::read(name)?.as_bytes())?);
    let mut remark = "";
    let (name, change, verb) = match action {
        Action::Add {
            name,
            no_password,
            rights,
            limits,
        } => {
            let mut user = User {
                name: name.clone(),
                password: None,
                rights: Some(rights.any()),
                limits: Some(limits.any()),
            };
            // Before anyone has typed a password.
            check_user(&user).map_err(|why| anyhow!(why))?;
            user.password = (!no_password).then(|| hash(name)).transpose()?;
            if rights.some().is_err() {
                remark = ", with no rights; --publish, --subscribe and --admin give some";
            }
            (name, Change::Set(user), "replaced")
        }
        Action::Passwd { name } => (name, Change::Password(hash(name)?), "changed"),
        Action::Grant { name, rights } => (name, Change::Grant(rights.some()?), "changed"),
        Action::Revoke {
            name: Some(name),
            rights,
            ..
        } => (name, Change::Revoke(rights.some()?), "changed"),
        Action::Limit { name, limits } => {
            ensure!(
                limits.any() != Limits::default(),
                "name a limit, with --max-connections, --max-rate or --max-stored"
            );
            (name, Change::Limit(limits.any()), "changed")
        }
        Action::Remove { name } => (name, Change::Remove(Nothing {}), "removed"),
        Action::List | Action::Revoke { .. } => bail!("name a user"),
    };
    let edit = UserEdit {
        name: name.clone(),
        action: Some(change),
    };
    let is_new = match (asked, &options.file) {
        (Some(asked), _) => {
            let edits = UserEdits {
                all: vec![edit],
                ..UserEdits::default()
            };
            server::run(asked.call(async |mut admin| admin.edit_users(edits).await))?.added > 0
        }
        (None, path) => UsersFile::apply(path.as_deref().unwrap_or(Path::new("")), &edit)?,
    };
    let verb = if is_new { "added" } else { verb };
    Ok((
        format!("{verb} user {name:?}{remark}\n"),
        json!({"user": name, "result": verb}),
    ))
}

fn revoke_certificate(options: &Options, given: &str) -> Result<Report> {
    ensure!(
        options.file.is_none(),
        "a certificate is revoked in the running network, and not in a file"
    );
    let serial = match serial_number(given).filter(|_| !Path::new(given).exists()) {
        Some(serial) => serial,
        None => Certificate::read(Path::new(given))?.serial,
    };
    let edits = UserEdits {
        revoked_certificates: vec![serial.clone()],
        ..UserEdits::default()
    };
    server::run(
        options
            .admin
            .connect()?
            .call(async |mut admin| admin.edit_users(edits).await),
    )?;
    Ok((
        format!("revoked certificate {serial}\n"),
        json!({"certificate": serial, "result": "revoked"}),
    ))
}

fn list(options: &Options) -> Result<Report> {
    let users = match &options.file {
        Some(path) => {
            let listed = |user| ListedUser {
                user: Some(user),
                is_from_file: true,
            };
            admin::Users {
                all: UsersFile::users(path)?.into_iter().map(listed).collect(),
                ..Default::default()
            }
        }
        None => server::run(
            options
                .admin
                .connect()?
                .call(async |mut admin| admin.list_users(Nothing {}).await),
        )?,
    };
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for ListedUser { user, is_from_file } in users.all {
        let User {
            name,
            password,
            rights,
            limits,
        } = user.unwrap_or_default();
        let (
            Rights {
                publish,
                subscribe,
                admin,
            },
            limits,
        ) = (rights.unwrap_or_default(), limits.unwrap_or_default());
        let mut object =
            json!({"name": name, "admin": admin, "publish": publish, "subscribe": subscribe});
        let mut notes = spell_limits(&limits);
        if !notes.is_empty() {
            object["limits"] = json!(limits);
        }
        if password.is_none() {
            object["password"] = false.into();
            notes.push("no password".into());
        }
        if options.file.is_none() {
            object["from_file"] = is_from_file.into();
            notes.extend(is_from_file.then(|| "from the file".into()));
        }
        let cell = |all: &[String]| {
            if all.is_empty() {
                "-".into()
            } else {
                escaped(&all.join(", "))
            }
        };
        rows.push([
            escaped(&name),
            if admin { "yes" } else { "no" }.into(),
            cell(&publish),
            cell(&subscribe),
            notes.join(", "),
        ]);
        objects.push(object);
    }
    let notes = if rows.iter().any(|[.., notes]| !notes.is_empty()) {
        "NOTES"
    } else {
        ""
    };
    let mut text = table(
        ["USER", "ADMIN", "PUBLISH", "SUBSCRIBE", notes],
        0..0,
        rows.into_iter(),
    );
    if !users.revoked_certificates.is_empty() {
        text += &format!(
            "\nRevoked certificates: {}\n",
            users.revoked_certificates.iter().map(escaped).join(", ")
        );
    }
    Ok((text, objects.into()))
}

fn spell_limits(
    Limits {
        connections,
        rate,
        stored_bytes,
    }: &Limits,
) -> Vec<String> {
    let connections = connections.map(|it| format!("up to {it} connections"));
    let others = [
        rate.map(|it| format!("up to {it} messages a second")),
        stored_bytes.map(|it| format!("up to {} stored", size(it))),
    ];
    [connections].into_iter().chain(others).flatten().collect()
}
