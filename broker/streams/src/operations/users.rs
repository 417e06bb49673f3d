//! Listing and changing the users that the network stores.

use trefoil_core::model::Refusal;
use trefoil_proto::admin::{EditedUsers, UserEdits, Users};
use trefoil_store::{Accounts, Error};

use super::{Operations, refused};
use crate::access::{Sources, StoredUsers};

/// So often an edit is made again on top of another admin's.
const ATTEMPTS: usize = 32;

impl Operations {
    fn sources(&self) -> Result<Sources, Refusal> {
        let why = "this broker has no users, and lets everybody in; start the brokers with --users and a file that `trefoil user add NAME --admin --file FILE` has made";
        let gate = self
            .hub
            .access
            .gate()
            .ok_or_else(|| Refusal::Invalid(why.into()))?;
        Ok(gate.accounts.sources())
    }

    /// Those in force at this broker, without their hashes.
    pub fn users(&self) -> Result<Users, Refusal> {
        Ok(self.sources()?.list())
    }

    /// Makes all of the edits or none, and answers once every reachable broker acts on them.
    pub async fn edit_users(&self, edits: &UserEdits) -> Result<EditedUsers, Refusal> {
        let (mut sources, store) = (self.sources()?, self.store()?);
        for _ in 0..ATTEMPTS {
            let accounts = match store.is_member() {
                true => store.accounts().await.map_err(refused)?,
                false => Accounts::default(),
            };
            sources.stored = StoredUsers::parse(&accounts.rows).into();
            let (rows, added) = sources.rows_for(edits)?;
            match store.edit_accounts(rows, Some(accounts.version)).await {
                Err(Error::Conflict) => {}
                outcome => return outcome.map(|()| EditedUsers { added }).map_err(refused),
            }
        }
        Err(Refusal::Unavailable(
            "others keep changing the users; try again".into(),
        ))
    }
}
