//! The events of a live topic or a pattern, from a lossy client of the core.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::stream::{self, StreamExt};
use trefoil_adapter::model::{Command, Principal, Refusal, Selection, SubscribeOptions, TopicId};
use trefoil_adapter::{Client, Delivered, Event};

use super::text::{EventMessage, EventNotice, Text};
use super::{Api, EventStream};

/// A client that reconnects by itself sends this back, and so can be told of the gap.
pub const EVENT_ID: &str = "live";

struct Watcher {
    client: Client,
    /// What did not fit in the last text.
    rest: Option<Delivered>,
}

/// Completes once every broker knows of the subscription. The task that polls this must also be
/// the one that polls the events, since the core wakes that.
pub async fn open(
    api: &Api,
    principal: Principal,
    id: TopicId,
    is_resumed: bool,
) -> Result<EventStream, Refusal> {
    let mut client = api.watcher(principal).await?;
    client.introduce("sse", None, None);
    let selection = Selection::Id {
        id: id.clone(),
        owner: None,
    };
    let options = SubscribeOptions {
        wait: true,
        lossy: true,
        ..SubscribeOptions::default()
    };
    let subscribe = Command::Subscribe(vec![selection], options);
    client.ask(&subscribe).await?;
    let mut first = Text::default();
    first.identified(EVENT_ID, None);
    if is_resumed {
        first.notice(&EventNotice::interrupted(&id));
    }
    let watcher = Watcher { client, rest: None };
    let events = stream::unfold(Some((watcher, id)), async |state| {
        let (mut watcher, id) = state?;
        Some(match poll_fn(|_| watcher.poll_text()).await {
            Ok(text) => (text, Some((watcher, id))),
            Err(why) => (Text::of(&EventNotice::closing(&id, why)), None),
        })
    });
    Ok(stream::iter([first]).chain(events).boxed())
}

impl Watcher {
    fn poll_text(&mut self) -> Poll<Result<Text, Refusal>> {
        let mut text = Text::default();
        while !text.is_full() {
            let rest = self.rest.take().map(Event::Run);
            match rest.or_else(|| self.client.next_event()) {
                Some(Event::Run(run)) => self.rest = put_run(run, &mut text),
                Some(Event::Notice(notice)) => {
                    if let Some(notice) = EventNotice::of(&notice) {
                        text.notice(&notice);
                    }
                }
                Some(Event::Reply(..)) => {}
                // To take the next load says that this one has been written.
                None if !text.is_empty() => break,
                None if self.client.take_load()? => {}
                None => return Poll::Pending,
            }
        }
        Poll::Ready(Ok(text))
    }
}

/// Returns what there was no room for.
fn put_run(mut run: Delivered, text: &mut Text) -> Option<Delivered> {
    let (topic, origin) = (
        str::from_utf8(run.topic()).unwrap_or_default(),
        run.origin(),
    );
    let filling = run.messages().position(|message| {
        text.message(&EventMessage::live(topic, origin, message));
        text.is_full()
    });
    run.advance(filling? + 1);
    Some(run)
}
