//! The members of all consumer groups, in one replicated table. Its home is their coordinator, and
//! the next home goes on from the rows.
//!
//! ```text
//! group 0          Group
//! group 0 member   Member
//! ```

mod group;
mod members;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use prost::Message;
use tokio::sync::Notify;
use trefoil_adapter::groups::group_name;
use trefoil_adapter::model::{Map, Principal, Refusal};
use trefoil_adapter::stored::{Epoch, Pending};
use trefoil_adapter::table::{KeyedTable, Rows};
use trefoil_adapter::{Backend, PATIENCE, Service, lock};
use trefoil_proto::kafka::request::Action;
use trefoil_proto::kafka::{Answer, Request};

use self::group::CoordinatedGroup;
use super::id_of;

const SERVICE: Service<Bytes, Bytes> = Service::new("kafka", "the coordinator of Kafka's groups");
const MAX_BYTES: usize = 256 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A request that waits for a rebalance looks again this often, which also lets time end it.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Coordinator {
    backend: Arc<Backend>,
    table: KeyedTable,
    known: Mutex<Known>,
    /// Some group has changed its phase.
    news: Notify,
}

/// The groups that have members, as of one version of the rows.
#[derive(Default)]
struct Known {
    version: (Option<Epoch>, u64),
    groups: Map<String, CoordinatedGroup>,
    swept_at: Duration,
}

fn unreadable() -> Refusal {
    Refusal::Unavailable("two brokers do not understand each other about Kafka's groups".into())
}

impl Coordinator {
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        let table = KeyedTable::new(backend.stored.clone(), &SERVICE, "kafka", "Kafka's groups");
        let this = Arc::new(Self {
            backend,
            table,
            known: Mutex::default(),
            news: Notify::new(),
        });
        this.backend
            .hub
            .serve(&SERVICE, &this, |this, _, request| this.serve(request));
        members::serve(&this);
        this
    }

    /// Asks the home, wherever it is, until it has an answer.
    pub async fn ask(&self, request: &Request) -> Result<Answer, Refusal> {
        match request.action {
            // Looking founds no storage.
            Some(Action::List(_) | Action::Describe(_)) if self.table.topic().is_none() => {
                return Ok(Answer::default());
            }
            Some(Action::List(_)) => {}
            _ => drop(group_name(&request.group)?),
        }
        let request = Bytes::from(request.encode_to_vec());
        loop {
            let answer = Answer::decode(self.table.ask(request.clone(), PATIENCE).await?)
                .map_err(|_| unreadable())?;
            if !answer.is_pending {
                return Ok(answer);
            }
        }
    }

    fn serve(self: Arc<Self>, request: Bytes) -> Pending<Bytes> {
        Box::pin(async move {
            // From a copy, since a member's metadata would keep all that was read with it alive.
            let request = Request::decode(&request[..]).map_err(|_| unreadable())?;
            let (this, news) = (self.clone(), self.news.notified());
            let answer = self
                .table
                .run(move |rows| this.act(rows, request))
                .await??;
            if answer.is_pending {
                let _ = tokio::time::timeout(LOOK_INTERVAL, news).await;
            }
            Ok(answer.encode_to_vec().into())
        })
    }

    fn act(&self, rows: &mut Rows, request: Request) -> Result<Answer, Refusal> {
        let (hub, mut known) = (&self.backend.hub, lock(&self.known));
        let principal = request
            .user
            .as_deref()
            .map(|it| hub.access.principal_of(&it.into()))
            .transpose()?;
        // After a failed write or a change of home, the rows have been read again.
        if known.version != (self.table.epoch(), rows.version) {
            known.groups.clear();
        }
        self.check_room(rows, &mut known, &request)?;
        let answer = match request.action {
            Some(Action::List(_)) => self.list(rows, &mut known, principal.as_ref()),
            _ => self
                .with_group(
                    rows,
                    &mut known,
                    &request.group.clone(),
                    |group| match may_use(principal.as_ref(), group) {
                        true => group.act(request, hub.uptime()),
                        false => Err(ResponseError::GroupAuthorizationFailed),
                    },
                )
                .map(|outcome| {
                    outcome.unwrap_or_else(|error| Answer {
                        error: error.code().into(),
                        ..Answer::default()
                    })
                }),
        };
        known.version = (self.table.epoch(), rows.version);
        answer
    }

    /// The members that there are may go on for longer than new ones may come.
    fn check_room(
        &self,
        rows: &mut Rows,
        known: &mut Known,
        request: &Request,
    ) -> Result<(), Refusal> {
        let now = self.backend.hub.uptime();
        // Nobody else looks at a group whose members have all died.
        if now >= known.swept_at + SWEEP_INTERVAL && matches!(request.action, Some(Action::Join(_)))
        {
            known.swept_at = now;
            self.list(rows, known, None)?;
        }
        let limit = match &request.action {
            Some(Action::Join(join)) if join.is_new => MAX_BYTES,
            Some(Action::Commit(_))
                if !rows.all.contains_key(&group::key(&request.group, "")[..]) =>
            {
                MAX_BYTES
            }
            Some(Action::Join(_) | Action::Sync(_)) => 2 * MAX_BYTES,
            _ => usize::MAX,
        };
        (rows.bytes < limit).then_some(()).ok_or(Refusal::Full {
            what: "bytes for Kafka's groups",
            limit,
        })
    }

    fn list(
        &self,
        rows: &mut Rows,
        known: &mut Known,
        principal: Option<&Principal>,
    ) -> Result<Answer, Refusal> {
        let names = rows
            .all
            .keys()
            .filter_map(|key| String::from_utf8(key.strip_suffix(b"\0")?.into()).ok());
        let exists = |name: &String| {
            id_of(name).is_ok_and(|id| self.backend.hub.stored_topic(&id).is_some())
        };
        let is_listed =
            |group: &CoordinatedGroup| group.has_members() || group.topics().any(exists);
        let mut answer = Answer::default();
        for name in Vec::from_iter(names) {
            let kind = self.with_group(rows, known, &name, |it| {
                (is_listed(it) && may_use(principal, it)).then(|| it.row.protocol_type.clone())
            })?;
            answer.protocol_types.extend(kind.map(|kind| (name, kind)));
        }
        Ok(answer)
    }

    /// A group's time passes only when it is looked at, which its members do all the while.
    fn with_group<T>(
        &self,
        rows: &mut Rows,
        known: &mut Known,
        name: &str,
        work: impl FnOnce(&mut CoordinatedGroup) -> T,
    ) -> Result<T, Refusal> {
        let now = self.backend.hub.uptime();
        let found = known
            .groups
            .swap_remove(name)
            .or_else(|| CoordinatedGroup::load(rows, name, now));
        let mut group = found.ok_or_else(|| {
            Refusal::Disk(format!(
                "the Kafka group {name:?} is stored in a form that this broker cannot read"
            ))
        })?;
        let before = (group.row.generation, group.row.phase);
        group.tick(now);
        let outcome = work(&mut group);
        group.save(rows, name);
        if before != (group.row.generation, group.row.phase) {
            self.news.notify_waiters();
        }
        if group.has_members() {
            known.groups.insert(name.into(), group);
        }
        Ok(outcome)
    }
}

/// A group is open to those who may read all of its topics.
fn may_use(principal: Option<&Principal>, group: &CoordinatedGroup) -> bool {
    principal.filter(|it| it.is_confined()).is_none_or(|user| {
        group
            .topics()
            .all(|name| id_of(name).is_ok_and(|id| user.may_read(&id).is_ok()))
    })
}
