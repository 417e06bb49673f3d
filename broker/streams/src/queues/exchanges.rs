//! Finding, declaring and deleting exchanges.

use trefoil_core::model::{Edit, Principal, Refusal, Subject, TopicId};

use super::exchange::{NOT_THE_DEFAULT, RESERVED_PREFIX};
use super::host::{VirtualHost, delay_topic, exchange_name};
use super::linking::alternate_link;
use super::{Error, Exchange, ExchangeSettings, Queues, the_broker};

/// Refuses the names that clients may neither give nor take away.
fn check_is_free(name: &str) -> Result<(), Error> {
    match name {
        "" => Err(Error::Denied(NOT_THE_DEFAULT.into())),
        _ if name.starts_with(RESERVED_PREFIX) => Err(Error::Denied(format!(
            "exchange name {name:?} has the reserved prefix {RESERVED_PREFIX:?}"
        ))),
        _ => Ok(()),
    }
}

/// Publishers and consumers both declare an exchange, so either right will do for one that exists.
pub fn may_know(host: &VirtualHost, principal: &Principal, exchange: &str) -> Result<(), Refusal> {
    match host.exchange_topic(exchange) {
        Ok(id) if Exchange::built_in(host, exchange).is_none() => principal.may_describe(&id),
        _ => Ok(()),
    }
}

impl Queues {
    /// Takes the hub's lock.
    pub fn exchange(&self, host: &VirtualHost, name: &str) -> Result<Exchange, Error> {
        let found = Exchange::built_in(host, name)
            .or_else(|| self.exchange_at(&host.exchange_topic(name).ok()?));
        found.ok_or_else(|| Error::missing("exchange", name))
    }

    pub fn exchange_at(&self, id: &TopicId) -> Option<Exchange> {
        Exchange::of_pin(&self.stored.definition(&Subject::Pin(id.clone()))?)
    }

    pub(super) async fn declare_exchange(
        &self,
        host: &VirtualHost,
        principal: &Principal,
        name: &str,
        asked: &ExchangeSettings,
    ) -> Result<(), Error> {
        may_know(host, principal, name)?;
        let id = host.exchange_topic(name)?;
        // Read first: whatever is bound by now to an exchange that is then missing is left over
        // from a transient one that a restart has ended.
        let mut edits = self.unbind_leftovers(&id);
        if name.is_empty() || self.exchange(host, name).is_err() {
            check_is_free(name)?;
            principal.may_write(&id)?;
            self.check_is_unowned(&id)?;
            edits.extend(alternate_link(principal, &id, asked)?.map(Edit::Set));
            edits.push(Edit::Set(asked.pin(id.clone())));
            if asked.delayed {
                self.make_delay_queue(&id).await?;
            }
            self.stored.define(&the_broker(), edits).await?;
        }
        // Another broker's declaration may have won.
        let [current, wanted] = [&self.exchange(host, name)?.settings, asked].map(|it| {
            let kind = format!("{:?}", it.kind.as_str());
            [
                (
                    "type",
                    if it.delayed {
                        "\"x-delayed-message\"".into()
                    } else {
                        kind.clone()
                    },
                ),
                ("x-delayed-type", kind),
                ("durable", it.durable.to_string()),
                ("auto_delete", it.auto_delete.to_string()),
                ("internal", it.internal.to_string()),
                ("alternate-exchange", format!("{:?}", it.alternate)),
            ]
        });
        Error::compare("exchange", name, &current, &wanted)?;
        match asked.delayed {
            true => self.make_delay_queue(&id).await,
            false => Ok(()),
        }
    }

    fn check_is_unowned(&self, id: &TopicId) -> Result<(), Error> {
        let holder = self.stored.hub.lock().node.catalogue().holder(id);
        if holder.is_some_and(|holder| holder.is_owned()) {
            return Err(Error::Denied(Refusal::NotOwner(id.clone()).to_string()));
        }
        Ok(())
    }

    pub(super) async fn delete_exchange(
        &self,
        host: &VirtualHost,
        principal: &Principal,
        name: &str,
        if_unused: bool,
    ) -> Result<(), Error> {
        check_is_free(name)?;
        let Ok(id) = host.exchange_topic(name) else {
            return Ok(());
        };
        principal.may_write(&id)?;
        let Some(exchange) = self.exchange_at(&id) else {
            return Ok(());
        };
        principal.may_remove("delete", &id, exchange.settings.durable)?;
        self.remove_exchange(&id, if_unused).await
    }

    pub(super) async fn remove_exchange(&self, id: &TopicId, if_unused: bool) -> Result<(), Error> {
        if if_unused && self.is_bound(id) {
            return Err(Error::Precondition(format!(
                "exchange {:?} in use",
                exchange_name(id)
            )));
        }
        let mut edits = self.unbind_all(id);
        edits.extend(self.unlink_all(id));
        edits.push(Edit::Remove(Subject::Pin(id.clone())));
        self.stored.define(&the_broker(), edits).await?;
        match delay_topic(id)
            .ok()
            .filter(|it| self.stored_topic(it).is_some())
        {
            Some(waiting) => Ok(self.stored.delete(&the_broker(), &waiting).await?),
            None => Ok(()),
        }
    }

    /// Whether a queue or another exchange is bound to it.
    pub(super) fn is_bound(&self, id: &TopicId) -> bool {
        !self.unbind_all(id).is_empty() || self.has_links(id)
    }
}
