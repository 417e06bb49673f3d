//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and the requests that list, describe and delete groups.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, ListGroupsResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use trefoil_adapter::model::{Refusal, Set};
use trefoil_adapter::stored::Right;
use trefoil_proto::kafka::request::Action;
use trefoil_proto::kafka::{self as pb, Nothing, Phase};

use super::wire::{SliceReader, text};
use super::{ConnectionState, errors, id_of, metadata};

/// In milliseconds. Kafka's least is 6 s.
const SESSION_TIMEOUTS: std::ops::RangeInclusive<i32> = 1000..=1_800_000;
const CLIENT_ID_BYTES: usize = 255;

/// Whom a request is from: a member's id, its instance if it is static, and its generation.
pub type RequestingMember<'a> = (&'a str, &'a Option<StrBytes>, i32);
pub const OUTSIDER: RequestingMember = ("", &None, -1);

pub fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().map_or_else(|error| error.code(), |_| 0)
}

/// The topics that a consumer's metadata starts with, behind its version.
fn subscribed(metadata: &[u8]) -> impl Iterator<Item = &str> {
    let mut rest = SliceReader::new(metadata);
    let count = rest.i16().and(rest.i32()).unwrap_or(0);
    (0..count).map_while(move |_| rest.string()?)
}

fn metadata_of(member: &pb::Member, protocol: &str) -> Bytes {
    member
        .protocols
        .iter()
        .find(|it| it.name == protocol)
        .map(|it| it.metadata.clone())
        .unwrap_or_default()
}

impl ConnectionState {
    /// Waits for as long as a rebalance takes.
    pub async fn ask_group(
        &self,
        group: &str,
        (member, instance, generation): RequestingMember<'_>,
        action: Action,
    ) -> Result<pb::Answer, ResponseError> {
        let request = pb::Request {
            group: group.into(),
            user: self.principal.user_name().map(str::to_owned),
            member: member.into(),
            instance: instance.as_ref().map(|it| it.to_string()),
            generation,
            action: Some(action),
        };
        let answer = self.kafka.coordinator.ask(&request).await;
        let answer = answer
            .inspect_err(|why| self.log("refused a Kafka group's request", why))
            .map_err(errors::of_group)?;
        ResponseError::try_from_code(answer.error as i16).map_or(Ok(answer), Err)
    }

    pub async fn join_group(
        &self,
        asked: JoinGroupRequest,
        client_id: &str,
        version: i16,
    ) -> JoinGroupResponse {
        let (is_new, client_id) = (
            asked.member_id.is_empty(),
            &client_id[..client_id.floor_char_boundary(CLIENT_ID_BYTES)],
        );
        let id = if is_new {
            format!("{client_id}-{}", uuid::Uuid::new_v4())
        } else {
            asked.member_id.to_string()
        };
        let first = asked
            .protocols
            .first()
            .filter(|_| &*asked.protocol_type == "consumer");
        let may_read =
            |name: &&str| id_of(name).is_ok_and(|id| self.principal.may_read(&id).is_ok());
        let member = pb::Member {
            id: id.clone(),
            instance: asked.group_instance_id.as_ref().map(|it| it.to_string()),
            client_id: client_id.into(),
            host: self
                .arrival
                .remote_ip()
                .map(|it| format!("/{}", it.to_canonical()))
                .unwrap_or_default(),
            session_timeout_ms: asked.session_timeout_ms as u32,
            rebalance_timeout_ms: if version == 0 {
                asked.session_timeout_ms
            } else {
                asked.rebalance_timeout_ms
            }
            .max(0) as u32,
            protocols: asked
                .protocols
                .iter()
                .map(|it| pb::Protocol {
                    name: it.name.to_string(),
                    metadata: Bytes::copy_from_slice(&it.metadata),
                })
                .collect(),
            topics: first
                .into_iter()
                .flat_map(|it| subscribed(&it.metadata))
                .filter(may_read)
                .map(str::to_owned)
                .collect(),
            ticket: uuid::Uuid::new_v4().as_u64_pair().1,
            ..pb::Member::default()
        };
        let join = pb::Join {
            is_new,
            protocol_type: asked.protocol_type.to_string(),
            member: Some(member),
        };
        let joined = match SESSION_TIMEOUTS.contains(&asked.session_timeout_ms) {
            true => {
                self.ask_group(
                    &asked.group_id,
                    (&id, &asked.group_instance_id, -1),
                    Action::Join(join),
                )
                .await
            }
            false => Err(ResponseError::InvalidSessionTimeout),
        };
        let response = JoinGroupResponse::default().with_error_code(code(&joined));
        let Ok(pb::Answer {
            group: Some(group),
            members,
            ..
        }) = joined
        else {
            return response
                .with_member_id(asked.member_id)
                .with_protocol_name(Some(StrBytes::default()));
        };
        let members = members.into_iter().map(|it| {
            let member =
                JoinGroupResponseMember::default().with_metadata(metadata_of(&it, &group.protocol));
            member
                .with_member_id(it.id.into())
                .with_group_instance_id(it.instance.filter(|_| version >= 5).map(Into::into))
        });
        response
            .with_members(members.collect())
            .with_generation_id(group.generation)
            .with_protocol_name(Some(group.protocol.into()))
            .with_leader(group.leader.into())
            .with_member_id(id.into())
    }

