//! Binding exchanges to exchanges, and to their alternates.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_core::model::{Binding, Definition, Edit, Filter, Principal, Subject, TopicId};

use super::addresses::topic_written;
use super::exchange::{ALL_TOPICS_NAME, NOT_THE_DEFAULT};
use super::host::VirtualHost;
use super::terms::{BindingTerms, permitted};
use super::{Error, ExchangeSettings, Queues, the_broker};

/// The topic whose bindings stand for an exchange, for a principal that may send messages there.
fn entry(host: &VirtualHost, principal: &Principal, exchange: &str) -> Result<TopicId, Error> {
    let id = match exchange {
        "" => return Err(Error::Denied(NOT_THE_DEFAULT.into())),
        ALL_TOPICS_NAME => host.other_keys(),
        _ => host.exchange_topic(exchange)?,
    };
    principal.may_write(&id)?;
    Ok(id)
}

fn link(binding: Binding, is_durable: bool) -> Definition {
    Definition {
        subject: Subject::Link(Arc::new(binding)),
        value: Bytes::new(),
        is_durable,
    }
}

/// What leads from the exchange `id` to its alternate, which need not exist.
pub fn alternate_link(
    principal: &Principal,
    id: &TopicId,
    settings: &ExchangeSettings,
) -> Result<Option<Definition>, Error> {
    let Some(name) = &settings.alternate else {
        return Ok(None);
    };
    if name.is_empty() {
        return Err(Error::Precondition(
            "the default exchange cannot be an alternate-exchange".into(),
        ));
    }
    principal.may_read(id)?;
    let binding = Binding {
        target: entry(&VirtualHost::of(id), principal, name)?,
        source: id.clone(),
        filter: Filter::Otherwise,
        label: Bytes::new(),
        maker: None,
    };
    Ok(Some(link(binding, settings.durable)))
}

impl Queues {
    pub(super) async fn link(
        &self,
        host: &VirtualHost,
        principal: &Principal,
        destination: &str,
        terms: &BindingTerms,
    ) -> Result<(), Error> {
        let target = entry(host, principal, destination)?;
        if let Some(source) = topic_written(host, &terms.exchange, None) {
            principal.may_read(&source)?;
        }
        let (from, to) = (
            self.exchange(host, &terms.exchange)?,
            self.exchange(host, destination)?,
        );
        if to.settings.delayed {
            return Err(Error::Precondition(format!(
                "exchange {destination:?} delays only what is published to it, and so cannot be a binding's destination"
            )));
        }
        let is_durable = from.settings.durable && to.settings.durable;
        let links = permitted(principal, terms.bindings(&from, &target)?)?.into_iter();
        let edits = links.map(|it| Edit::Set(link(it, is_durable))).collect();
        Ok(self.stored.define(&the_broker(), edits).await?)
    }

    pub(super) async fn unlink(
        &self,
        host: &VirtualHost,
        principal: &Principal,
        destination: &str,
        terms: &BindingTerms,
    ) -> Result<(), Error> {
        let target = entry(host, principal, destination)?;
        let Ok(from) = self.exchange(host, &terms.exchange) else {
            return Ok(());
        };
        let mut links = terms.bindings(&from, &target)?;
        permitted(principal, links.clone())?;
        links.retain(|it| principal.may_read(&it.source).is_ok());
        let mut subjects = Vec::from_iter(links.into_iter().map(|it| Subject::Link(it.into())));
        subjects.retain(|it| self.stored.definition(it).is_some());
        let source = subjects
            .first()
            .and_then(Subject::link)
            .map(|it| it.source.clone());
        self.stored
            .define(
                &the_broker(),
                subjects.into_iter().map(Edit::Remove).collect(),
            )
            .await?;
        if let Some(source) = source {
            self.end_if_unbound(&source).await;
        }
        Ok(())
    }

    pub(super) fn has_links(&self, source: &TopicId) -> bool {
        (self.stored.hub).catalogue(|it| {
            it.links_from(source)
                .iter()
                .any(|link| link.filter != Filter::Otherwise)
        })
    }

    /// The edits that remove an exchange's links, both ways. It stays the alternate of others.
    pub(super) fn unlink_all(&self, id: &TopicId) -> Vec<Edit> {
        self.stored.hub.catalogue(|catalogue| {
            let incoming = catalogue.subjects_of(id).filter_map(Subject::link);
            let incoming = incoming.filter(|link| link.filter != Filter::Otherwise);
            let all = catalogue.links_from(id).iter().chain(incoming);
            all.map(|link| Edit::Remove(Subject::Link(link.clone())))
                .collect()
        })
    }
}
