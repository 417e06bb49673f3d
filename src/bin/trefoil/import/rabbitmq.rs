//! RabbitMQ's exported definitions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};
use trefoil_proto::admin::{Limits, Rights, User};
use trefoil_streams::queues::VirtualHost;

use super::amqp::{Binding, Declaration, Exchange, Queue};
use super::{Import, read_text};

const BUILT_IN_EXCHANGES: [&str; 4] = ["amq.direct", "amq.fanout", "amq.headers", "amq.match"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Export {
    /// Missing where one virtual host was exported.
    vhosts: Option<Vec<ExportedHost>>,
    users: Vec<RabbitUser>,
    permissions: Vec<Permission>,
    topic_permissions: Vec<Permission>,
    exchanges: Vec<Exchange>,
    queues: Vec<Queue>,
    bindings: Vec<Binding>,
    policies: Vec<Map<String, Value>>,
    /// Shovels, federation, limits and operators' policies.
    parameters: Vec<Map<String, Value>>,
}

#[derive(Deserialize)]
struct ExportedHost {
    name: String,
}

#[derive(Deserialize)]
struct RabbitUser {
    name: String,
    #[serde(default)]
    password_hash: String,
    /// Files that are written by hand may have this instead.
    password: Option<String>,
    hashing_algorithm: Option<String>,
    /// A list, or in old releases a text with commas.
    #[serde(default)]
    tags: Value,
    #[serde(default)]
    limits: Value,
}

#[derive(Deserialize)]
struct Permission {
    user: String,
    vhost: String,
    write: String,
    read: String,
}

pub fn read(path: &Path) -> Result<Import> {
    let unreadable = || format!("{} does not hold RabbitMQ's definitions", path.display());
    let text = read_text(path)?;
    let all: Export = serde_json::from_str(&text).with_context(unreadable)?;
    let is_empty = all.users.is_empty() && all.queues.is_empty() && all.exchanges.is_empty();
    ensure!(
        !is_empty,
        "{}: it has no users, exchanges or queues",
        unreadable()
    );
    let mut import = Import::default();
    let mut permissions = BTreeMap::<_, Vec<_>>::new();
    all.permissions
        .iter()
        .for_each(|it| permissions.entry(&it.user).or_default().push(it));
    for user in &all.users {
        match all.user(
            user,
            permissions.get(&user.name).map_or(&[], Vec::as_slice),
            &mut import.left,
        ) {
            Ok(user) => import.users.push(user),
            Err(why) => import.left.push(format!("user {:?}: {why}", user.name)),
        }
    }
    let name = |it: &Map<String, Value>, key| {
        it.get(key)
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned()
    };
    import.left.extend(all.policies.iter().map(|it| {
        format!(
            "policy {:?}: there are no policies; declare its queues with those arguments",
            name(it, "name")
        )
    }));
    import.left.extend(all.parameters.iter().map(|it| {
        format!(
            "{} {:?}: there is no such parameter",
            name(it, "component"),
            name(it, "name")
        )
    }));
    let exchanges = all
        .exchanges
        .into_iter()
        .filter(|it| !it.name.is_empty() && !it.name.starts_with("amq."));
    import
        .declarations
        .extend(exchanges.map(Declaration::Exchange));
    import
        .declarations
        .extend(all.queues.into_iter().map(Declaration::Queue));
    import.declarations.extend(
        all.bindings
            .into_iter()
            .filter(|it| !it.source.is_empty())
            .map(Declaration::Binding),
    );
    import.declarations.sort_by(|a, b| a.vhost().cmp(b.vhost()));
    if let Some(listed) = &all.vhosts {
        let listed = BTreeSet::from_iter(listed.iter().map(|it| &*it.name));
        let mut used = (import.declarations.iter().map(Declaration::vhost))
            .chain(all.permissions.iter().map(|it| &*it.vhost));
        if let Some(name) = used.find(|it| !listed.contains(it)) {
            bail!(
                "{}: the virtual host {name:?} is used, but is not among its vhosts",
                path.display()
            );
        }
    }
    Ok(import)
}

impl Export {
    fn user(
        &self,
        user: &RabbitUser,
        permissions: &[&Permission],
        left: &mut Vec<String>,
    ) -> Result<User, String> {
        let name = &user.name;
        if name == "guest" {
            return Err(
                "RabbitMQ lets it in only from its own machine, and Trefoil has no such rule"
                    .into(),
            );
        }
        let password = match (
            &user.password,
            user.hashing_algorithm
                .as_deref()
                .unwrap_or("rabbit_password_hashing_sha256"),
        ) {
            (Some(plain), _) => Some(
                trefoil::broker::Users::hash_password(plain.as_bytes()).map_err(|it| it.cause)?,
            ),
            _ if user.password_hash.is_empty() => None,
            (_, "rabbit_password_hashing_sha256") => {
                Some(format!("$rabbitmq-sha256${}", user.password_hash))
            }
            (_, "rabbit_password_hashing_sha512") => {
                Some(format!("$rabbitmq-sha512${}", user.password_hash))
            }
            (_, other) => {
                return Err(format!(
                    "its password is hashed by {other}, which is not read here"
                ));
            }
        };
        let tags = user
            .tags
            .as_array()
            .into_iter()
            .flatten()
            .chain([&user.tags])
            .filter_map(Value::as_str);
        let mut rights = Rights {
            admin: tags
                .flat_map(|it| it.split(','))
                .any(|it| it.trim() == "administrator"),
            ..Rights::default()
        };
        for permission in permissions
            .iter()
            .filter(|_| !rights.admin)
            .collect::<Vec<_>>()
        {
            let mut note = |why: String| {
                left.push(format!(
                    "user {name:?} in the virtual host {:?}: {why}",
                    permission.vhost
                ))
            };
            if self
                .topic_permissions
                .iter()
                .any(|it| (&it.user, &it.vhost) == (name, &permission.vhost))
            {
                note("its rights there are left out, since topic permissions narrow them; grant them anew".into());
                continue;
            }
            rights.publish.extend(self.patterns(
                &permission.vhost,
                &permission.write,
                true,
                &mut note,
            ));
            rights.subscribe.extend(self.patterns(
                &permission.vhost,
                &permission.read,
                false,
                &mut note,
            ));
        }
        let limit = |key| user.limits.get(key).and_then(Value::as_u64);
        left.extend(
            limit("max-channels")
                .map(|_| format!("user {name:?}: there is no limit on a user's channels")),
        );
        if limit("max-connections") == Some(0) {
            return Err("it may have no connection".into());
        }
        let limits = Some(Limits {
            connections: limit("max-connections"),
            ..Limits::default()
        });
        Ok(User {
            name: name.clone(),
            password,
            rights: Some(rights),
            limits,
        })
    }

    /// A regular expression is no pattern of levels. Unless it takes all names, it stands for those of today.
    fn patterns(
        &self,
        vhost: &str,
        expression: &str,
        writes: bool,
        note: &mut impl FnMut(String),
    ) -> BTreeSet<String> {
        let (host, verb) = (
            VirtualHost::named(vhost),
            if writes { "write" } else { "read" },
        );
        let regex = match expression.trim_start_matches('^').trim_end_matches('$') {
            "" => return BTreeSet::new(),
            ".*" | ".+" => return BTreeSet::from([format!("{}#", host.prefix())]),
            _ => Regex::new(expression),
        };
        let Ok(regex) = regex else {
            note(format!(
                "the {verb} permission {expression:?} cannot be read"
            ));
            return BTreeSet::new();
        };
        note(format!(
            "the {verb} permission {expression:?} holds only for the exchanges and queues that there are now"
        ));
        if regex.is_match("amq.topic") {
            note("a right to amq.topic is one to the topics of its keys; grant those".into());
        }
        let exchanges = self
            .exchanges
            .iter()
            .filter(|it| it.vhost == vhost)
            .map(|it| &*it.name)
            .chain(BUILT_IN_EXCHANGES);
        let exchanges = exchanges
            .filter(|it| *it != "amq.topic" && regex.is_match(it))
            .filter_map(|it| host.exchange_topic(it).ok());
        let queues = self
            .queues
            .iter()
            .filter(|it| !writes && it.vhost == vhost && regex.is_match(&it.name));
        let queues = queues.filter_map(|it| host.queue_topic(&it.name).ok());
        // The default exchange leads to every queue.
        let all_queues =
            (writes && regex.is_match("amq.default")).then(|| format!("{}$queue/#", host.prefix()));
        exchanges
            .chain(queues)
            .map(|it| it.as_str().to_owned())
            .chain(all_queues)
            .collect()
    }
}
