//! Each action of a `StoredRequest`, as a call to the stored topics or their groups.

use std::time::Duration;

use bytes::BytesMut;
use futures_util::TryFutureExt;
use trefoil_adapter::PATIENCE;
use trefoil_adapter::groups::{Committer, Delivery, GroupStatus, Reading, Settlement, group_name};
use trefoil_adapter::model::{Refusal, TopicId};
use trefoil_adapter::reading::MAX_WAIT;
use trefoil_adapter::stored::{
    Condition, Details, RecordSelection, Right, StoredTopic, check_partition,
};
use trefoil_log::{Append, Limits, Producer};
use trefoil_proto::bus::{self, stored_request::Action, stored_response::Answer};

use super::{RequestKind, StoredOutcome, StoredRequests, convert};

const DEFAULT_RECORDS: usize = 1000;

type StartOutcome = Result<(), Refusal>;

impl StoredRequests {
    pub(super) fn start(
        &mut self,
        id: u64,
        bus::StoredRequest { topic, action }: bus::StoredRequest,
        bytes: usize,
        out: &mut BytesMut,
    ) -> StartOutcome {
        let services = self.services.clone();
        let (stored, groups) = (&services.stored, &services.groups);
        let name = || TopicId::plain(topic.as_bytes());
        let principal = self.principal.clone();
        let find = |access| stored.find(&principal, &name()?, access);
        let one_group = |status: GroupStatus| StoredOutcome::Answer(convert::groups([status]));
        let described = |details: Details| StoredOutcome::Answer(convert::details(&details, false));
        let (charge, write) = (self.account.charge(bytes), RequestKind::Write(self.pings));
        let unknown = "the StoredRequest has no action, or one that this broker does not know";
        match action.ok_or_else(|| invalid(unknown))? {
            Action::Create(mut settings) => {
                let capture = std::mem::take(&mut settings.capture);
                let (name, stored) = (name()?, stored.clone());
                let created = stored.create_capturing(
                    &principal,
                    &name,
                    convert::settings(settings)?,
                    &capture,
                );
                self.expect(id, RequestKind::Create, charge, async move {
                    let created = created.await?;
                    let topic = stored.find(&principal, &name, Right::Write)?;
                    let details = stored.details(&topic).await?;
                    Ok(StoredOutcome::Answer(convert::details(&details, created)))
                });
            }
            Action::Describe(_) => {
                let details = stored.details(&find(Right::Describe)?);
                self.expect(id, RequestKind::Other, charge, details.map_ok(described));
            }
            Action::Alter(mut change) => {
                let capture = change.capture.take().map(|it| it.all);
                let details = stored.alter(&principal, &name()?, change.into(), capture.as_deref());
                self.expect(id, RequestKind::Create, charge, details.map_ok(described));
            }
            Action::Trim(bus::Trim { before, partition }) => {
                let details =
                    stored.trim_before(&principal, &name()?, partition, convert::start(before));
                self.expect(id, write, charge, details.map_ok(described));
            }
            Action::GetKey(bus::GetKey { key }) => {
                let found = stored.get_key(&find(Right::Read)?, key);
                let charge = self.account.charge_reader()?;
                self.expect(
                    id,
                    RequestKind::Other,
                    charge,
                    found.map_ok(|found| {
                        let found = found.map(|(partition, batch)| Delivery {
                            partition,
                            batch,
                            tries: 0,
                        });
                        StoredOutcome::Page(Reading {
                            deliveries: Vec::from_iter(found),
                            ..Reading::default()
                        })
                    }),
                );
            }
            Action::PutKey(put) => {
                let work = self.put_key(&find(Right::Write)?, put, bytes)?;
                self.expect(id, write, charge, work);
            }
            Action::Produce(produce) => {
                let work = self.produce(&find(Right::Write)?, &produce, bytes)?;
                self.expect(id, write, charge, work);
            }
            Action::Forward(mut forward) => {
                // One that is too large for this broker is refused by itself.
                let records =
                    convert::records(&std::mem::take(&mut forward.records), bytes, usize::MAX)?;
                let work = services.forward(principal.clone(), name()?, forward, records);
                self.expect(
                    id,
                    RequestKind::Other,
                    charge,
                    work.map_ok(|it| StoredOutcome::Answer(Answer::Forwarded(it))),
                );
            }
            Action::GetLogs(_) => {
                let all =
                    stored.durable_topics(&principal, &TopicId::or_pattern(topic.as_bytes())?)?;
                let all = all.into_iter().map(|(topic, sources)| bus::logs::Log {
                    id: topic.id.as_str().into(),
                    partitions: topic.partitions,
                    capture: sources.iter().map(|it| it.as_str().into()).collect(),
                });
                let logs = bus::Logs {
                    cluster: stored.cluster_id(),
                    all: all.collect(),
                };
                self.answer(id, Ok(StoredOutcome::Answer(Answer::Logs(logs))), out);
            }
            Action::Fetch(fetch) => self.fetch(id, &find(Right::Read)?, fetch)?,
            Action::Join(join) => {
                let work = self.join(find(Right::Read)?, join)?;
                self.expect(id, RequestKind::Other, charge, work);
            }
            Action::Credit(credit) => {
                // Credit that crosses a consumer's last page is no fault.
                let is_known = self.credit(&credit);
                if !is_known && id != 0 {
                    return Err(Refusal::Fenced);
                }
                self.answer(id, Ok(StoredOutcome::Quiet), out);
            }
            Action::Commit(commit) => {
                let topic = find(Right::Read)?;
                let committer = match (&*commit.consumer, &*commit.group) {
                    ("", "") => return Err(invalid("a Commit needs a consumer or a group")),
                    ("", group) => Committer::Outsider(group_name(group)?),
                    (consumer, _) => Committer::Member(self.member(consumer)?),
                };
                let next = convert::positions(&topic, &commit.next)?;
                let refused = groups.commit(&principal, &topic, committer, next);
                let answer = |refused| Answer::Committed(bus::Committed { refused });
                let work = refused.map_ok(move |it| StoredOutcome::Answer(answer(it)));
                self.expect(id, write, charge, work);
            }
            Action::Settle(settle) => {
                let topic = find(Right::Read)?;
                let settlement = Settlement {
                    done: convert::ranges(&topic, &settle.done)?,
                    retry: convert::ranges(&topic, &settle.retry)?,
                    reject: convert::ranges(&topic, &settle.reject)?,
                };
                let settled = groups.settle(&topic, &self.member(&settle.consumer)?, settlement);
                self.expect(id, write, charge, settled.map_ok(|()| StoredOutcome::Quiet));
            }
            Action::Leave(leave) => match self.leave(&leave.consumer) {
                Some(left) => self.expect(id, write, charge, left.map_ok(|()| StoredOutcome::Done)),
                None => self.answer(id, Ok(StoredOutcome::Done), out),
            },
            Action::GetGroups(bus::GetGroups { group }) => {
                let group = (!group.is_empty()).then(|| group_name(&group));
                let all = groups.describe_fully(&find(Right::Read)?, group.transpose()?);
                let work = all.map_ok(|all| StoredOutcome::Answer(convert::groups(all)));
                self.expect(id, RequestKind::Other, charge, work);
            }
            Action::CreateGroup(bus::CreateGroup { group, settings }) => {
                let (topic, group) = (find(Right::Read)?, group_name(&group)?);
                let settings = convert::group_settings(settings.unwrap_or_default())?;
                let created = groups.create(&principal, &topic, group, settings);
                self.expect(id, write, charge, created.map_ok(one_group));
            }
            Action::ResetGroup(reset) => {
                let (topic, group) = (find(Right::Read)?, group_name(&reset.group)?);
                let partition = reset.partition.map(|it| check_partition(&topic, it));
                let to = convert::start(reset.to);
                let reset = groups.reset(&topic, group, partition.transpose()?, to);
                self.expect(id, write, charge, reset.map_ok(one_group));
            }
            Action::DeleteGroup(bus::DeleteGroup { group }) => {
                let deleted = groups.delete(&find(Right::Read)?, group_name(&group)?);
                self.expect(id, write, charge, deleted.map_ok(|()| StoredOutcome::Done));
            }
        }
        Ok(())
    }

