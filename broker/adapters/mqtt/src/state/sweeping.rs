//! The home's housekeeping: it brings bindings, queues and the mailboxes' log in line with the rows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;
use tracing::{debug, info};
use trefoil_adapter::lock;
use trefoil_adapter::model::{BrokerId, Edit, Principal, Refusal, Subject, TopicId};
use trefoil_adapter::operations::SESSIONS;
use trefoil_adapter::stored::Epoch;
use trefoil_adapter::table::Rows;

use super::super::marks::now_ms;
use super::rows::{SweepNotes, number_in};
use super::survey::SessionSurvey;
use super::{Sessions, shares};

/// Also long enough for a broker that has just started to link to all that are alive.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// So many topics are migrated or deleted at a time.
const AT_ONCE: usize = 32;

/// All that a sweep's outcome depends on, but for the time and the definitions.
#[derive(PartialEq)]
struct Inputs {
    epoch: Epoch,
    rows_version: u64,
    log_end: Option<u64>,
    alive: Vec<BrokerId>,
}

impl Sessions {
    pub(super) async fn keep_sweeping(self: Arc<Self>) {
        let (mut last, mut definitions) = (None, self.backend.stored.watch_definitions());
        loop {
            sleep(SWEEP_INTERVAL).await;
            if definitions.has_changed().unwrap_or(true) {
                definitions.mark_unchanged();
                last = None;
            }
            if let Err(why) = Box::pin(self.sweep_unless_same(&mut last)).await
                && why != Refusal::Deposed
            {
                debug!("what ended MQTT sessions have left stays for now: {why}");
            }
        }
    }

    /// `last` has the inputs of the last sweep, if that succeeded, when the next session expires, and how many there are.
    async fn sweep_unless_same(
        &self,
        last: &mut Option<(Inputs, Option<u64>, u64)>,
    ) -> Result<(), Refusal> {
        let inputs = Inputs {
            epoch: self.rows.epoch().ok_or(Refusal::Deposed)?,
            rows_version: self.rows.run(|rows| rows.version).await?,
            log_end: self.mailboxes.indexed_end(),
            alive: self.backend.hub.members().alive(),
        };
        last.take_if(|(known, expiry_ms, _)| {
            *known != inputs || expiry_ms.is_some_and(|at| at <= now_ms())
        });
        if last.is_none() {
            let (expiry_ms, sessions) = self.sweep(&inputs).await?;
            *last = Some((inputs, expiry_ms, sessions));
        }
        last.iter()
            .for_each(|(.., sessions)| self.backend.hub.set_gauge(SESSIONS, *sessions));
        Ok(())
    }

    async fn sweep(&self, inputs: &Inputs) -> Result<(Option<u64>, u64), Refusal> {
        let (stored, mailboxes) = (&self.backend.stored, &self.mailboxes);
        // A row is older than what it names, so those are listed first.
        let mut bindings = mailboxes.bindings();
        let formers = stored
            .hub
            .own_topics(|id| id.is_former_mailbox().then(|| id.clone()));
        let mut survey = SessionSurvey::new(inputs.alive.clone(), now_ms());
        survey.labels = bindings
            .iter()
            .filter_map(|it| number_in(&it.label))
            .collect();
        survey.shares = stored
            .hub
            .own_topics(shares::queue_number)
            .into_iter()
            .collect();
        let mut has_more = true;
        while has_more {
            (survey, has_more) = self.with_rows(survey, SessionSurvey::go_on).await?;
        }
        (survey, ()) = self
            .with_rows(survey, |it, rows, notes| it.settle_bindings(rows, notes))
            .await?;
        (survey, ()) = self
            .with_rows(survey, |it, rows, _| it.settle_connections(rows))
            .await?;
        self.adopt_wills(survey.wills);
        if let ended @ 1.. = std::mem::take(&mut lock(&self.notes).ended_queues) {
            info!("queues of ended MQTT sessions removed: {ended}");
        }

        bindings
            .retain(|it| number_in(&it.label).is_some_and(|label| survey.labels.contains(&label)));
        let cleaning = match inputs.log_end {
            Some(end) => mailboxes.plan_cleaning(survey.needs, end).await?,
            None => None,
        };
        let has_garbage = cleaning.is_some() || !bindings.is_empty() || !survey.shares.is_empty();
        if has_garbage || !formers.is_empty() {
            self.rows.prove_home(inputs.epoch).await?;
        }
        if !bindings.is_empty() {
            let removals = bindings
                .into_iter()
                .map(|it| Edit::Remove(Subject::Binding(it)));
            stored.define(&Principal::own(), removals.collect()).await?;
        }
        shares::end_all(stored, survey.shares).await;
        if let Some(cleaning) = cleaning {
            mailboxes.clean(cleaning).await?;
        }
        if !survey.missing_bindings.is_empty() || !formers.is_empty() {
            mailboxes.end().await?;
            mailboxes.bind(survey.missing_bindings).await?;
        }
        let unmigrated = &survey.unmigrated;
        let migrate = move |id: TopicId| async move {
            match unmigrated.get(&id) {
                Some(progress) => mailboxes.migrate(&id, *progress).await,
                None => stored.delete(&Principal::own(), &id).await,
            }
        };
        stream::iter(formers)
            .map(migrate)
            .buffer_unordered(AT_ONCE)
            .try_collect::<()>()
            .await?;
        Ok((survey.next_expiry_ms, survey.sessions))
    }

    async fn with_rows<T: Send + 'static>(
        &self,
        mut survey: SessionSurvey,
        work: fn(&mut SessionSurvey, &mut Rows, &mut SweepNotes) -> T,
    ) -> Result<(SessionSurvey, T), Refusal> {
        let notes = self.notes.clone();
        let outcome = self.rows.run(move |rows| {
            let outcome = work(&mut survey, rows, &mut lock(&notes));
            (survey, outcome)
        });
        outcome.await
    }
}