    pub async fn sync_group(&self, asked: SyncGroupRequest) -> SyncGroupResponse {
        let by_member = asked
            .assignments
            .into_iter()
            .map(|it| (it.member_id.to_string(), it.assignment))
            .collect();
        let sender = (
            &*asked.member_id,
            &asked.group_instance_id,
            asked.generation_id,
        );
        let synced = self
            .ask_group(
                &asked.group_id,
                sender,
                Action::Sync(pb::Assignments { by_member }),
            )
            .await;
        SyncGroupResponse::default()
            .with_error_code(code(&synced))
            .with_assignment(synced.unwrap_or_default().assignment)
    }

    pub async fn heartbeat(&self, asked: HeartbeatRequest) -> HeartbeatResponse {
        let sender = (
            &*asked.member_id,
            &asked.group_instance_id,
            asked.generation_id,
        );
        HeartbeatResponse::default().with_error_code(code(
            &self
                .ask_group(&asked.group_id, sender, Action::Heartbeat(Nothing {}))
                .await,
        ))
    }

    pub async fn leave_group(&self, asked: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
        let mut response = LeaveGroupResponse::default();
        let leave = async |id, instance| {
            code(
                &self
                    .ask_group(
                        &asked.group_id,
                        (id, instance, -1),
                        Action::Leave(Nothing {}),
                    )
                    .await,
            )
        };
        if version < 3 {
            response.error_code = leave(&asked.member_id, &None).await;
        }
        for it in &asked.members {
            let left = MemberResponse::default()
                .with_error_code(leave(&it.member_id, &it.group_instance_id).await);
            response.members.push(
                left.with_member_id(it.member_id.clone())
                    .with_group_instance_id(it.group_instance_id.clone()),
            );
        }
        response
    }

    pub async fn describe_groups(
        &self,
        asked: DescribeGroupsRequest,
        version: i16,
    ) -> DescribeGroupsResponse {
        let mut response = DescribeGroupsResponse::default();
        for name in Set::from_iter(asked.groups) {
            let found = self
                .ask_group(&name, OUTSIDER, Action::Describe(Nothing {}))
                .await;
            let described = DescribedGroup::default()
                .with_group_id(name)
                .with_error_code(code(&found));
            let pb::Answer { group, members, .. } = found.unwrap_or_default();
            let state = match group.as_ref().map(pb::Group::phase) {
                None => "Dead",
                Some(Phase::Empty) => "Empty",
                Some(Phase::PreparingRebalance) => "PreparingRebalance",
                Some(Phase::CompletingRebalance) => "CompletingRebalance",
                Some(Phase::Stable) => "Stable",
            };
            let group = group.unwrap_or_default();
            let members = members.into_iter().map(|it| {
                DescribedGroupMember::default()
                    .with_member_metadata(metadata_of(&it, &group.protocol))
                    .with_member_id(it.id.into())
                    .with_group_instance_id(it.instance.filter(|_| version >= 4).map(Into::into))
                    .with_client_id(it.client_id.into())
                    .with_client_host(it.host.into())
                    .with_member_assignment(it.assignment)
            });
            response.groups.push(
                described
                    .with_members(members.collect())
                    .with_group_state(state.into())
                    .with_protocol_type(group.protocol_type.into())
                    .with_protocol_data(group.protocol.into()),
            );
        }
        response
    }

    pub async fn list_groups(&self) -> ListGroupsResponse {
        let (listed, nodes) = (
            self.ask_group("", OUTSIDER, Action::List(Nothing {})).await,
            self.nodes(),
        );
        let response = ListGroupsResponse::default().with_error_code(code(&listed));
        let all = listed.unwrap_or_default().protocol_types.into_iter();
        let own = all.filter(|(name, _)| {
            metadata::coordinator(&nodes, name).is_some_and(|it| it.id == nodes[0].id)
        });
        response.with_groups(
            own.map(|(name, kind)| {
                ListedGroup::default()
                    .with_group_id(text(&name).into())
                    .with_protocol_type(kind.into())
            })
            .collect(),
        )
    }

    pub async fn delete_groups(&self, asked: DeleteGroupsRequest) -> DeleteGroupsResponse {
        let mut response = DeleteGroupsResponse::default();
        for name in asked.groups_names {
            let code = code(&self.delete_group(&name).await);
            response.results.push(
                DeletableGroupResult::default()
                    .with_group_id(name)
                    .with_error_code(code),
            );
        }
        response
    }

    /// Its commits go first, so that none is left that the coordinator does not know of.
    async fn delete_group(&self, name: &str) -> Result<(), ResponseError> {
        let found = self
            .ask_group(name, OUTSIDER, Action::Describe(Nothing {}))
            .await?;
        if !found.members.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        for topic in found.group.ok_or(ResponseError::GroupIdNotFound)?.topics {
            match async {
                self.backend()
                    .groups
                    .delete(&self.topic(&topic, Right::Read)?, name.into())
                    .await
            }
            .await
            {
                Ok(())
                | Err(Refusal::NoSuchTopic(_) | Refusal::NotStored(_) | Refusal::NoSuchGroup(..)) =>
                    {}
                Err(Refusal::GroupConflict { .. }) => return Err(ResponseError::NonEmptyGroup),
                Err(why) => return Err(errors::of_group(why)),
            }
        }
        self.ask_group(name, OUTSIDER, Action::Delete(Nothing {}))
            .await
            .map(drop)
    }
}
