//! OffsetCommit and OffsetFetch. A commit is kept in its topic's group of the same name, where
//! every other protocol sees it.

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};
use kafka_protocol::protocol::StrBytes;
use trefoil_adapter::model::{Map, Refusal, Set};
use trefoil_adapter::stored::Right;
use trefoil_proto::kafka::request::Action;
use trefoil_proto::kafka::{Nothing, Topics};

use super::membership::{OUTSIDER, code};
use super::wire::text;
use super::{ConnectionState, errors};

/// Kafka's default.
const MAX_METADATA_BYTES: usize = 4096;

/// By partition: an offset and its metadata.
type Commits = Map<i32, (i64, StrBytes)>;

impl ConnectionState {
    /// The coordinator is asked before and after. So a commit that succeeds was stored while its
    /// generation lasted, and the next owner finds it. One that comes late is refused by the topic.
    pub async fn commit_offsets(&self, asked: OffsetCommitRequest) -> OffsetCommitResponse {
        let sender = (
            &*asked.member_id,
            &asked.group_instance_id,
            asked.generation_id_or_member_epoch,
        );
        let usable = asked
            .topics
            .iter()
            .filter(|it| self.topic(&it.name, Right::Read).is_ok());
        let topics = Topics {
            all: usable.map(|it| it.name.to_string()).collect(),
        };
        let check = async |topics| {
            let answer = self
                .ask_group(&asked.group_id, sender, Action::Commit(topics))
                .await?;
            Ok::<_, ResponseError>(answer.group.unwrap_or_default().generation)
        };
        let committing = async {
            let generation = check(topics).await?;
            let stored = join_all(
                asked
                    .topics
                    .iter()
                    .map(|it| self.commit(&asked.group_id, generation, it)),
            )
            .await;
            check(Topics::default()).await.map(|_| stored)
        };
        let outcome = committing.await;
        let topics = asked.topics.iter().enumerate().map(|(index, topic)| {
            let partitions = topic.partitions.iter().map(|it| {
                let done = outcome
                    .as_ref()
                    .map_err(|it| *it)
                    .and_then(|all| self.check_commit(&topic.name, it).and(all[index]));
                OffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code(&done))
            });
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    fn check_commit(
        &self,
        topic: &str,
        asked: &OffsetCommitRequestPartition,
    ) -> Result<(), ResponseError> {
        self.partition(topic, asked.partition_index, Right::Read)
            .map_err(errors::of_group)?;
        match asked.committed_metadata.as_ref().map_or(0, |it| it.len()) {
            _ if asked.committed_offset < 0 => Err(ResponseError::OffsetOutOfRange),
            ..=MAX_METADATA_BYTES => Ok(()),
            _ => Err(ResponseError::OffsetMetadataTooLarge),
        }
    }

    async fn commit(
        &self,
        group: &str,
        generation: i32,
        asked: &OffsetCommitRequestTopic,
    ) -> Result<(), ResponseError> {
        let topic = self
            .topic(&asked.name, Right::Read)
            .map_err(errors::of_group)?;
        let valid = asked
            .partitions
            .iter()
            .filter(|it| self.check_commit(&asked.name, it).is_ok());
        let next = valid.map(|it| {
            (
                (it.partition_index as u32, it.committed_offset as u64),
                it.committed_metadata
                    .as_deref()
                    .unwrap_or_default()
                    .to_owned(),
            )
        });
        let committed = self.backend().groups.commit_marked(
            &self.principal,
            &topic,
            (group.into(), generation as u32),
            next.collect(),
        );
        committed
            .await
            .inspect_err(|why| self.log("refused a Kafka commit", why))
            .map_err(errors::of_group)
    }

    pub async fn fetch_offsets(
        &self,
        asked: OffsetFetchRequest,
        version: i16,
    ) -> OffsetFetchResponse {
        let mut response = OffsetFetchResponse::default();
        let wanted = match asked.topics {
            // Each is answered once, however often it is named.
            Some(all) => Map::from_iter(
                all.into_iter()
                    .map(|it| (it.name.0, Some(Set::from_iter(it.partition_indexes)))),
            ),
            None => {
                let found = self
                    .ask_group(&asked.group_id, OUTSIDER, Action::Describe(Nothing {}))
                    .await;
                response.error_code = code(&found);
                let topics = found.unwrap_or_default().group.unwrap_or_default().topics;
                topics.into_iter().map(|name| (name.into(), None)).collect()
            }
        };
        let asking = Vec::from_iter(
            wanted
                .keys()
                .map(|name| self.commits(&asked.group_id, name)),
        );
        let found = join_all(asking).await;
        for ((name, partitions), commits) in wanted.into_iter().zip(found) {
            if commits == Err(ResponseError::CoordinatorNotAvailable) && version >= 2 {
                return OffsetFetchResponse::default().with_error_code(code(&commits));
            }
            let partitions =
                partitions.unwrap_or_else(|| commits.iter().flat_map(Map::keys).copied().collect());
            let partitions = partitions.into_iter().map(|index| {
                let (offset, metadata) = commits
                    .as_ref()
                    .ok()
                    .and_then(|it| it.get(&index))
                    .cloned()
                    .unwrap_or((-1, StrBytes::default()));
                let answer = OffsetFetchResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code(&commits));
                answer
                    .with_committed_offset(offset)
                    .with_metadata(Some(metadata))
            });
            let topic = OffsetFetchResponseTopic::default()
                .with_name(name.into())
                .with_partitions(partitions.collect());
            response
                .topics
                .extend(Some(topic).filter(|it| !it.partitions.is_empty()));
        }
        response
    }

    /// A group that only other protocols have used has a commit in every partition.
    async fn commits(&self, group: &str, topic: &str) -> Result<Commits, ResponseError> {
        let describing = async {
            self.backend()
                .groups
                .describe(&self.topic(topic, Right::Read)?, Some(group.into()))
                .await
        };
        let status = match describing.await {
            Ok(mut all) => all.pop().ok_or(ResponseError::CoordinatorNotAvailable)?,
            Err(Refusal::NoSuchGroup(..) | Refusal::NoSuchTopic(_) | Refusal::NotStored(_)) => {
                return Ok(Commits::default());
            }
            Err(why) => return Err(errors::of_group(why)),
        };
        let commits = (0..)
            .zip(&status.progress)
            .filter_map(|(partition, progress)| {
                let note = status
                    .notes
                    .as_ref()
                    .map_or(Some(""), |all| all.get(&partition).map(|it| &**it))?;
                Some((partition as i32, (progress.committed as i64, text(note))))
            });
        Ok(commits.collect())
    }
}
