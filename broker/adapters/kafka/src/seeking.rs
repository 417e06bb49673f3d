//! ListOffsets: a partition's ends, and its first message of some time.

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::Instant;
use trefoil_adapter::Cursor;
use trefoil_adapter::stored::{Right, StoredTopic};
use trefoil_log::{Bounds, Limits, Start};

use super::fetching::error_of;
use super::{ConnectionState, batches};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// The log's index has the times at which messages were stored, and not their writers'. So a
/// larger partition is searched only from where its messages can have the time, if no writer's
/// clock is further ahead than [`SKEW_MS`].
const SEARCHED_WHOLE_BYTES: u64 = 64 << 20;
const SKEW_MS: i64 = 10_000;
const SEARCH_TIME: Duration = Duration::from_secs(25);
const PAGE: Limits = Limits {
    records: 1 << 16,
    bytes: 1 << 20,
};
/// So many partitions are asked at once.
const AT_ONCE: usize = 32;

impl ConnectionState {
    /// As the leader has them.
    pub async fn bounds(
        &self,
        topic: &StoredTopic,
        partition: u32,
    ) -> Result<Bounds, ResponseError> {
        let (stored, start) = (&self.backend().stored, Start::Latest);
        let leader = stored.placement(topic, partition).0;
        let page = stored
            .locate(topic, Cursor { partition, start })
            .await
            .map_err(error_of)?;
        let is_sure = leader.is_some() && leader == stored.placement(topic, partition).0;
        is_sure
            .then_some(page.bounds)
            .ok_or(ResponseError::NotLeaderOrFollower)
    }

    pub async fn list_offsets(&self, asked: ListOffsetsRequest) -> ListOffsetsResponse {
        let (mut response, deadline) =
            (ListOffsetsResponse::default(), Instant::now() + SEARCH_TIME);
        for topic in asked.topics {
            let mut answers = Vec::new();
            for some in topic.partitions.chunks(AT_ONCE) {
                let found = some
                    .iter()
                    .map(|it| self.seek(&topic.name, it.partition_index, it.timestamp, deadline));
                for (asked, found) in some.iter().zip(join_all(found).await) {
                    let (offset, time) = found.unwrap_or((-1, -1));
                    let answer = ListOffsetsPartitionResponse::default()
                        .with_partition_index(asked.partition_index);
                    answers.push(
                        answer
                            .with_error_code(found.map_or_else(|it| it.code(), |_| 0))
                            .with_offset(offset)
                            .with_timestamp(time),
                    );
                }
            }
            response.topics.push(
                ListOffsetsTopicResponse::default()
                    .with_name(topic.name)
                    .with_partitions(answers),
            );
        }
        response
    }

    /// Gives an offset and its message's time, each -1 if there is none.
    async fn seek(
        &self,
        name: &str,
        index: i32,
        time: i64,
        deadline: Instant,
    ) -> Result<(i64, i64), ResponseError> {
        let right = if time < 0 {
            Right::Describe
        } else {
            Right::Read
        };
        let (topic, partition) = self.partition(name, index, right).map_err(error_of)?;
        let bounds = self.bounds(&topic, partition).await?;
        let mut start = match time {
            LATEST => return Ok((bounds.latest as i64, -1)),
            EARLIEST => return Ok((bounds.earliest as i64, -1)),
            ..0 => return Err(ResponseError::UnsupportedVersion),
            _ if bounds.bytes <= SEARCHED_WHOLE_BYTES => Start::Earliest,
            _ => Start::Time((time - SKEW_MS).saturating_mul(1_000_000)),
        };
        while Instant::now() < deadline {
            let page = self
                .backend()
                .stored
                .read(&topic, Cursor { partition, start }, PAGE, Duration::ZERO)
                .await
                .map_err(error_of)?;
            let mut times = page.batches.iter().flat_map(|batch| {
                batch.messages().map(|(offset, it)| {
                    (offset as i64, batches::millis(it.headers, batch.timestamp))
                })
            });
            match times.find(|(_, created)| *created >= time) {
                Some(found) => return Ok(found),
                None if page.next >= bounds.latest => return Ok((-1, -1)),
                None => start = Start::Offset(page.next),
            }
        }
        Err(ResponseError::RequestTimedOut)
    }
}
