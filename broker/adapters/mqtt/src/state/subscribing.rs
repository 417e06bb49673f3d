//! The subscriptions that are stored: all of a persistent session's, and any session's shares above QoS 0.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use trefoil_adapter::PATIENCE;
use trefoil_adapter::model::{Binding, Filter, Refusal};

use super::super::filter::{MqttFilter, is_shared};
use super::Sessions;
use super::rows::mailbox_binding;
use super::shares::{self, ShareMembership};
use super::wire::{self, Action, Edited, FilterEdit, Routed};

/// Subscriptions that every broker acts on, and that a connection has yet to take messages for.
#[derive(Default)]
pub struct Granted {
    pub(super) removed: Vec<String>,
    pub(super) added: Vec<(wire::Subscription, Option<ShareMembership>)>,
    /// Where the mailbox ended before, if any of them uses it.
    pub(super) mailbox_end: Option<u64>,
}

/// An edit has failed.
pub struct EditFailure {
    pub why: Refusal,
    /// Whether the stored session may differ from what its client is told.
    pub is_in_doubt: bool,
}

impl Sessions {
    /// Stores an edit, and gives its subscriptions their routes. If `uses_mailbox`, unshared ones go through that.
    pub(super) async fn edit(
        self: Arc<Self>,
        mut edit: FilterEdit,
        maker: Option<Arc<str>>,
        uses_mailbox: bool,
    ) -> Result<Granted, EditFailure> {
        let certain = |why| EditFailure {
            why,
            is_in_doubt: false,
        };
        let mut mailbox_end = None;
        if uses_mailbox && edit.add.iter().any(|it| !is_shared(&it.filter)) {
            mailbox_end = Some(self.mailboxes.end().await.map_err(certain)?);
        }
        for it in edit.add.iter_mut().filter(|it| !is_shared(&it.filter)) {
            it.since = mailbox_end;
        }
        let edited = self
            .store_edit(edit.clone())
            .await
            .map_err(|why| EditFailure {
                is_in_doubt: !matches!(why, Refusal::Full { .. }),
                why,
            })?;
        let is_promise =
            edit.add.len() > edited.replaced.len() || edit.add.iter().any(|it| it.qos > 0);
        let why = match self.route(edited.added, maker, is_promise).await {
            Ok(added) => {
                return Ok(Granted {
                    removed: edit.remove,
                    added,
                    mailbox_end,
                });
            }
            Err(why) => why,
        };
        let remove = edit.add.iter().map(|it| it.filter.clone()).collect();
        let undone = self
            .store_edit(FilterEdit {
                remove,
                add: edited.replaced,
                ..edit
            })
            .await;
        Err(EditFailure {
            why,
            is_in_doubt: undone.is_err(),
        })
    }

    pub(super) async fn store_edit(&self, edit: FilterEdit) -> Result<Edited, Refusal> {
        let answer = self
            .rows
            .ask(Action::Edit(edit).into_bytes(), PATIENCE)
            .await;
        let mut edited: Edited = wire::decode(answer.map_err(wire::unless_replaced)?)?;
        if !edited.ended_shares.is_empty() {
            let (stored, ended) = (
                self.backend.stored.clone(),
                std::mem::take(&mut edited.ended_shares),
            );
            self.backend
                .hub
                .spawn(async move { shares::end_all(&stored, ended).await });
        }
        Ok(edited)
    }

    /// Joins the shares, and makes the bindings that are missing. For a promise it waits for the others
    /// too, since whoever made them may never have been answered.
    pub(super) async fn route(
        &self,
        all: Vec<Routed>,
        maker: Option<Arc<str>>,
        is_promise: bool,
    ) -> Result<Vec<(wire::Subscription, Option<ShareMembership>)>, Refusal> {
        let bindings = all
            .iter()
            .filter_map(|it| Some(binding_of(&it.subscription, it.number?, maker.clone())));
        let bindings = bindings.collect::<Result<Vec<_>, _>>()?;
        let (shared, others): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|it| it.subscription.is_kept_share());
        let backend = self.backend.clone();
        let join = move |it: Routed| {
            let joining = ShareMembership::join(backend.clone(), it.number());
            async { Ok::<_, Refusal>((it.subscription, Some(joining.await?))) }
        };
        let mut routed: Vec<_> = stream::iter(shared)
            .map(join)
            .buffered(shares::AT_ONCE)
            .try_collect()
            .await?;
        routed.extend(others.into_iter().map(|it| (it.subscription, None)));
        if !bindings.is_empty() && !self.mailboxes.bind(bindings).await? && is_promise {
            self.backend.stored.enforce().await;
        }
        Ok(routed)
    }
}

fn binding_of(
    subscription: &wire::Subscription,
    number: u64,
    maker: Option<Arc<str>>,
) -> Result<Binding, Refusal> {
    let MqttFilter { pattern, group } = MqttFilter::parse(&subscription.filter)?;
    let Some(group) = group else {
        return mailbox_binding(&subscription.filter, maker, number);
    };
    Ok(Binding {
        target: shares::queue_id(number),
        source: pattern,
        filter: Filter::Share(Bytes::copy_from_slice(group.as_bytes())),
        label: Bytes::new(),
        maker,
    })
}
