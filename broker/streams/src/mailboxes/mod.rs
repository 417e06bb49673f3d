//! Mailboxes: durable queues that are too many to be topics, such as those of MQTT's sessions.
//!
//! A mailbox is some filters, and a number up to which its owner has read. Bindings copy each message
//! that any filter takes to one log, once. Every broker follows that log and keeps an `index` of it
//! by filter, so a mailbox can be read anywhere, at the cost of its own messages. The owners' protocol
//! keeps their filters and numbers, and says by those what `cleaning` has to keep.

mod cleaning;
mod index;
mod indexing;
mod reader;
mod records;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
pub use cleaning::Needs;
use index::MailboxIndex;
pub use index::MailboxProgress;
pub use reader::{Item, MailboxReader};
pub use records::{FIRST_NUMBER, Mail};
use tokio::sync::{mpsc, oneshot};
use trefoil_core::locking::lock;
use trefoil_core::model::{
    Binding, Definition, Edit, Principal, Refusal, StoredTopic, Subject, TOPIC_HEADER, TopicId,
    headers,
};
use trefoil_log::{Append, Limits, Message, Records, Start};

use crate::cursor::Cursor;
use crate::hub::PATIENCE;
use crate::mailbox_notes::{FilterOverflow, Note};
use crate::stored::Stored;
use crate::table;

const MIGRATED_AT_ONCE: Limits = Limits {
    records: 8192,
    bytes: 1 << 20,
};

type WantedBindings = (Vec<Edit>, oneshot::Sender<Result<(), Refusal>>);

pub struct Mailboxes {
    stored: Arc<Stored>,
    id: TopicId,
    index: Mutex<MailboxIndex>,
    creating: tokio::sync::Mutex<()>,
    wanted: mpsc::UnboundedSender<WantedBindings>,
    /// What a filter may keep while all together keep too many.
    most_records: AtomicU64,
}

impl Mailboxes {
    pub fn new(stored: Arc<Stored>) -> Arc<Self> {
        let (wanted, requests) = mpsc::unbounded_channel();
        let this = Arc::new(Self {
            id: TopicId::mailboxes(),
            index: Mutex::default(),
            creating: Default::default(),
            most_records: u64::MAX.into(),
            wanted,
            stored,
        });
        this.stored.hub.spawn(this.clone().keep_index());
        this.stored
            .hub
            .spawn(define_together(this.stored.clone(), requests));
        this
    }

