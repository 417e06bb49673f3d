//! CreateTopics, DeleteTopics, CreatePartitions and DeleteRecords.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use trefoil_adapter::model::{Refusal, SettingsChange};
use trefoil_adapter::stored::{MAX_PARTITIONS, Right};
use trefoil_log::Start;

use super::errors::{self, Fault};
use super::{ConnectionState, configs, id_of};

fn check_count(partitions: i32, least: u32) -> Result<u32, Fault> {
    let count = u32::try_from(partitions)
        .ok()
        .filter(|it| (least..=MAX_PARTITIONS).contains(it));
    count.ok_or_else(|| {
        Fault::new(
            ResponseError::InvalidPartitions,
            format_args!("the partitions have to be from {least} to {MAX_PARTITIONS}"),
        )
    })
}

impl ConnectionState {
    pub async fn create_topics(&self, asked: CreateTopicsRequest) -> CreateTopicsResponse {
        let mut response = CreateTopicsResponse::default();
        for topic in asked.topics {
            let done = self.create(&topic, asked.validate_only).await;
            let result = CreatableTopicResult::default().with_name(topic.name);
            response.topics.push(
                result
                    .with_error_code(errors::code(&done))
                    .with_error_message(errors::cause(&done)),
            );
        }
        response
    }

    /// The broker places replicas itself, so their number and places are not heeded.
    async fn create(&self, asked: &CreatableTopic, is_trial: bool) -> Result<(), Fault> {
        let id = id_of(&asked.name)?;
        self.principal.may_write(&id)?;
        let partitions = check_count(
            match asked.num_partitions {
                -1 => asked.assignments.len().max(1) as i32,
                count => count,
            },
            1,
        )?;
        let entries = asked
            .configs
            .iter()
            .map(|it| (&*it.name, it.value.as_deref()));
        let settings = configs::apply(configs::defaults().partitions(partitions), entries)?;
        let is_new = self.backend().hub.holder(&id).is_none()
            && (is_trial
                || (self
                    .backend()
                    .stored
                    .create(&self.principal, &id, settings)
                    .await)
                    .map_err(Fault::or_invalid(ResponseError::InvalidPartitions))?);
        is_new
            .then_some(())
            .ok_or_else(|| Refusal::Exists(id).into())
    }

    pub async fn delete_topics(&self, asked: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let mut response = DeleteTopicsResponse::default();
        for name in asked.topic_names {
            let deleting = async {
                self.backend()
                    .stored
                    .delete(&self.principal, &self.topic(&name, Right::Write)?.id)
                    .await
            };
            let code = errors::code(&deleting.await.map_err(Fault::from));
            response.responses.push(
                DeletableTopicResult::default()
                    .with_name(Some(name))
                    .with_error_code(code),
            );
        }
        response
    }

    pub async fn create_partitions(
        &self,
        asked: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let mut response = CreatePartitionsResponse::default();
        for topic in asked.topics {
            let done = self.grow(&topic, asked.validate_only).await;
            let result = CreatePartitionsTopicResult::default().with_name(topic.name);
            response.results.push(
                result
                    .with_error_code(errors::code(&done))
                    .with_error_message(errors::cause(&done)),
            );
        }
        response
    }

    async fn grow(&self, asked: &CreatePartitionsTopic, is_trial: bool) -> Result<(), Fault> {
        let topic = self.topic(&asked.name, Right::Write)?;
        self.principal.may_remove("alter", &topic.id, true)?;
        let count = check_count(asked.count, topic.partitions + 1)?;
        if !is_trial {
            let change = SettingsChange::default().partitions(count);
            let altered = self
                .backend()
                .stored
                .alter(&self.principal, &topic.id, change, None)
                .await;
            altered.map_err(Fault::or_invalid(ResponseError::InvalidPartitions))?;
        }
        Ok(())
    }

    pub async fn delete_records(&self, asked: DeleteRecordsRequest) -> DeleteRecordsResponse {
        let mut response = DeleteRecordsResponse::default();
        for topic in asked.topics {
            let mut results = Vec::new();
            for it in topic.partitions {
                let done = self.trim(&topic.name, it.partition_index, it.offset).await;
                let result = DeleteRecordsPartitionResult::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(errors::code(&done));
                results.push(result.with_low_watermark(done.map_or(-1, |it| it as i64)));
            }
            response.topics.push(
                DeleteRecordsTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(results),
            );
        }
        response
    }

    /// Gives the oldest offset that is left. -1 stands for the end.
    async fn trim(&self, name: &str, index: i32, offset: i64) -> Result<u64, Fault> {
        let (topic, partition) = self.partition(name, index, Right::Write)?;
        let bounds = self
            .bounds(&topic, partition)
            .await
            .map_err(|it| Fault::new(it, it))?;
        let end = if offset == -1 {
            bounds.latest
        } else {
            offset as u64
        };
        if end > bounds.latest {
            return Err(Fault::new(
                ResponseError::OffsetOutOfRange,
                "it is past the end",
            ));
        }
        self.backend()
            .stored
            .trim_before(
                &self.principal,
                &topic.id,
                Some(partition),
                Start::Offset(end),
            )
            .await?;
        Ok(end.max(bounds.earliest))
    }
}
