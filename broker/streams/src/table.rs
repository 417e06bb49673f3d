//! Replicated keys and values, as the table of one internal durable topic. It is asked from any broker, and kept in memory at its home.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use trefoil_core::model::{DurableSettings, Principal, Refusal, StoredTopic, TopicId};

use crate::hub::Service;
use crate::stored::{Epoch, Pending, Stored};

/// Spans an election.
pub const PATIENCE: Duration = Duration::from_secs(8);
/// Making a table may found storage, which takes many syncs.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A frozen home is given up for its successor.
const HOME_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// No more requests join an edit of this size.
const EDIT_BYTES: usize = 1 << 20;
const MAX_WAITING: usize = 1 << 17;
/// What the store charges for a row besides its key and value, or more.
const ROW_BYTES: usize = 64;
/// How soon a former home frees its copy of the rows.
const IDLE_CHECK: Duration = Duration::from_secs(5);

/// The rows, with the changes that are not stored yet.
#[derive(Default)]
pub struct Rows {
    pub all: BTreeMap<Bytes, Bytes>,
    pub bytes: usize,
    edits: Vec<(Bytes, Option<Bytes>)>,
    edit_bytes: usize,
}

impl Rows {
    pub fn cost(key: &[u8], value: &[u8]) -> usize {
        ROW_BYTES + key.len() + value.len()
    }

    pub fn cost_of(&self, key: &[u8]) -> usize {
        self.all.get(key).map_or(0, |value| Self::cost(key, value))
    }

    pub fn set(&mut self, key: &[u8], value: Option<Bytes>) {
        let key = Bytes::copy_from_slice(key);
        let cost = value.as_ref().map_or(0, |value| Self::cost(&key, value));
        self.bytes = self.bytes - self.cost_of(&key) + cost;
        self.edit_bytes += cost + key.len();
        match value.clone() {
            Some(value) => self.all.insert(key.clone(), value),
            None => self.all.remove(&key),
        };
        self.edits.push((key, value));
    }
}

type Work = Box<dyn FnOnce(&mut Rows) -> Result<Bytes, Refusal> + Send>;
type Job = (Work, oneshot::Sender<Result<Bytes, Refusal>>);

pub struct Table {
    stored: Arc<Stored>,
    id: TopicId,
    /// It takes the requests at the home, and submits their work.
    service: Service,
    /// Names the contents, in a refusal.
    what: &'static str,
    creating: Mutex<()>,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

impl Table {
    pub fn new(stored: Arc<Stored>, service: Service, name: &str, what: &'static str) -> Self {
        Self {
            stored,
            id: TopicId::reserved(name),
            service,
            what,
            creating: Mutex::new(()),
            jobs: OnceLock::new(),
        }
    }

    pub fn topic(&self) -> Option<StoredTopic> {
        self.stored.hub.stored_topic(&self.id)
    }

    pub fn is_here(&self) -> bool {
        (self.topic()).is_some_and(|topic| self.stored.epoch(&topic).is_some())
    }

    /// Asks the home, wherever it moves, and first makes the table if there is none.
    /// The request may take effect more than once.
    pub async fn ask(&self, request: Bytes, patience: Duration) -> Result<Bytes, Refusal> {
        if self.topic().is_none() {
            (self.persist(FOUNDING_PATIENCE, &|| self.create().boxed())).await?;
        }
        (self.persist(patience, &|| self.ask_once(request.clone()).boxed())).await
    }

