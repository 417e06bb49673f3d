//! Waiting for the client library's events, with a deadline.

use trefoil_client::{Client, ErrorCode, Event, Events, Message, Notice, Result, Topic};

use crate::harness::{DEADLINE, Server};

/// Fails the test if `future` takes too long.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(DEADLINE, future).await;
    outcome.expect("the deadline has passed")
}

pub async fn connect(server: &Server, name: &str) -> (Client, Events) {
    Client::connect(&server.address(), name).await.unwrap()
}

pub async fn event(events: &mut Events) -> Event {
    soon(events.next()).await.expect("the events have ended")
}

/// Takes the next event, which must match the pattern, and gives the expression after it.
macro_rules! next_is {
    ($events:expr, $pattern:pat $(=> $value:expr)?) => {
        match $crate::client_support::event($events).await {
            $pattern => ($($value)?),
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use next_is;

pub async fn message(events: &mut Events) -> Message {
    next_is!(events, Event::Message(message) => message)
}

pub async fn notice(events: &mut Events) -> Notice {
    next_is!(events, Event::Notice(notice) => notice)
}

pub fn ids(topics: Result<Vec<Topic>>) -> Vec<String> {
    topics.unwrap().into_iter().map(|topic| topic.id).collect()
}

pub fn code<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorCode {
    let error = outcome.unwrap_err();
    error.code().unwrap_or_else(|| panic!("no code: {error}"))
}