    fn produce(
        &self,
        topic: &StoredTopic,
        produce: &bus::Produce,
        bytes: usize,
    ) -> Result<impl Future<Output = Result<StoredOutcome, Refusal>> + use<>, Refusal> {
        let (stored, config) = (&self.services.stored, &self.services.hub.config);
        let first = produce.records.first();
        let first = first.ok_or_else(|| invalid("a Produce needs at least one record"))?;
        let producer = match <[u8; 16]>::try_from(&produce.producer[..]) {
            _ if produce.producer.is_empty() => None,
            Err(_) => return Err(invalid("a producer's id has 16 bytes")),
            Ok(_) if produce.partition.is_none() => {
                return Err(invalid("a Produce with a producer needs a partition"));
            }
            Ok(id) => Some(Producer {
                id: u128::from_be_bytes(id),
                sequence: produce.sequence,
                epoch: produce.epoch,
                counts_messages: false,
            }),
        };
        let acks = convert::acks(produce.acks)?;
        let records = convert::records(&produce.records, bytes, config.max_message_bytes)?;
        let partition = match produce.partition {
            Some(partition) => check_partition(topic, partition)?,
            None => stored.partition_for(topic, &first.key),
        };
        let append = Append {
            acks,
            producer,
            ..Append::new(self.principal.name.clone(), records, PATIENCE)
        };
        let appended = stored.append(Some(self.client), topic, partition, append);
        let partitions = topic.partitions;
        Ok(appended.map_ok(move |offset| produced((partition, offset), partitions)))
    }

