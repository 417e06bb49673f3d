//! The metadata as a whole: reading it for a backup, filling it from one, and its accounts.

use bytes::Bytes;

use super::local::Local;
use crate::schema::{AccountRows, Change, DefinitionRow, Restored, TopicRow, Unseal};
use crate::{Contents, Error, RowEdit, StoredDefinition, Topic};

impl Local {
    pub async fn contents(&self) -> Result<Contents, Error> {
        let member = self.member()?;
        member.catch_up().await?;
        let metadata = member.metadata.borrow();
        Ok(Contents {
            cluster: member.charter.cluster,
            seal: metadata.seal.clone(),
            topics: metadata.topics.values().map(TopicRow::topic).collect(),
            definitions: metadata
                .definitions
                .rows()
                .into_iter()
                .map(Into::into)
                .collect(),
            accounts: metadata.accounts(),
        })
    }

    pub async fn edit_accounts(
        &self,
        edits: Vec<RowEdit>,
        version: Option<u64>,
    ) -> Result<(), Error> {
        let row = |(name, value)| DefinitionRow {
            topic: 0,
            name,
            value,
        };
        let all = edits.into_iter().map(row).collect();
        self.found_and_change(Change::EditAccounts(AccountRows { all, version }))
            .await
            .map(drop)
    }

    pub async fn seal(&self, seal: Bytes) -> Result<(), Error> {
        self.found_and_change(Change::Seal(seal)).await.map(drop)
    }

    pub async fn restore(
        &self,
        seal: Bytes,
        topics: Vec<Topic>,
        definitions: Vec<StoredDefinition>,
    ) -> Result<(), Error> {
        let restored = Restored {
            seal,
            topics: topics.iter().map(TopicRow::from).collect(),
            definitions: definitions.into_iter().map(Into::into).collect(),
        };
        self.found_and_change(Change::Restore(restored))
            .await
            .map(drop)
    }

    pub async fn unseal(&self, seal: Bytes, discards: bool) -> Result<(), Error> {
        self.found_and_change(Change::Unseal(Unseal { seal, discards }))
            .await
            .map(drop)
    }
}

impl From<&Topic> for TopicRow {
    fn from(topic: &Topic) -> Self {
        Self {
            key: topic.key.0,
            former_partitions: topic.former_partitions.clone(),
            capture: Some(topic.capture.clone()).filter(|it| !it.sources.is_empty()),
            ..Self::wanted(&topic.id, topic.settings, 0)
        }
    }
}

trefoil_log::wire_as! {
    Topic, Bytes,
    |it| prost::Message::encode_to_vec(&TopicRow::from(it)).into(),
    |bytes| Some(Topic::clone(&<TopicRow as prost::Message>::decode(&bytes[..]).ok()?.topic()))
}
