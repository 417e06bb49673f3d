//! A group's members in the words of the other protocols, for operators.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use trefoil_adapter::groups::{MemberStatus, OUTSIDE_MEMBERS};
use trefoil_proto::kafka::request::Action;
use trefoil_proto::kafka::{Member, Nothing, Request};

use super::Coordinator;
use crate::name_of;

pub(super) fn serve(this: &Arc<Coordinator>) {
    this.backend
        .hub
        .serve(&OUTSIDE_MEMBERS, this, |this, _, (topic, group)| {
            Box::pin(async move {
                let request = Request {
                    group: group.to_string(),
                    action: Some(Action::Describe(Nothing {})),
                    ..Request::default()
                };
                let members = this.ask(&request).await?.members.into_iter();
                let topic = name_of(&topic);
                Ok(members
                    .filter(|it| it.topics.iter().any(|it| it == topic))
                    .map(|it| status(it, topic))
                    .collect())
            })
        });
}

fn status(member: Member, topic: &str) -> MemberStatus {
    MemberStatus {
        client: Some(format!(
            "kafka {} at {}",
            member.client_id,
            member.host.trim_start_matches('/')
        )),
        consumer: member.id.into(),
        name: member.client_id.into(),
        partitions: assigned(member.assignment, topic).unwrap_or_default(),
        unsettled: 0,
        broker: None,
        oldest: None,
        oldest_timestamp: None,
    }
}

/// A consumer's assignment is a version, and then topics with their partitions. A client has written
/// it, so no length in it is believed ahead of its bytes.
fn assigned(mut assignment: Bytes, topic: &str) -> Option<Vec<u32>> {
    assignment.try_get_i16().ok()?;
    for _ in 0..assignment.try_get_u32().ok()? {
        let length = assignment.try_get_u16().ok()?.into();
        let name = (length <= assignment.len()).then(|| assignment.split_to(length))?;
        let count = assignment.try_get_u32().ok()?;
        let partitions = (0..count)
            .map(|_| assignment.try_get_u32().ok())
            .collect::<Option<Vec<_>>>()?;
        if name == topic {
            return Some(partitions);
        }
    }
    None
}
