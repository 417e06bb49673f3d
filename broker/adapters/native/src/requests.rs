//! Protobuf commands as the core's commands.

use std::time::Duration;

use trefoil_adapter::model::{
    Command, MemoryLimits, NewTopic, Refusal, Selection, Set, SubscribeOptions, TopicId,
};
use trefoil_proto::bus::{self, CommandType};

use super::bad_request;
use super::responses::error_of;

pub fn command(command: bus::Command) -> Result<Command, bus::Error> {
    if command.retained && !command.group.is_empty() {
        return Err(bad_request(
            "a member of a group cannot ask for retained messages",
        ));
    }
    let number = command.cmd;
    let unknown = || bad_request(format!("command {number} is not known to this broker"));
    translate(command)
        .map_err(|refusal| error_of(&refusal))?
        .ok_or_else(unknown)
}

fn translate(command: bus::Command) -> Result<Option<Command>, Refusal> {
    let (kind, watch) = (command.cmd(), command.watch_subscribers);
    let topics = command.topics.unwrap_or_default().topics.into_iter();
    let topics = topics.filter(|topic| !(topic.id.is_empty() && topic.name.is_empty()));
    let options = SubscribeOptions {
        // A topic that retains a message need not exist.
        wait: command.wait || command.retained,
        lossy: command.lossy,
        from_oldest: command.from_oldest,
        skips_durable: command.skips_durable,
        // A copy, since a slice would keep the read buffer alive.
        filter: command.key_filter.map(|key| key.to_vec().into()),
        group: (!command.group.is_empty()).then(|| command.group.into()),
    };
    let plain_id = |topic| TopicId::plain(open_id(&topic).as_bytes());
    Ok(Some(match kind {
        CommandType::Unknown => return Ok(None),
        CommandType::CreateTopics => Command::Create {
            topics: topics.map(new_topic).collect::<Result<_, _>>()?,
            watch,
        },
        CommandType::PubTopics => Command::Declare {
            ids: topics.map(plain_id).collect::<Result<_, _>>()?,
            watch,
            memory: command.memory.map(memory_limits),
        },
        CommandType::UnpubTopics => Command::Undeclare(distinct(topics, selection)?),
        CommandType::DeleteTopics => Command::Delete(distinct(topics, single_selection)?),
        CommandType::SubTopics => Command::Subscribe(distinct(topics, selection)?, options),
        CommandType::UnsubTopics => Command::Unsubscribe(distinct(topics, selection)?, options),
        CommandType::GetTopics => Command::Describe(distinct(topics, selection)?),
        CommandType::GetAllTopics => Command::ListTopics,
        CommandType::GetSubscriptions => Command::ListSubscriptions,
        CommandType::GetPublications => Command::ListPublications,
        CommandType::GetMetrics => Command::Metrics,
    }))
}

/// An open topic's name is its id, so either field may give it.
pub fn open_id(topic: &bus::Topic) -> &str {
    if topic.id.is_empty() {
        &topic.name
    } else {
        &topic.id
    }
}

fn memory_limits(given: bus::MemoryLimits) -> MemoryLimits {
    MemoryLimits {
        retention: Duration::from_millis(given.retention_ms),
        max_bytes: match given.max_bytes {
            0 => MemoryLimits::DEFAULT_BYTES,
            bytes => bytes.try_into().unwrap_or(usize::MAX),
        },
    }
}

/// Repeats are left out, since each would make the core search again.
fn distinct(
    topics: impl Iterator<Item = bus::Topic>,
    translate: fn(bus::Topic) -> Result<Selection, Refusal>,
) -> Result<Vec<Selection>, Refusal> {
    let selections: Result<Set<_>, _> = topics.map(translate).collect();
    Ok(selections?.into_iter().collect())
}

fn new_topic(bus::Topic { id, name, .. }: bus::Topic) -> Result<NewTopic, Refusal> {
    let id = if id.is_empty() {
        uuid::Uuid::new_v4().to_string()
    } else {
        id
    };
    Ok(NewTopic {
        id: TopicId::plain(id.as_bytes())?,
        name: if name.is_empty() { id } else { name },
    })
}

fn selection(topic: bus::Topic) -> Result<Selection, Refusal> {
    if topic.id.is_empty() {
        return Ok(Selection::Name(topic.name));
    }
    Ok(Selection::Id {
        id: TopicId::or_pattern(topic.id.as_bytes())?,
        owner: (topic.owner != 0).then_some(topic.owner),
    })
}

/// No pattern, so that a slip cannot delete everything.
fn single_selection(topic: bus::Topic) -> Result<Selection, Refusal> {
    if !topic.id.is_empty() {
        TopicId::plain(topic.id.as_bytes())?;
    }
    selection(topic)
}
