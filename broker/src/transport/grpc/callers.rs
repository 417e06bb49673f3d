//! Who may make each gRPC call.

use std::net::IpAddr;

use tonic::Status;
use tonic::metadata::MetadataMap;
use trefoil_core::model::Refusal;
use trefoil_proto::security::NEEDS_SECRET;

use super::LocalBroker;

/// What a call does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Look,
    /// What only an admin may do, such as "change the cluster".
    Administer(&'static str),
}

/// The other end of a connection.
#[derive(Clone)]
pub struct Caller {
    pub certificate: Option<std::sync::Arc<trefoil_streams::access::Certificate>>,
    pub ip: IpAddr,
    /// Whether it has proved that it has the cluster secret.
    pub has_secret: bool,
}

impl Caller {
    /// For the calls that make up a link.
    pub fn may_link(&self, member: &LocalBroker) -> Result<(), Status> {
        match self.has_secret || !member.security.has_secret() {
            true => Ok(()),
            false => Err(member.security.refuse_peer(self.ip)),
        }
    }

    /// For the calls of `trefoil cluster`.
    pub async fn may(
        &self,
        intent: Intent,
        member: &LocalBroker,
        metadata: &MetadataMap,
    ) -> Result<(), Status> {
        let access = &member.hub.access;
        if self.has_secret {
            return Ok(());
        }
        if !access.has_users() {
            let is_guarded = intent != Intent::Look && member.security.has_secret();
            return match is_guarded && !self.ip.to_canonical().is_loopback() {
                true => Err(Status::permission_denied(NEEDS_SECRET)),
                false => Ok(()),
            };
        }
        let given = metadata.get("authorization");
        let login = access.log_in_basic(
            given.map(|value| value.as_bytes()),
            Some(self.ip),
            self.certificate.as_deref(),
        );
        let principal = login.await.map_err(status_of)?;
        match intent {
            Intent::Look => Ok(()),
            Intent::Administer(what) => principal.may_administer(what).map_err(status_of),
        }
    }
}

pub fn status_of(refusal: Refusal) -> Status {
    let text = refusal.to_string();
    match refusal {
        Refusal::BadLogin(_) => Status::unauthenticated(text),
        Refusal::Forbidden(_) => Status::permission_denied(text),
        Refusal::Invalid(_) | Refusal::BadId { .. } => Status::failed_precondition(text),
        _ => Status::unavailable(text),
    }
}
