//! `trefoil import`: takes users, rights, exchanges and queues over from another broker's files.
//!
//! No right is ever widened. What cannot be said in Trefoil's terms is left out, and listed.

mod amqp;
mod mosquitto;
mod rabbitmq;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use trefoil::server;
use trefoil_console::escaped;
use trefoil_proto::admin::user_edit::Action;
use trefoil_proto::admin::{Nothing, User, UserEdit, UserEdits};
use trefoil_streams::access::check_user;

use self::amqp::Declaration;
use crate::admin::{AdminClient, AdminOptions, Report};
use crate::output::counted;
use crate::progress::ProgressLine;

const EXAMPLES: &str = "\
Examples:
  trefoil import mosquitto /etc/mosquitto/passwd --acl /etc/mosquitto/acl --user ops
  trefoil import rabbitmq definitions.json --user ops      from `rabbitmqctl export_definitions`

Passwords keep working. A user that exists already is left as it is, so an import can be run again.";
const MAX_FILE_BYTES: u64 = 256 << 20;
/// So many go in one request.
const EDIT_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    source: ImportSource,

    /// Only read the files, and show what would be taken over
    #[arg(long, global = true)]
    dry_run: bool,

    #[command(flatten)]
    admin: AdminOptions,
}

#[derive(clap::Subcommand)]
enum ImportSource {
    /// Read Mosquitto's password file and its ACL file
    Mosquitto {
        /// Its password_file
        #[arg(value_name = "PASSWORDS", required_unless_present = "acl")]
        passwords: Option<PathBuf>,
        /// Its acl_file; without one, each user may use every topic
        #[arg(long, value_name = "FILE")]
        acl: Option<PathBuf>,
    },
    /// Read RabbitMQ's exported definitions
    Rabbitmq {
        /// The JSON file
        #[arg(value_name = "DEFINITIONS")]
        definitions: PathBuf,
    },
}

#[derive(Default)]
struct Import {
    users: Vec<User>,
    /// In the order in which they can be made.
    declarations: Vec<Declaration>,
    /// What is not carried over, and why.
    left: Vec<String>,
}

pub fn run(options: &Options) -> ExitCode {
    options.admin.finish(import(options))
}

fn import(options: &Options) -> Result<Report> {
    let mut import = match &options.source {
        ImportSource::Mosquitto { passwords, acl } => {
            mosquitto::read(passwords.as_deref(), acl.as_deref())?
        }
        ImportSource::Rabbitmq { definitions } => rabbitmq::read(definitions)?,
    };
    import.keep_users(|user| check_user(user).err());
    if !options.dry_run {
        let asked = options.admin.connect()?;
        let _progress = ProgressLine::spinner("importing");
        server::run(async {
            import.add_users(&asked).await?;
            amqp::declare(&asked, &mut import.declarations, &mut import.left).await
        })?;
    }
    Ok(import.report(options.dry_run))
}

impl Import {
    /// Leaves out those for which there is a reason to.
    fn keep_users(&mut self, reason: impl Fn(&User) -> Option<String>) {
        let left = &mut self.left;
        self.users.retain(|user| {
            reason(user)
                .map(|why| left.push(format!("user {:?}: {why}", user.name)))
                .is_none()
        });
    }

    async fn add_users(&mut self, asked: &AdminClient) -> Result<()> {
        if self.users.is_empty() {
            return Ok(());
        }
        let listed = asked.call(async |mut admin| match admin.list_users(Nothing {}).await {
            // Its queues are of use to a network without users too.
            Err(fault)
                if fault.code() == tonic::Code::FailedPrecondition
                    && !self.declarations.is_empty() =>
            {
                Ok(tonic::Response::new(None))
            }
            listed => listed.map(|it| it.map(Some)),
        });
        let Some(listed) = listed.await? else {
            self.keep_users(|_| Some("the brokers run without --users".into()));
            return Ok(());
        };
        let known =
            HashSet::<_>::from_iter(listed.all.into_iter().filter_map(|it| Some(it.user?.name)));
        self.keep_users(|user| {
            known
                .contains(&user.name)
                .then(|| "it exists here already, and is left as it is".into())
        });
        let mut users = self.users.iter().peekable();
        while users.peek().is_some() {
            let (mut edits, mut bytes) = (UserEdits::default(), 0);
            while let Some(user) = users.next_if(|_| bytes < EDIT_BYTES) {
                bytes += prost::Message::encoded_len(user);
                edits.all.push(UserEdit {
                    name: user.name.clone(),
                    action: Some(Action::Set(user.clone())),
                });
            }
            asked
                .call(async |mut admin| admin.edit_users(edits).await)
                .await?;
        }
        Ok(())
    }

    fn report(&self, is_dry: bool) -> Report {
        let count = |kind: &str| {
            self.declarations
                .iter()
                .filter(|it| it.kind() == kind)
                .count() as u64
        };
        let mut parts = vec![counted(self.users.len() as u64, "user")];
        parts.extend(
            ["exchange", "queue", "binding"]
                .into_iter()
                .filter(|it| count(it) > 0)
                .map(|it| counted(count(it), it)),
        );
        let mut text = format!(
            "{} {}.\n",
            if is_dry { "Would import" } else { "Imported" },
            parts.join(", ")
        );
        if !self.left.is_empty() {
            text += "\nNot carried over:\n";
            text.extend(self.left.iter().map(|it| format!("  {}\n", escaped(it))));
        }
        let users = self.users.iter().map(|it| json!({"name": it.name, "password": it.password.is_some(), "rights": it.rights, "limits": it.limits}));
        let json = json!({
            "users": Vec::from_iter(users),
            "exchanges": count("exchange"),
            "queues": count("queue"),
            "bindings": count("binding"),
            "not_carried_over": self.left,
        });
        (text, json)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    File::open(path)
        .and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{shown} has over 256 MiB"
    );
    let text =
        String::from_utf8(bytes).map_err(|_| anyhow!("{shown} is not UTF-8; save it as UTF-8"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
}
