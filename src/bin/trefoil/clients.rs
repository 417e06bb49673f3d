//! `trefoil clients`: who is connected anywhere in the network, and who is behind.

use std::process::ExitCode;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde_json::json;
use trefoil::server;
use trefoil_console::escaped;
use trefoil_proto::admin::{Backlog, Client, ClientQuery, Clients, KickRequest, Subscription};

use crate::admin::{AdminClient, AdminOptions, Report};
use crate::output::{counted, size, table};

const EXAMPLES: &str = "\
Examples:
  trefoil clients                  all of them, the furthest behind first
  trefoil clients --search oven    those with that in a name, an address or a subscription
  trefoil clients show oven-17     one, with all of its subscriptions
  trefoil clients kick oven-17     end its connection; to keep it out, change its user";
const SHOWN_SUBSCRIPTIONS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,

    /// Only those with this in their user, name, protocol, address, broker or a subscription
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    search: String,

    /// Only so many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,

    #[command(flatten)]
    admin: AdminOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show one client with all of its subscriptions
    Show {
        /// Its id, or a name or an address that only it has
        client: String,
    },
    /// End one client's connection
    Kick {
        /// Its id, or a name or an address that only it has
        client: String,
    },
}

pub fn run(options: &Options) -> ExitCode {
    options.admin.finish(
        options
            .admin
            .connect()
            .and_then(|asked| server::run(act(options, &asked))),
    )
}

async fn act(options: &Options, asked: &AdminClient) -> Result<Report> {
    match &options.action {
        None => {
            let query = ClientQuery {
                search: options.search.clone(),
                limit: options.limit.unwrap_or(0),
                id: String::new(),
            };
            let clients = ask(asked, query).await?;
            Ok((list(&clients), json!(clients.all)))
        }
        Some(Action::Show { client }) => {
            let client = find(asked, client).await?;
            Ok((show(&client), json!(client)))
        }
        Some(Action::Kick { client }) => {
            let id = find(asked, client).await?.id;
            let client = asked
                .call(async |mut admin| admin.kick(KickRequest { id }).await)
                .await?;
            Ok((format!("Kicked {}.\n", title(&client)), json!(client)))
        }
    }
}

async fn ask(asked: &AdminClient, query: ClientQuery) -> Result<Clients> {
    let clients = asked
        .call(async |mut admin| admin.list_clients(query).await)
        .await?;
    for broker in &clients.silent_brokers {
        eprintln!(
            "trefoil: the broker at {} does not answer, so its clients are missing",
            escaped(broker)
        );
    }
    Ok(clients)
}

async fn find(asked: &AdminClient, name: &str) -> Result<Client> {
    let by_id = async |id: &str| {
        Ok::<_, anyhow::Error>(
            ask(
                asked,
                ClientQuery {
                    id: id.into(),
                    ..ClientQuery::default()
                },
            )
            .await?
            .all
            .pop(),
        )
    };
    if let Some(client) = by_id(name).await?.filter(|it| it.id == name) {
        return Ok(client);
    }
    let mut all = ask(
        asked,
        ClientQuery {
            search: name.into(),
            ..ClientQuery::default()
        },
    )
    .await?
    .all;
    all.retain(|it| {
        it.name
            .iter()
            .chain(&it.address)
            .chain([&it.user])
            .any(|it| it == name)
    });
    match &all[..] {
        [one] if let Some(client) = by_id(&one.id).await? => Ok(client),
        [] | [_] => bail!("no client has the id, name or address {name:?}"),
        several => bail!(
            "{name:?} could mean {} clients; give one of the ids that `trefoil clients --search` shows",
            several.len()
        ),
    }
}

fn title(client: &Client) -> String {
    let (name, address) = (
        client.name.as_ref().unwrap_or(&client.user),
        client.address.as_deref().unwrap_or("no address"),
    );
    escaped(&format!(
        "the {} client \"{name}\" at {address}",
        client.protocol
    ))
}

fn figures(backlog: Option<Backlog>) -> [String; 3] {
    backlog.map_or(["-"; 3].map(String::from), |it| {
        [it.unacknowledged, it.queued, it.lag].map(|it| it.to_string())
    })
}

fn subscription(Subscription { topic, group, .. }: &Subscription) -> String {
    escaped(
        &group
            .as_ref()
            .map_or_else(|| topic.clone(), |group| format!("{topic} ({group})")),
    )
}

fn list(clients: &Clients) -> String {
    if clients.all.is_empty() {
        return "No clients\n".into();
    }
    let row = |client: &Client| {
        let optional = |text: &Option<String>| text.as_ref().map_or("-".into(), escaped);
        let [id, broker, protocol, user] =
            [&client.id, &client.broker, &client.protocol, &client.user].map(escaped);
        let [unacknowledged, queued, lag] = figures(client.backlog);
        let named = client
            .subscriptions
            .iter()
            .take(SHOWN_SUBSCRIPTIONS)
            .map(subscription)
            .join(", ");
        let reads = match client
            .subscription_count
            .saturating_sub(SHOWN_SUBSCRIPTIONS as u64)
        {
            0 if named.is_empty() => "-".into(),
            0 => named,
            more => format!("{named} and {more} more"),
        };
        [
            id,
            broker,
            protocol,
            optional(&client.address),
            user,
            optional(&client.name),
            unacknowledged,
            queued,
            lag,
            size(client.unwritten_bytes),
            reads,
        ]
    };
    let headings = [
        "ID",
        "BROKER",
        "PROTOCOL",
        "ADDRESS",
        "USER",
        "NAME",
        "UNACKED",
        "QUEUED",
        "LAG",
        "UNWRITTEN",
        "READS",
    ];
    table(headings, 6..10, clients.all.iter().map(row))
}

fn show(client: &Client) -> String {
    let [unacknowledged, queued, lag] = figures(client.backlog);
    let [id, user, broker, pace] =
        [&client.id, &client.user, &client.broker, &client.pace].map(escaped);
    let mut text = format!(
        "{id}: {}\nUser \"{user}\", connected to {broker} for {}\n{unacknowledged} unacknowledged, {queued} queued, lag {lag}, {} unwritten: {pace}\n",
        title(client),
        counted(client.connected_ms / 1000, "second"),
        size(client.unwritten_bytes),
    );
    text.extend(
        client
            .certificate
            .iter()
            .map(|serial| format!("Certificate {}\n", escaped(serial))),
    );
    if !client.subscriptions.is_empty() {
        let row = |it: &Subscription| {
            let [unacknowledged, queued, lag] = figures(it.backlog);
            [subscription(it), unacknowledged, queued, lag]
        };
        text = text
            + "\n"
            + &table(
                ["READS", "UNACKED", "QUEUED", "LAG"],
                1..4,
                client.subscriptions.iter().map(row),
            );
    }
    text
}