    async fn persist<'a>(
        &self,
        patience: Duration,
        attempt: &(dyn Fn() -> BoxFuture<'a, Result<Bytes, Refusal>> + Sync),
    ) -> Result<Bytes, Refusal> {
        let mut why = "a majority of the brokers that store them did not answer in time".to_owned();
        let trying = async {
            loop {
                match attempt().await {
                    Err(Refusal::Deposed) => {}
                    Err(Refusal::Unavailable(reason)) => why = reason,
                    answer => return answer,
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let answer = timeout(patience, trying).await;
        answer.unwrap_or_else(|_| {
            let text = format!("{} are unavailable: {why}", self.what);
            Err(Refusal::Unavailable(text))
        })
    }

    async fn create(&self) -> Result<Bytes, Refusal> {
        let _alone = self.creating.lock().await;
        if self.topic().is_none() {
            create(&self.stored, &self.id, None).await?;
        }
        Ok(Bytes::new())
    }

    async fn ask_once(&self, request: Bytes) -> Result<Bytes, Refusal> {
        let topic = self.topic().ok_or(Refusal::Deposed)?;
        let home = self.stored.home(&topic).ok_or(Refusal::Deposed)?;
        let mut answer = self.stored.hub.ask(home, self.service, vec![request]);
        loop {
            if let Ok(answer) = timeout(HOME_CHECK_INTERVAL, &mut answer).await {
                return answer;
            }
            if self.stored.home(&topic).is_some_and(|now| now != home) {
                return Err(Refusal::Deposed);
            }
        }
    }

    /// At the home: runs `work` in its turn, and answers once all that it changed or saw is stored.
    pub fn submit(&self, work: Work) -> Pending<Bytes> {
        let jobs = self.jobs.get_or_init(|| {
            let (jobs, inbox) = mpsc::channel(MAX_WAITING);
            (self.stored.hub).spawn(serve(self.stored.clone(), self.id.clone(), inbox));
            jobs
        });
        let (reply, answer) = oneshot::channel();
        // A job that finds no room is dropped, and its caller tries again.
        let _ = jobs.try_send((work, reply));
        (answer.map(|answer| answer.unwrap_or(Err(Refusal::Deposed)))).boxed()
    }

    /// Fails unless this broker is the home even now, which only a write can prove.
    pub async fn prove_home(&self, epoch: Epoch) -> Result<(), Refusal> {
        let topic = self.topic().ok_or(Refusal::Deposed)?;
        let nothing = vec![(Bytes::new(), None)];
        self.stored.edit_table(&topic, epoch, nothing).await
    }
}

/// Makes an internal topic of one partition, whose messages never grow too old.
pub fn create(stored: &Stored, id: &TopicId, retention_bytes: Option<u64>) -> Pending<bool> {
    let settings = DurableSettings {
        partitions: 1,
        retention: None,
        retention_bytes,
    };
    stored.create(&Principal::own(), id, settings)
}

struct Loaded {
    topic: StoredTopic,
    epoch: Epoch,
    rows: Rows,
}

async fn load(stored: &Stored, id: &TopicId) -> Result<Loaded, Refusal> {
    let topic = stored.hub.stored_topic(id);
    let topic = topic.ok_or(Refusal::Deposed)?;
    let (epoch, all) = stored.load_table(&topic).await?;
    let rows = Rows {
        bytes: all.iter().map(|(key, value)| Rows::cost(key, value)).sum(),
        all: all.into_iter().collect(),
        ..Rows::default()
    };
    Ok(Loaded { topic, epoch, rows })
}

/// All the jobs that have gathered during one edit share the next.
async fn serve(stored: Arc<Stored>, id: TopicId, mut inbox: mpsc::Receiver<Job>) {
    let mut kept: Option<Loaded> = None;
    loop {
        let first = match timeout(IDLE_CHECK, inbox.recv()).await {
            Ok(Some(job)) => job,
            Ok(None) => return,
            Err(_) => {
                kept.take_if(|table| stored.epoch(&table.topic) != Some(table.epoch));
                continue;
            }
        };
        let mut table = match kept.take() {
            Some(table) if stored.epoch(&table.topic) == Some(table.epoch) => table,
            _ if first.1.is_closed() => continue,
            _ => match load(&stored, &id).await {
                Ok(table) => table,
                Err(refusal) => {
                    let _ = first.1.send(Err(refusal));
                    continue;
                }
            },
        };
        let (mut next, mut answers) = (Some(first), Vec::new());
        while let Some((work, reply)) = next.take() {
            // A caller that has given up must not overwrite what came since.
            if !reply.is_closed() {
                answers.push((work(&mut table.rows), reply));
            }
            tokio::task::coop::consume_budget().await;
            if table.rows.edit_bytes < EDIT_BYTES && answers.len() < 1024 {
                next = inbox.try_recv().ok();
            }
        }
        table.rows.edit_bytes = 0;
        let outcome = match std::mem::take(&mut table.rows.edits) {
            edits if edits.is_empty() => Ok(()),
            edits => stored.edit_table(&table.topic, table.epoch, edits).await,
        };
        for (answer, reply) in answers {
            let _ = reply.send(outcome.clone().and(answer));
        }
        kept = outcome.is_ok().then_some(table);
    }
}