    fn index(&self) -> MutexGuard<'_, MailboxIndex> {
        lock(&self.index)
    }

    fn topic(&self) -> Option<StoredTopic> {
        self.stored.hub.stored_topic(&self.id)
    }

    fn existing_topic(&self) -> Result<StoredTopic, Refusal> {
        self.topic().ok_or_else(gone)
    }

    /// A number that is above those of all messages so far, and no higher than that of the next.
    /// It makes the log if there is none.
    pub async fn end(&self) -> Result<u64, Refusal> {
        if self.topic().is_none() {
            let _alone = self.creating.lock().await;
            if self.topic().is_none() {
                table::create(&self.stored, &self.id, None).await?;
            }
        }
        let latest = Cursor {
            partition: 0,
            start: Start::Latest,
        };
        Ok(FIRST_NUMBER
            + self
                .stored
                .locate(&self.existing_topic()?, latest)
                .await?
                .next)
    }

    /// The bindings that fill the log.
    pub fn bindings(&self) -> Vec<Arc<Binding>> {
        (self.stored.hub).catalogue(|it| {
            it.subjects_of(&self.id)
                .filter_map(Subject::binding)
                .cloned()
                .collect()
        })
    }

    /// Makes those of these durable bindings that are missing, and says whether any was. If so, every
    /// broker that acknowledges messages as stored has them all by now.
    pub async fn bind(&self, bindings: Vec<Binding>) -> Result<bool, Refusal> {
        let subjects = bindings.into_iter().map(|it| Subject::Binding(it.into()));
        let missing = subjects.filter(|it| self.stored.definition(it).is_none());
        let edits = Vec::from_iter(missing.map(|subject| {
            Edit::Set(Definition {
                subject,
                value: Bytes::new(),
                is_durable: true,
            })
        }));
        if edits.is_empty() {
            return Ok(false);
        }
        let (reply, answer) = oneshot::channel();
        drop(self.wanted.send((edits, reply)));
        answer
            .await
            .unwrap_or(Err(Refusal::ShuttingDown))
            .map(|()| true)
    }

    async fn add_notes(&self, notes: impl IntoIterator<Item = Note>) -> Result<(), Refusal> {
        let (topic, records) = (self.existing_topic()?, Note::records(notes));
        if records.count() > 0 {
            let append = Append::new(Arc::default(), records, PATIENCE);
            self.stored
                .log(&topic)
                .append((&topic, 0), append, None)
                .await?;
        }
        Ok(())
    }

    /// Moves a former mailbox's topic into the log, if it still exists. Its offsets become numbers, and its
    /// id their filter. The log must exist, and have bindings in place of the topic's.
    pub async fn migrate(&self, id: &TopicId, progress: MailboxProgress) -> Result<(), Refusal> {
        let Some(topic) = self.stored.hub.stored_topic(id) else {
            return Ok(());
        };
        let moving = async {
            // Only then has every broker stopped adding to it.
            self.stored.enforce().await;
            let mut cursor = Cursor::at((0, progress.from));
            loop {
                let mut page = self
                    .stored
                    .read(&topic, cursor, MIGRATED_AT_ONCE, Duration::ZERO)
                    .await?;
                let gap = cursor
                    .advance(&mut page)
                    .filter(|it| it.earliest > progress.unread)
                    .map(|gap| {
                        let counts = vec![(progress.unread, gap.earliest - progress.unread)];
                        Note::Gap(
                            id.to_name(),
                            FilterOverflow {
                                before: gap.earliest,
                                counts,
                            },
                        )
                    });
                let moved = page.messages().map(|(offset, it)| {
                    Note::Moved(offset, Some(id.to_name()), with_topic_first(it))
                });
                self.add_notes(Vec::from_iter(gap.into_iter().chain(moved)))
                    .await?;
                if page.batches.is_empty() {
                    return self.stored.delete(&Principal::own(), id).await;
                }
            }
        };
        match moving.await {
            // Another has moved it meanwhile.
            Err(Refusal::NoSuchTopic(_)) => Ok(()),
            moved => moved,
        }
    }
}

fn with_topic_first(message: Message) -> Bytes {
    let mut all = BytesMut::new();
    headers::put(
        TOPIC_HEADER,
        headers::find(message.headers, TOPIC_HEADER).unwrap_or_default(),
        &mut all,
    );
    headers::put_all_but(TOPIC_HEADER, message.headers, &mut all);
    Records::of(&[Message {
        headers: &all,
        ..message
    }])
    .bytes()
    .clone()
}

/// A fleet that subscribes at once costs the metadata a few changes, and not one for each device.
async fn define_together(
    stored: Arc<Stored>,
    mut requests: mpsc::UnboundedReceiver<WantedBindings>,
) {
    let mut all = Vec::new();
    while requests.recv_many(&mut all, usize::MAX).await > 0 {
        let edits = all
            .iter()
            .flat_map(|(edits, _)| edits.iter().cloned())
            .collect();
        let together = stored.define(&Principal::own(), edits).await;
        let is_alone = all.len() == 1;
        for (edits, reply) in all.drain(..) {
            let outcome = match &together {
                // That may be for the sake of just one of them.
                Err(why) if !is_alone && !crate::homes::is_passing(why) => {
                    stored.define(&Principal::own(), edits).await
                }
                outcome => outcome.clone(),
            };
            drop(reply.send(outcome));
        }
    }
}

fn gone() -> Refusal {
    Refusal::Unavailable("this broker has lost touch with the queues of persistent sessions".into())
}
