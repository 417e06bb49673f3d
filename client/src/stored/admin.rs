//! The client's calls on stored topics and their groups.

use trefoil_proto::bus::stored_request::Action as Ask;
use trefoil_proto::bus::stored_response::Answer;
use trefoil_proto::bus::{self, request::Payload};

use super::{Fetch, Group, GroupSettings, Page, Start, TopicDetails};
use crate::outbox::CallKind;
use crate::{Client, DurableSettings, Error, ErrorCode, Result, SettingsChange};

impl Client {
    /// Creates a durable topic, which [`Client::delete`] removes. It succeeds if the topic exists
    /// with these settings, and fails with [`ErrorCode::TopicExists`] if it has others.
    pub async fn create_durable(
        &self,
        id: &str,
        settings: DurableSettings,
    ) -> Result<TopicDetails> {
        self.create_capture(id, settings, [""; 0]).await
    }

    /// Likewise, for one that keeps every message of these other ids or patterns.
    pub async fn create_capture(
        &self,
        id: &str,
        settings: DurableSettings,
        sources: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<TopicDetails> {
        if settings.partitions == 0 {
            return Err(bad("a topic needs at least one partition"));
        }
        let capture = sources.into_iter().map(Into::into).collect();
        let settings = bus::DurableSettings {
            capture,
            ..settings.into()
        };
        details(self.stored(id, Ask::Create(settings)).await?)
    }

    /// Describes a stored topic and its partitions.
    pub async fn details(&self, topic: &str) -> Result<TopicDetails> {
        details(self.stored(topic, Ask::Describe(bus::Describe {})).await?)
    }

    /// Changes a durable topic's settings. Producers and consumers follow by themselves.
    pub async fn alter(&self, topic: &str, change: SettingsChange) -> Result<TopicDetails> {
        details(self.stored(topic, Ask::Alter(change.into())).await?)
    }

    /// Has a durable topic capture exactly these ids or patterns from now on.
    pub async fn set_capture(
        &self,
        topic: &str,
        sources: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<TopicDetails> {
        let all = sources.into_iter().map(Into::into).collect();
        let change = bus::Alter {
            capture: Some(bus::Sources { all }),
            ..Default::default()
        };
        details(self.stored(topic, Ask::Alter(change)).await?)
    }

    /// Removes a stored topic's messages before a place, in one partition or in all.
    pub async fn trim(
        &self,
        topic: &str,
        before: Start,
        partition: Option<u32>,
    ) -> Result<TopicDetails> {
        let before = Some(before.to_wire());
        details(
            self.stored(topic, Ask::Trim(bus::Trim { before, partition }))
                .await?,
        )
    }

    /// Reads one page of a stored topic, outside any group.
    ///
    /// ```no_run
    /// # use trefoil_client::{Client, Fetch, Start};
    /// # async fn run(client: Client) -> trefoil_client::Result<()> {
    /// let first = client.fetch("orders", Fetch::start(Start::Oldest)).await?;
    /// let second = client.fetch("orders", Fetch::positions(first.next)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn fetch(&self, topic: &str, fetch: Fetch) -> Result<Page> {
        // The broker would take that for every partition, from the oldest.
        if fetch.0.from.is_empty() && fetch.0.start.is_none() {
            return Err(Error::Misuse("a fetch needs at least one position"));
        }
        match self.stored(topic, Ask::Fetch(fetch.0)).await? {
            Some(Answer::Page(page)) => Ok(Page::from_wire(page)),
            _ => Err(Error::unexpected_answer()),
        }
    }

    /// Creates a group with no members. It succeeds if the group exists with these settings.
    pub async fn create_group(
        &self,
        topic: &str,
        group: &str,
        settings: GroupSettings,
    ) -> Result<Group> {
        let (group, settings) = (named(group)?, Some(settings.to_wire()));
        let ask = Ask::CreateGroup(bus::CreateGroup { group, settings });
        one_group(self.stored(topic, ask).await?)
    }

    /// Every group of a stored topic.
    pub async fn groups(&self, topic: &str) -> Result<Vec<Group>> {
        let ask = Ask::GetGroups(Default::default());
        groups(self.stored(topic, ask).await?)
    }

    /// One group, with its members and its lag.
    pub async fn group(&self, topic: &str, group: &str) -> Result<Group> {
        let group = named(group)?;
        let ask = Ask::GetGroups(bus::GetGroups { group });
        one_group(self.stored(topic, ask).await?)
    }

    /// Moves the commits of a group that has no members, in one partition or in all.
    pub async fn reset_group(
        &self,
        topic: &str,
        group: &str,
        to: Start,
        partition: Option<u32>,
    ) -> Result<Group> {
        let (group, to) = (named(group)?, Some(to.to_wire()));
        let ask = Ask::ResetGroup(bus::ResetGroup {
            group,
            to,
            partition,
        });
        one_group(self.stored(topic, ask).await?)
    }

    /// Deletes a group that has no members.
    pub async fn delete_group(&self, topic: &str, group: &str) -> Result<()> {
        let ask = Ask::DeleteGroup(bus::DeleteGroup {
            group: named(group)?,
        });
        self.stored(topic, ask).await.map(drop)
    }

    /// For the relay: the durable topics that an id or a pattern covers.
    #[doc(hidden)]
    pub async fn logs(&self, selector: &str) -> Result<bus::Logs> {
        match self.stored(selector, Ask::GetLogs(bus::GetLogs {})).await? {
            Some(Answer::Logs(logs)) => Ok(logs),
            _ => Err(Error::unexpected_answer()),
        }
    }

    /// For the relay: passes on records from another network's log of `topic`.
    #[doc(hidden)]
    pub async fn forward(&self, topic: &str, forward: bus::Forward) -> Result<bus::Forwarded> {
        match self.stored(topic, Ask::Forward(forward)).await? {
            Some(Answer::Forwarded(answer)) => Ok(answer),
            _ => Err(Error::unexpected_answer()),
        }
    }

    pub(super) async fn stored(&self, topic: &str, ask: Ask) -> Result<Option<Answer>> {
        let action = match ask {
            Ask::Describe(_)
            | Ask::Fetch(_)
            | Ask::GetGroups(_)
            | Ask::GetKey(_)
            | Ask::GetLogs(_)
            | Ask::Forward(_) => CallKind::Ask,
            // Like a publish, it must not be repeated.
            Ask::PutKey(_) => CallKind::Publish,
            _ => CallKind::Administer,
        };
        let request = bus::StoredRequest {
            topic: topic.to_owned(),
            action: Some(ask),
        };
        let answer = self.call(Payload::Stored(request), action).await?;
        Ok(answer.stored.map(|answer| *answer))
    }
}

/// On the wire an empty name means every group, or none.
pub(super) fn named(group: &str) -> Result<String> {
    if group.is_empty() {
        return Err(bad("a group needs a name"));
    }
    Ok(group.to_owned())
}

fn bad(why: &str) -> Error {
    Error::with_code(ErrorCode::BadRequest, why)
}

fn details(answer: Option<Answer>) -> Result<TopicDetails> {
    match answer {
        Some(Answer::Details(details)) => Ok(TopicDetails::from_wire(details)),
        _ => Err(Error::unexpected_answer()),
    }
}

fn groups(answer: Option<Answer>) -> Result<Vec<Group>> {
    match answer {
        Some(Answer::Groups(groups)) => Ok(groups.all.into_iter().map(Group::from_wire).collect()),
        _ => Err(Error::unexpected_answer()),
    }
}

fn one_group(answer: Option<Answer>) -> Result<Group> {
    groups(answer)?.pop().ok_or_else(Error::unexpected_answer)
}
