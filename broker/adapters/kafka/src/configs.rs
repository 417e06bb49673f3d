//! A topic's settings under Kafka's names: DescribeConfigs, and both ways of altering them.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_response,
};
use trefoil_adapter::model::{DurableSettings, Partitioner, Refusal, SettingsChange, TopicId};
use trefoil_adapter::stored::Right;

use super::ConnectionState;
use super::errors::{self, Fault};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const FROM_TOPIC: i8 = 1;
const FROM_DEFAULT: i8 = 5;
const POLICY: &str = "cleanup.policy";
const RETENTION: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";
/// These only say how Kafka keeps a log, which no client can see.
const IGNORED: [&str; 11] = [
    "compression.type",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "min.cleanable.dirty.ratio",
    "min.insync.replicas",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
    "unclean.leader.election.enable",
];

/// A name, and a value or the wish for its default.
pub type ConfigEntry<'a> = (&'a str, Option<&'a str>);

/// One partition, as in Kafka, where programs count on the order that it gives.
pub fn defaults() -> DurableSettings {
    DurableSettings::default()
        .partitions(1)
        .partitioner(Partitioner::Murmur2)
}

fn invalid(cause: impl ToString) -> Fault {
    Fault::new(ResponseError::InvalidConfig, cause)
}

fn policy(settings: &DurableSettings) -> &'static str {
    match (
        settings.compact,
        settings.retention.is_some() || settings.retention_bytes.is_some(),
    ) {
        (false, _) => "delete",
        (true, false) => "compact",
        (true, true) => "compact,delete",
    }
}

fn shown(settings: &DurableSettings) -> [(&'static str, String); 3] {
    let limit = |limit: Option<u128>| limit.map_or("-1".into(), |it| it.to_string());
    [
        (POLICY, policy(settings).into()),
        (
            RETENTION_BYTES,
            limit(settings.retention_bytes.map(Into::into)),
        ),
        (
            RETENTION,
            limit(settings.retention.map(|it| it.as_millis())),
        ),
    ]
}

/// With these entries. As in Kafka, a topic that is only compacted has no retention.
pub fn apply<'a>(
    mut settings: DurableSettings,
    entries: impl Iterator<Item = ConfigEntry<'a>>,
) -> Result<DurableSettings, Fault> {
    let deleted = policy(&settings) != "compact";
    let (mut deletes, mut has_retention) = (None, false);
    for (name, value) in entries {
        has_retention |= name == RETENTION;
        // To us 0 is no limit.
        let limit = |text: &str| match text.trim().parse::<i64>() {
            Ok(number @ -1..) => Ok(u64::try_from(number).ok().map(|it| it.max(1))),
            _ => Err(invalid(format_args!(
                "{name} is a number, or -1 for no limit"
            ))),
        };
        match (name, value) {
            (RETENTION, None) => settings.retention = defaults().retention,
            (RETENTION, Some(text)) => settings.retention = limit(text)?.map(Duration::from_millis),
            (RETENTION_BYTES, _) => settings.retention_bytes = limit(value.unwrap_or("-1"))?,
            (POLICY, _) => {
                let words = Vec::from_iter(value.unwrap_or("delete").split(',').map(str::trim));
                if !words.iter().all(|it| ["compact", "delete"].contains(it)) {
                    return Err(invalid("cleanup.policy is delete, compact or both"));
                }
                (settings.compact, deletes) =
                    (words.contains(&"compact"), Some(words.contains(&"delete")));
            }
            ("message.timestamp.type", None | Some("CreateTime")) => {}
            _ if IGNORED.contains(&name) => {}
            _ => {
                let name = Refusal::excerpt(name.as_bytes());
                return Err(invalid(format_args!(
                    "{name:?} is not supported; there are {POLICY}, {RETENTION} and {RETENTION_BYTES}"
                )));
            }
        }
    }
    match deletes {
        Some(false) => Ok(settings.retention(None).retention_bytes(None)),
        Some(true) if !deleted && !has_retention => Ok(settings.retention(defaults().retention)),
        None if !deleted && policy(&settings) != "compact" => Err(invalid(
            "a compacted topic takes a retention only together with cleanup.policy=compact,delete",
        )),
        _ => Ok(settings),
    }
}

impl ConnectionState {
    fn settings(&self, kind: i8, name: &str) -> Result<(TopicId, DurableSettings), Fault> {
        if kind != TOPIC {
            return Err(Fault::new(
                ResponseError::InvalidRequest,
                "only topics have settings",
            ));
        }
        let topic = self.topic(name, Right::Describe)?;
        let settings = self.backend().stored.settings(&topic)?;
        Ok((topic.id, settings))
    }

