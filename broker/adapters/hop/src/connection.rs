//! One connection, which is a relay: it reads forms, and holds the names that it has bound.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, ReadHalf};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trefoil_adapter::model::{Command, NewTopic, Refusal, Selection, Set, TopicId};
use trefoil_adapter::{Arrival, BoxStream, Reader, close, lock, next_load};

use super::agent::Agent;
use super::forms::{self, Form, HopPost, Subscribe};
use super::nodes::{NamedNode, Relay, relay_topic};
use super::outlet::Outlet;
use super::sexp::{self, Scanner, Value, measure, skip_blanks};
use super::subscriptions::ENDING_TIMEOUT;
use super::{Hop, feed, invalid, login};

/// What a form may have besides its body.
const SLACK_BYTES: usize = 64 * 1024;
/// How long a closing connection has for its feeds to end, and then for its last bytes.
const LINGER: Duration = Duration::from_secs(2);
/// How long a taken name is waited for: its last holder may have closed a moment ago.
const NAME_GRACE: (u32, Duration) = (10, Duration::from_millis(20));

struct Connection {
    agent: Agent,
    outlet: Arc<Outlet>,
    names: Set<TopicId>,
}

pub async fn serve(hop: Arc<Hop>, mut stream: BoxStream, arrival: Arrival) {
    let (hub, mut reader) = (hop.backend.hub.clone(), Reader::default());
    let has_users = hub.access.has_users();
    let admitting = async {
        let principal = match has_users {
            true => Box::pin(login::admit(&hub, &mut stream, &mut reader, &arrival)).await?,
            false => login::anyone(),
        };
        Agent::new(hop, principal).await
    };
    let log = |name: Option<&str>, why: &Refusal| {
        hub.log_closing("closed the Hop connection", name, arrival.remote, why)
    };
    let agent = match admitting.await.inspect_err(|why| log(None, why)) {
        Ok(agent) => agent,
        Err(why) if has_users => return close(stream, forms::error(&why, None).into()).await,
        Err(why) => return super::refuse(stream, why).await,
    };
    let outlet = Outlet::new(feed::places(&hub.config));
    let dismissed = agent.publisher.client.dismissed();
    agent
        .publisher
        .client
        .introduce("hop", arrival.remote, None);
    match has_users && arrival.certificate.is_none() {
        true => outlet.push(&login::welcome(agent.principal.name.as_bytes())),
        false => outlet.push(forms::GREETING),
    };
    let mut connection = Connection {
        agent,
        outlet: outlet.clone(),
        names: Set::default(),
    };
    let (mut input, mut output) = tokio::io::split(stream);
    let (mut unwritten, mut is_broken) = (Bytes::new(), false);
    let conversing = async {
        let reading = (outlet.failed).run_until_cancelled(connection.read(reader, &mut input));
        let failure = tokio::select! {
            biased;
            why = dismissed => Some(why),
            outcome = reading => outcome.and_then(Result::err),
        };
        failure
            .iter()
            .for_each(|why| log(Some(&connection.agent.principal.name), why));
        if failure != Some(Refusal::ShuttingDown) {
            outlet.leave();
        }
        connection.end().await;
        failure.iter().for_each(|why| outlet.fail(why));
    };
    let writing = async {
        outlet.write(&mut output, &mut unwritten).await;
        is_broken = true;
        outlet.leave();
        // What the client sent before it went still counts.
        sleep(ENDING_TIMEOUT).await;
        outlet.failed.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = conversing => {}
        () = writing => {}
    }
    let rest = [unwritten, outlet.take()].concat();
    let finishing = async {
        output.write_all(&rest).await?;
        output.flush().await
    };
    if !is_broken && matches!(timeout(LINGER, finishing).await, Ok(Ok(()))) {
        close(input.unsplit(output), Bytes::new()).await;
    }
}

fn taken(name: &[u8]) -> Refusal {
    invalid(format!("the name {:?} is taken", Refusal::excerpt(name)))
}

impl Connection {
    /// An error is the reason to close.
    async fn read(
        &mut self,
        mut reader: Reader,
        input: &mut ReadHalf<BoxStream>,
    ) -> Result<(), Refusal> {
        let hub = self.agent.hop.backend.hub.clone();
        let limit = hub.config.max_message_bytes + SLACK_BYTES;
        let mut scanner = Scanner::default();
        let mut share = hub.inbound.share();
        loop {
            let forms = reader.frames(|input| measure(&mut scanner, input, limit));
            let forms = forms.map_err(invalid)?;
            if !forms.is_empty() {
                share.hold_whole(reader.held_bytes()).ok();
                self.take_all(&forms).await;
                reader.consume(forms.len());
                continue;
            }
            let publisher = &mut self.agent.publisher;
            publisher.take_events(&mut Vec::new());
            if let Some(id) = publisher.lost.pop() {
                // The two sides of a split have met, and the other had the name first.
                return Err(invalid(format!(
                    "another connection has won the name {id:?}"
                )));
            }
            let read = poll_fn(|cx| {
                share.hold_unfinished(cx, reader.held_bytes())?;
                reader.poll_read(cx, input).map(Ok::<_, Refusal>)
            });
            tokio::select! {
                biased;
                read = read => if !matches!(read?, Ok(1..)) {
                    return Ok(());
                },
                load = next_load(&mut publisher.client) => load?,
            }
        }
    }

