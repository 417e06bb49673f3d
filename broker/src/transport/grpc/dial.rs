//! The dialling end of a link.

use std::io;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use trefoil_proto::address::Address;
use trefoil_proto::grpc::{Channel, bulk};
use trefoil_proto::mesh::mesh_client::MeshClient;
use trefoil_proto::mesh::{Attach, ControlFrame, control_frame};

use super::convert::{self, Sender};
use super::lanes::{Link, Outgoing};
use super::ordered::{self, Load};
use super::{MAX_FRAME_BYTES, Member, ORDERED_PATH, STEP_TIMEOUT, calls};
use crate::calls::Lane;
use crate::mesh::Failure;

/// Carries out the mesh's dials from now on.
pub fn keep_dialling(member: &Member) {
    let (sender, mut dials) = mpsc::unbounded_channel();
    if member.hub.dials.set(sender).is_ok() {
        let dialler = member.clone();
        member.hub.spawn(async move {
            while let Some((address, serial)) = dials.recv().await {
                dialler.hub.spawn(dial(dialler.clone(), address, serial));
            }
        });
    }
}

async fn dial(member: Member, address: Address, serial: u64) {
    let introduced = timeout(STEP_TIMEOUT, introduce(&member, &address, serial)).await;
    match introduced.unwrap_or_else(|_| Err(Failure::Other("no answer".to_owned()))) {
        Ok(Some((link, frames))) => {
            let attach = Attach {
                id: member.hub.id.0,
                serial,
            };
            let calls = |lane| calls::dial(&link, &member, &address, attach, lane);
            link.live_with(async {
                tokio::select! {
                    () = link.read_ordered(frames) => {}
                    _ = control(&link, &member, &address, attach) => {}
                    () = calls(Lane::Urgent) => {}
                    () = calls(Lane::Data) => {}
                }
            })
            .await;
        }
        Ok(None) => {}
        Err(failure) => member
            .hub
            .visit(|node| node.mesh.dial_failed(&address, failure)),
    }
}

async fn introduce(
    member: &Member,
    address: &Address,
    serial: u64,
) -> Result<Option<(Link, bulk::Messages)>, Failure> {
    let stream = member.security.dial(address).await?;
    let (local_ip, ip) = (stream.local().ip(), stream.remote().ip());

    let (go_on, rest) = oneshot::channel();
    let hello = Load::of(&convert::hello_to_wire(member.hello(local_ip, serial)));
    let Outgoing(frames) = Outgoing::after(hello, async { rest.await.ok() });
    let mut answers = bulk::call(stream, address, ORDERED_PATH, frames, MAX_FRAME_BYTES)
        .await
        .map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => error.into(),
            _ => not_a_broker(),
        })?;
    let first = ordered::read(&mut answers).await.unwrap_or_default();
    let hello = convert::hello_from_wire(first.clone(), ip);
    let hello = hello.ok_or_else(not_a_broker)?;

    let sender = Sender { id: hello.id, ip };
    let link = Link::join(&member.hub, sender, |mesh| {
        mesh.answered(address, serial, hello, member.hub.uptime())
    });
    Ok(link.map(|link| {
        link.heed_features(&first);
        // If the call has ended already, reading finds that out.
        let _ = go_on.send(link.ordered_frames());
        (link, answers)
    }))
}

async fn control(link: &Link, member: &Member, address: &Address, attach: Attach) -> Option<()> {
    let stream = member.security.dial(address).await.ok()?;
    let mut client = MeshClient::new(Channel::open(stream, address).await.ok()?);
    let attach = ControlFrame {
        body: Some(control_frame::Body::Attach(attach)),
    };
    let frames = Outgoing::after(attach, std::future::ready(Some(link.control_frames())));
    link.read_control(client.control(frames).await.ok()?.into_inner())
        .await;
    Some(())
}

fn not_a_broker() -> Failure {
    Failure::Other("what listens there did not answer as a broker".to_owned())
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::Refused,
            io::ErrorKind::PermissionDenied => Self::Untrusted(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}