    pub fn describe_configs(&self, asked: DescribeConfigsRequest) -> DescribeConfigsResponse {
        let results = asked.resources.into_iter().map(|it| {
            let found = match it.resource_type {
                BROKER => Ok(Vec::new()),
                kind => self.settings(kind, &it.resource_name).map(|(_, settings)| {
                    shown(&settings)
                        .into_iter()
                        .zip(shown(&defaults()))
                        .collect()
                }),
            };
            let result = DescribeConfigsResult::default()
                .with_error_code(errors::code(&found))
                .with_error_message(errors::cause(&found));
            let keys = it.configuration_keys.unwrap_or_default();
            let wanted = found
                .into_iter()
                .flatten()
                .filter(|((name, _), _)| keys.is_empty() || keys.iter().any(|key| key == *name));
            let configs = wanted.map(|((name, value), (_, usual))| {
                let entry = DescribeConfigsResourceResult::default().with_name(name.into());
                entry
                    .with_config_source(if value == usual {
                        FROM_DEFAULT
                    } else {
                        FROM_TOPIC
                    })
                    .with_value(Some(value.into()))
            });
            result
                .with_configs(configs.collect())
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }

    async fn alter(
        &self,
        (kind, name): (i8, &str),
        is_trial: bool,
        change: impl FnOnce(DurableSettings) -> Result<DurableSettings, Fault>,
    ) -> Result<(), Fault> {
        let (id, old) = self.settings(kind, name)?;
        self.principal.may_remove("alter", &id, true)?;
        let new = change(old)?;
        let change = SettingsChange::default()
            .compact(new.compact)
            .retention(new.retention)
            .retention_bytes(new.retention_bytes);
        if !is_trial {
            let altered = self
                .backend()
                .stored
                .alter(&self.principal, &id, change, None)
                .await;
            altered.map_err(Fault::or_invalid(ResponseError::InvalidConfig))?;
        }
        Ok(())
    }

    /// What is not named goes back to its default.
    pub async fn alter_configs(&self, asked: AlterConfigsRequest) -> AlterConfigsResponse {
        let mut response = AlterConfigsResponse::default();
        for it in asked.resources {
            let change = |_| {
                apply(
                    defaults(),
                    it.configs.iter().map(|it| (&*it.name, it.value.as_deref())),
                )
            };
            let done = self
                .alter(
                    (it.resource_type, &it.resource_name),
                    asked.validate_only,
                    change,
                )
                .await;
            let answer = alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(errors::code(&done))
                .with_error_message(errors::cause(&done));
            response.responses.push(
                answer
                    .with_resource_type(it.resource_type)
                    .with_resource_name(it.resource_name),
            );
        }
        response
    }

    pub async fn alter_configs_incrementally(
        &self,
        asked: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        let mut response = IncrementalAlterConfigsResponse::default();
        for it in asked.resources {
            let change = |old: DurableSettings| {
                let values = it
                    .configs
                    .iter()
                    .map(|it| operate(&old, (&it.name, it.value.as_deref()), it.config_operation));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                apply(
                    old,
                    it.configs
                        .iter()
                        .zip(&values)
                        .map(|(it, value)| (&*it.name, value.as_deref())),
                )
            };
            let done = self
                .alter(
                    (it.resource_type, &it.resource_name),
                    asked.validate_only,
                    change,
                )
                .await;
            let answer =
                incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                    .with_error_code(errors::code(&done))
                    .with_error_message(errors::cause(&done));
            response.responses.push(
                answer
                    .with_resource_type(it.resource_type)
                    .with_resource_name(it.resource_name),
            );
        }
        response
    }
}

/// The value after it is set, deleted, appended to or subtracted from.
fn operate(
    old: &DurableSettings,
    (name, value): ConfigEntry,
    operation: i8,
) -> Result<Option<String>, Fault> {
    let given = value.unwrap_or_default();
    match operation {
        0 => Ok(value.map(str::to_owned)),
        1 => Ok(None),
        2 if name == POLICY => Ok(Some(format!("{},{given}", policy(old)))),
        3 if name == POLICY => Ok(Some(
            Vec::from_iter(policy(old).split(',').filter(|it| !given.contains(it))).join(","),
        )),
        _ => Err(invalid("only cleanup.policy is a list")),
    }
}
