//! The task behind a client: it runs one connection after another until it is closed or gives up.

mod confirmation;
mod dial;
#[cfg(test)]
mod fuzz;
mod holdings;
mod line;
mod origin;
mod session;
mod stream;

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::dial::{Dialer, Dialled};
pub(crate) use self::line::{ClientMachine, LineAnswer, Shared, put_stored};
pub(crate) use self::origin::Endpoints;
use self::session::Correlator;
use self::stream::Disconnect;
use crate::outbox::{Outbox, PATIENCE, ShutOnDrop};
use crate::replies::Replies;
use crate::{Error, Event, Events, Options, Result, events};

/// How often calls that wait for a connection are checked against their deadlines.
const HELD_TICK: Duration = Duration::from_millis(100);

/// What the clones of one client share.
pub(crate) struct Handle {
    pub outbox: Arc<Outbox>,
    pub replies: Arc<Replies>,
    pub origin: Arc<Endpoints>,
    /// Set when the connection has ended for good.
    pub outcome: watch::Receiver<Option<Result<()>>>,
    _open: Arc<ShutOnDrop>,
}

pub(crate) async fn start(options: Options) -> Result<(Arc<Handle>, Events)> {
    let mut dialer = Dialer::new(&options)?;
    let (link, terms) = Box::pin(dialer.first()).await?;
    let outbox = Arc::new(Outbox::new(terms));
    let replies = Arc::new(Replies::new(&options.login.user));
    let origin = Arc::new(Endpoints::new(options, dialer.learned()));
    let (report, outcome) = watch::channel(None);
    let open = Arc::new(ShutOnDrop(outbox.clone()));
    let handle = Arc::new(Handle {
        outbox: outbox.clone(),
        replies: replies.clone(),
        origin: origin.clone(),
        outcome,
        _open: open.clone(),
    });
    let (sink, events) = events::queue(origin.options.event_buffer_bytes, open);
    let mut session = Correlator::new(outbox, replies, sink);
    tokio::spawn(async move {
        let ended = supervise(&mut session, &mut dialer, link, &origin).await;
        report.send_replace(Some(session.finish(ended)));
    });
    Ok((handle, events))
}

/// Returns when the program has closed the client, or with the reason for giving up.
async fn supervise(
    session: &mut Correlator,
    dialer: &mut Dialer,
    mut link: Dialled,
    origin: &Endpoints,
) -> Result<()> {
    let options = &origin.options;
    loop {
        let Disconnect::Lost { reason, orderly } =
            stream::run(link, session, options.timeout).await
        else {
            return Ok(());
        };
        tracing::debug!(%reason, orderly, "connection lost");
        dialer.learn(&std::mem::take(&mut session.brokers));
        let publishes_lost = session.disconnected(orderly);
        session.events.event(Event::ConnectionLost {
            reason: reason.clone(),
            publishes_lost,
        });
        if !options.reconnect {
            return Err(reason);
        }
        // Boxed, to keep this rare state out of the memory of every client.
        let search = Box::pin(timeout(options.give_up_after, dialer.again(orderly)));
        let (next, terms) = match while_open(&session.outbox, search).await {
            Some(Ok(found)) => found?,
            Some(Err(_)) => return Err(dialer.failure()),
            None => return Ok(()),
        };
        link = next;
        origin.moved(dialer.learned());
        session.outbox.set_terms(terms);
        session.reconnected(link.broker.clone(), options.timeout);
    }
}

/// Runs `search` while failing overdue calls, unless the program closes the client first.
async fn while_open<T>(outbox: &Outbox, search: impl Future<Output = T>) -> Option<T> {
    let mut search = pin!(search);
    let mut closing_deadline = None;
    loop {
        let now = Instant::now();
        outbox.expire(now);
        let overdue = outbox.is_shut() && now >= *closing_deadline.get_or_insert(now + PATIENCE);
        if overdue || outbox.is_finished() {
            return None;
        }
        tokio::select! {
            found = &mut search => return Some(found),
            () = sleep(HELD_TICK) => {}
        }
    }
}

fn disconnected(cause: impl ToString) -> Error {
    Error::Disconnected(cause.to_string())
}
