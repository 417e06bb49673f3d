//! Replicated keys and values, as the table of one internal durable topic. It is asked from any broker, and kept in memory at its home.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;
use trefoil_core::model::{DurableSettings, Principal, Refusal, StoredTopic, TopicId};

use crate::homes::{Answered, HomeClient, Homes, Machine, Responder, Retry};
use crate::hub::{Pending, Service};
use crate::stored::{Epoch, RowEdit, Stored, after};

/// Making a table may found storage, which takes many syncs.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(20);
const SILENCE: &str = "a majority of the brokers that store them did not answer in time";
/// No more requests join an edit whose changes and answers have this size.
const EDIT_BYTES: usize = 1 << 20;
/// What the store charges for a row besides its key and value, or more.
const ROW_BYTES: usize = 64;

/// The rows, with the changes that are not stored yet.
#[derive(Default)]
pub struct Rows {
    pub all: BTreeMap<Bytes, Bytes>,
    pub bytes: usize,
    /// Rises with each change.
    pub version: u64,
    edits: Vec<RowEdit>,
    edit_bytes: usize,
    answers: Answered<Bytes>,
}

impl Rows {
    pub fn cost(key: &[u8], value: &[u8]) -> usize {
        ROW_BYTES + key.len() + value.len()
    }

    pub fn cost_of(&self, key: &[u8]) -> usize {
        self.all.get(key).map_or(0, |value| Self::cost(key, value))
    }

    /// The rows whose keys start so, with the rest of each key.
    pub fn below<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a Bytes)> {
        let from = self
            .all
            .range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        from.map_while(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
    }

    pub fn set(&mut self, key: &[u8], value: Option<Bytes>) {
        let key = Bytes::copy_from_slice(key);
        let cost = value.as_ref().map_or(0, |value| Self::cost(&key, value));
        self.bytes = self.bytes - self.cost_of(&key) + cost;
        self.edit_bytes += cost + key.len();
        self.version += 1;
        match value.clone() {
            Some(value) => self.all.insert(key.clone(), value),
            None => self.all.remove(&key),
        };
        self.edits.push((key, value));
    }
}

type RowsJob = Box<dyn FnOnce(&mut Rows) -> Result<Bytes, Refusal> + Send>;

impl Machine for Rows {
    type Shared = ();
    type Request = RowsJob;
    type Answer = Bytes;

    fn load((): &(), _: &StoredTopic, rows: Vec<(Bytes, Bytes)>) -> Result<Self, Refusal> {
        Ok(Self {
            bytes: rows.iter().map(|(key, value)| Self::cost(key, value)).sum(),
            all: rows.into_iter().collect(),
            ..Self::default()
        })
    }

    fn request(&mut self, work: RowsJob, reply: Responder<Bytes>) {
        // A caller that has given up must not overwrite what came since.
        if !reply.is_closed() {
            let answer = work(self);
            self.edit_bytes += answer.as_ref().map_or(0, Bytes::len);
            self.answers.push((reply, answer));
        }
    }

    fn take_answers(&mut self) -> Answered<Bytes> {
        std::mem::take(&mut self.answers)
    }

    fn take_edits(&mut self) -> Vec<RowEdit> {
        self.edit_bytes = 0;
        std::mem::take(&mut self.edits)
    }

    fn is_full(&self) -> bool {
        self.edit_bytes >= EDIT_BYTES
    }
}

pub struct KeyedTable {
    client: HomeClient<Bytes, Bytes>,
    homes: Arc<Homes<Rows>>,
    id: TopicId,
    /// Names the contents, in a refusal.
    what: &'static str,
    creating: Mutex<()>,
}

impl KeyedTable {
    /// `service` takes the requests at the home, and submits their work.
    pub fn new(
        stored: Arc<Stored>,
        service: &'static Service<Bytes, Bytes>,
        name: &str,
        what: &'static str,
    ) -> Self {
        let silence = |_: &_| SILENCE.to_owned();
        Self {
            homes: Homes::new(stored.clone(), ()),
            client: HomeClient {
                stored,
                service,
                silence,
            },
            id: TopicId::reserved(name),
            what,
            creating: Mutex::new(()),
        }
    }

    pub fn topic(&self) -> Option<StoredTopic> {
        self.client.stored.hub.stored_topic(&self.id)
    }

    /// The epoch in which this broker is its home, if it is.
    pub fn epoch(&self) -> Option<Epoch> {
        self.client.stored.epoch(&self.topic()?)
    }

    /// Asks the home, wherever it moves, and first makes the table if there is none.
    /// The request may take effect more than once.
    pub async fn ask(&self, request: Bytes, patience: Duration) -> Result<Bytes, Refusal> {
        let asking = async {
            (self
                .client
                .ask(&self.find_or_make().await?, request, patience, Err))
            .await
        };
        asking.await.map_err(|why| match why {
            Refusal::Unavailable(why) => {
                Refusal::Unavailable(format!("{} are unavailable: {why}", self.what))
            }
            other => other,
        })
    }

    async fn find_or_make(&self) -> Result<StoredTopic, Refusal> {
        let mut retry = Retry::until(Instant::now() + FOUNDING_PATIENCE);
        let make = async || {
            let _alone = self.creating.lock().await;
            if self.topic().is_none() {
                create(&self.client.stored, &self.id, None).await?;
            }
            self.topic().ok_or(Refusal::Deposed)
        };
        loop {
            let made = match self.topic() {
                Some(topic) => Ok(topic),
                None => Box::pin(retry.wait(make())).await,
            };
            match made {
                Ok(topic) => return Ok(topic),
                Err(why) => retry.pause(why, || SILENCE.to_owned()).await?,
            }
        }
    }

    /// At the home: runs `work` in its turn, and answers once all that it changed or saw is stored.
    pub fn submit(&self, work: RowsJob) -> Pending<Bytes> {
        after(self.topic().ok_or(Refusal::Deposed), |it| {
            self.homes.submit(&it, work)
        })
    }

    /// Likewise, for work whose answer stays at the home.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Rows) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.submit(Box::new(|rows| {
            drop(reply.send(work(rows)));
            Ok(Bytes::new())
        }))
        .await?;
        answer.await.map_err(|_| Refusal::Deposed)
    }

    /// Fails unless this broker is the home even now, which only a write can prove.
    pub async fn prove_home(&self, epoch: Epoch) -> Result<(), Refusal> {
        let topic = self.topic().ok_or(Refusal::Deposed)?;
        let log = self.client.stored.log(&topic);
        log.edit_table(&topic, epoch.into(), Vec::new())
            .await
            .map(drop)
    }
}

/// Makes an internal topic of one partition, whose messages never grow too old.
pub fn create(stored: &Stored, id: &TopicId, retention_bytes: Option<u64>) -> Pending<bool> {
    let settings = DurableSettings::default().partitions(1).retention(None);
    let settings = settings.retention_bytes(retention_bytes);
    stored.create(&Principal::own(), id, settings)
}