    fn put_key(
        &self,
        topic: &StoredTopic,
        put: bus::PutKey,
        bytes: usize,
    ) -> Result<impl Future<Output = Result<StoredOutcome, Refusal>> + use<>, Refusal> {
        let (stored, config) = (&self.services.stored, &self.services.hub.config);
        let condition = match (put.if_offset, put.if_absent) {
            (Some(_), true) => {
                return Err(invalid("a PutKey takes if_offset or if_absent, not both"));
            }
            (offset, false) => offset.map(Condition::At),
            (None, true) => Some(Condition::Absent),
        };
        let records = convert::records(
            &[put.record.unwrap_or_default()],
            bytes,
            config.max_message_bytes,
        )?;
        let (append, partitions) = (
            Append::new(self.principal.name.clone(), records, PATIENCE),
            topic.partitions,
        );
        Ok(stored
            .put_key(topic, append, condition)
            .map_ok(move |place| produced(place, partitions)))
    }

    fn fetch(&mut self, id: u64, topic: &StoredTopic, fetch: bus::Fetch) -> StartOutcome {
        let start = convert::start(fetch.start);
        let reader = convert::reader(
            topic,
            (&fetch.from, fetch.all_partitions),
            start,
            fetch.partition,
        )?;
        let charge = self.account.charge_reader()?;
        let or = |given: u32, default| if given == 0 { default } else { given as usize };
        let limits = Limits {
            records: or(fetch.max_records, DEFAULT_RECORDS),
            bytes: or(fetch.max_bytes, usize::MAX).min(self.account.page_bytes()),
        };
        let wait = Duration::from_millis(fetch.wait_ms.into()).min(MAX_WAIT);
        let kind = if wait.is_zero() {
            RequestKind::Other
        } else {
            RequestKind::LongPoll
        };
        let read = reader
            .select(RecordSelection {
                key: fetch.key,
                until: fetch.until,
            })
            .read(&self.services.stored, limits, wait);
        self.expect(id, kind, charge, read.map_ok(StoredOutcome::Page));
        Ok(())
    }
}

fn produced((partition, offset): (u32, Option<u64>), partitions: u32) -> StoredOutcome {
    StoredOutcome::Answer(Answer::Produced(bus::Produced {
        partition,
        offset,
        partitions,
    }))
}

fn invalid(why: &str) -> Refusal {
    Refusal::Invalid(why.to_owned())
}