    async fn take_all(&mut self, mut forms: &[u8]) {
        let mut canonical = Vec::new();
        loop {
            forms = skip_blanks(forms);
            let Ok(Some(scanned)) = Scanner::default().scan(forms, forms.len()) else {
                break;
            };
            let mut bytes = forms.split_off(..scanned.length).unwrap_or_default();
            if !scanned.is_canonical {
                canonical.clear();
                sexp::put_canonical(bytes, &mut canonical);
                bytes = &canonical;
            }
            let form = Value::trusted(bytes);
            if let Err(refusal) = self.take(form).await {
                self.agent.complain(&refusal, form).await;
            }
            self.report().await;
        }
        self.agent.flush().await;
        self.report().await;
    }

    async fn report(&mut self) {
        if !self.agent.errors.is_empty() {
            let errors = std::mem::take(&mut self.agent.errors);
            self.outlet.post(&errors).await;
        }
    }

    async fn take(&mut self, form: Value<'_>) -> Result<(), Refusal> {
        match Form::parse(form)? {
            Form::Post(HopPost { retains: true, .. }) => {
                Err(invalid("a retain has to be posted to its node"))
            }
            Form::Post(HopPost { name, body, .. }) => self.agent.hand(name, body).await,
            Form::Subscribe(asked) => Box::pin(self.bind(asked)).await,
            Form::Unsubscribe(name) => Box::pin(self.unbind(name)).await,
            Form::Create { .. } => Err(invalid("a create has to be posted to the node factory")),
            Form::Remark => Ok(()),
            Form::Login { user, .. } => {
                let answer = match self.agent.principal.is_user() {
                    // Unlike other errors, it does not repeat the form.
                    true => forms::error(&"this connection has logged in already", None),
                    false => login::welcome(user),
                };
                self.agent.errors.extend(answer);
                Ok(())
            }
        }
    }

    async fn bind(&mut self, asked: Subscribe<'_>) -> Result<(), Refusal> {
        self.agent.flush().await;
        let name = asked.filter.atom().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| invalid("a name is an atom that is not empty"))?;
        let principal = self.agent.principal.clone();
        let (hop, id) = (self.agent.hop.clone(), relay_topic(&principal, name)?);
        if !self.names.contains(&id) {
            for _ in 0..NAME_GRACE.0 {
                if !matches!(
                    hop.node(&principal, name),
                    Some(NamedNode::Relay(_) | NamedNode::RemoteRelay(_))
                ) {
                    break;
                }
                sleep(NAME_GRACE.1).await;
            }
            match hop.node(&principal, name) {
                None => {}
                Some(NamedNode::Topic(topic)) if !hop.has_topic(&principal, &topic) => {}
                Some(_) => return Err(taken(name)),
            }
            let topics = vec![NewTopic {
                id: id.clone(),
                name: id.as_str().to_owned(),
            }];
            let (watch, client) = (false, &mut self.agent.publisher.client);
            match client.ask(&Command::Create { topics, watch }).await {
                Err(Refusal::Exists(_)) => return Err(taken(name)),
                other => other?,
            };
            let relay = Relay {
                outlet: self.outlet.clone(),
                unbound: CancellationToken::new(),
                feeds: TaskTracker::new(),
            };
            lock(&hop.relays).insert(id.clone(), relay);
            self.names.insert(id);
        }
        let reply = sexp::list(&[b"subscribe-ok", name]);
        self.agent.reply(asked.reply, &reply).await
    }

    async fn unbind(&mut self, name: &[u8]) -> Result<(), Refusal> {
        self.agent.flush().await;
        let id = relay_topic(&self.agent.principal, name).ok();
        let Some(id) = id.filter(|id| self.names.swap_remove(id)) else {
            return Ok(());
        };
        if let Some(feeds) = self.stop_feeds(&id) {
            let _ = timeout(ENDING_TIMEOUT, feeds.wait()).await;
        }
        let publisher = &mut self.agent.publisher;
        let selection = Selection::Id {
            id: id.clone(),
            owner: None,
        };
        let deleted = publisher
            .client
            .ask(&Command::Delete(vec![selection]))
            .await;
        publisher.take_events(&mut Vec::new());
        publisher.lost.retain(|lost| *lost != id);
        deleted.map(drop)
    }

    /// Takes a name out of use here, and gives its feeds, which are ending.
    fn stop_feeds(&self, id: &TopicId) -> Option<TaskTracker> {
        let mut relays = lock(&self.agent.hop.relays);
        relays
            .get(id)
            .filter(|relay| Arc::ptr_eq(&relay.outlet, &self.outlet))?;
        let relay = relays.swap_remove(id)?;
        relay.unbound.cancel();
        relay.feeds.close();
        Some(relay.feeds)
    }

    /// Frees the names, and lets their feeds add what they owe.
    async fn end(self) {
        let all: Vec<_> = (self.names.iter().filter_map(|id| self.stop_feeds(id))).collect();
        drop(self);
        let ending = async {
            for feeds in all {
                feeds.wait().await;
            }
        };
        let _ = timeout(LINGER, ending).await;
    }
}
