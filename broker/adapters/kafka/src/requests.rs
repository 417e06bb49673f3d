//! The APIs that are spoken, and which part serves each.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use trefoil_adapter::model::Refusal;

use super::ConnectionState;
use super::wire::Request;

pub fn versions(key: ApiKey) -> Option<RangeInclusive<i16>> {
    use ApiKey::*;
    Some(match key {
        Produce | Metadata => 0..=8,
        Fetch => 4..=11,
        ListOffsets | OffsetFetch => 1..=5,
        OffsetCommit => 2..=7,
        JoinGroup => 0..=5,
        ApiVersions | DescribeGroups => 0..=4,
        SyncGroup | Heartbeat | LeaveGroup => 0..=3,
        FindCoordinator | ListGroups => 0..=2,
        CreateTopics => 2..=4,
        DeleteTopics | DescribeConfigs => 1..=3,
        SaslHandshake
        | SaslAuthenticate
        | InitProducerId
        | CreatePartitions
        | DeleteRecords
        | AlterConfigs
        | IncrementalAlterConfigs
        | DeleteGroups => 0..=1,
        _ => return None,
    })
}

/// A client whose version is too new is told so in the oldest, and asks again.
pub fn api_versions(request: &Request) -> Result<Bytes, Refusal> {
    let spoken = ApiKey::iter().filter_map(|key| {
        let range = versions(key)?;
        Some(
            ApiVersion::default()
                .with_api_key(key as i16)
                .with_min_version(*range.start())
                .with_max_version(*range.end()),
        )
    });
    let response = ApiVersionsResponse::default().with_api_keys(spoken.collect());
    match versions(ApiKey::ApiVersions).is_some_and(|it| it.contains(&request.version)) {
        true => request.answer(&response),
        false => Request {
            version: 0,
            ..request.clone()
        }
        .answer(&response.with_error_code(ResponseError::UnsupportedVersion.code())),
    }
}

pub struct KafkaReply {
    pub frame: Bytes,
    /// Why the connection ends behind it.
    pub ending: Option<Refusal>,
}

/// A request that is under way.
pub struct Started {
    pub answer: BoxFuture<'static, Result<KafkaReply, Refusal>>,
    /// What it holds until then.
    pub bytes: usize,
    /// Whether later ones have to wait for it.
    pub is_barrier: bool,
    /// Whether it has to end even if its client has gone.
    pub is_write: bool,
}

impl ConnectionState {
    pub fn start(self: &Arc<Self>, request: Request) -> Result<Started, Refusal> {
        if request.key == ApiKey::Produce {
            return self.produce(&request);
        }
        // It may wait long, and must not keep the block that it was read into.
        let request = Request {
            body: Bytes::copy_from_slice(&request.body),
            client_id: request.client_id.to_string().into(),
            ..request
        };
        let (bytes, is_write) = (
            request.body.len(),
            !matches!(
                request.key,
                ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup | ApiKey::ListOffsets
            ),
        );
        let answer = self.clone().serve(request).map_ok(|frame| KafkaReply {
            frame,
            ending: None,
        });
        Ok(Started {
            answer: answer.boxed(),
            bytes,
            is_barrier: true,
            is_write,
        })
    }

    async fn serve(self: Arc<Self>, it: Request) -> Result<Bytes, Refusal> {
        let version = it.version;
        match it.key {
            ApiKey::Fetch => self.fetch(&it).await,
            ApiKey::ApiVersions => api_versions(&it),
            ApiKey::Metadata => it.answer(&self.metadata(it.decode()?, version).await),
            ApiKey::InitProducerId => it.answer(&self.init_producer_id(&it.decode()?)),
            ApiKey::ListOffsets => it.answer(&self.list_offsets(it.decode()?).await),
            ApiKey::FindCoordinator => it.answer(&self.find_coordinator(&it.decode()?)),
            ApiKey::JoinGroup => {
                it.answer(&self.join_group(it.decode()?, &it.client_id, version).await)
            }
            ApiKey::SyncGroup => it.answer(&self.sync_group(it.decode()?).await),
            ApiKey::Heartbeat => it.answer(&self.heartbeat(it.decode()?).await),
            ApiKey::LeaveGroup => it.answer(&self.leave_group(it.decode()?, version).await),
            ApiKey::OffsetCommit => it.answer(&self.commit_offsets(it.decode()?).await),
            ApiKey::OffsetFetch => it.answer(&self.fetch_offsets(it.decode()?, version).await),
            ApiKey::DescribeGroups => it.answer(&self.describe_groups(it.decode()?, version).await),
            ApiKey::ListGroups => it.answer(&self.list_groups().await),
            ApiKey::DeleteGroups => it.answer(&self.delete_groups(it.decode()?).await),
            ApiKey::CreateTopics => it.answer(&self.create_topics(it.decode()?).await),
            ApiKey::DeleteTopics => it.answer(&self.delete_topics(it.decode()?).await),
            ApiKey::CreatePartitions => it.answer(&self.create_partitions(it.decode()?).await),
            ApiKey::DeleteRecords => it.answer(&self.delete_records(it.decode()?).await),
            ApiKey::DescribeConfigs => it.answer(&self.describe_configs(it.decode()?)),
            ApiKey::AlterConfigs => it.answer(&self.alter_configs(it.decode()?).await),
            ApiKey::IncrementalAlterConfigs => {
                it.answer(&self.alter_configs_incrementally(it.decode()?).await)
            }
            _ => Err(Refusal::Invalid(
                "a login has to come before other requests".into(),
            )),
        }
    }
}
