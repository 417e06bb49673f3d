//! The dialling end of a link.

use std::io;
use std::net::IpAddr;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tracing::debug;
use trefoil_core::mesh::wire::{self as convert, LinkPeer};
use trefoil_core::mesh::{DialFailure, DialTarget};
use trefoil_core::model::BrokerId;
use trefoil_proto::address::Address;
use trefoil_proto::grpc::bulk;
use trefoil_proto::mesh::{Attach, CallFrame, ControlFrame, control_frame};
use trefoil_proto::security::Socket;
use trefoil_streams::calls::Lane;
use trefoil_streams::hub::NodeLock;

use super::lanes::{Link, Outgoing};
use super::ordered::{self, Load};
use super::{
    CALLS_PATH, CONTROL_PATH, LocalBroker, MAX_FRAME_BYTES, NO_IP, ORDERED_PATH, STEP_TIMEOUT,
    calls, detour,
};

/// Carries out the mesh's dials from now on.
pub fn keep_dialling(member: &LocalBroker) {
    let (sender, mut dials) = mpsc::unbounded_channel();
    if member.hub.dials.set(sender).is_ok() {
        let dialler = member.clone();
        member.hub.spawn(async move {
            while let Some((target, serial)) = dials.recv().await {
                dialler.hub.spawn(dial(dialler.clone(), target, serial));
            }
        });
    }
}

async fn dial(member: LocalBroker, target: DialTarget, serial: u64) {
    let introduced = timeout(STEP_TIMEOUT, introduce(&member, &target, serial)).await;
    match introduced.unwrap_or_else(|_| Err(DialFailure::Other("no answer".to_owned()))) {
        Ok(Some((link, frames))) => {
            let attach = Attach {
                id: member.hub.id.0,
                serial,
            };
            let calls = |lane| calls(&link, &member, &target, attach, lane);
            link.live_with(async {
                tokio::select! {
                    () = link.read_ordered(frames) => {}
                    _ = control(&link, &member, &target, attach) => {}
                    _ = calls(Lane::Urgent) => {}
                    _ = calls(Lane::Data) => {}
                }
            })
            .await;
        }
        Ok(None) => {}
        Err(failure) => match target {
            DialTarget::Address(address) => {
                (member.hub).visit(|node| node.mesh_mut().dial_failed(&address, failure));
            }
            DialTarget::Detour { peer, via } => {
                debug!("no link to broker {peer} through broker {via}: {failure:?}");
            }
        },
    }
}

async fn introduce(
    member: &LocalBroker,
    target: &DialTarget,
    serial: u64,
) -> Result<Option<(Link, bulk::IncomingMessages)>, DialFailure> {
    let carrier = LinkPath::open(member, target).await?;
    let [local_ip, ip] = carrier.ips();

    let (go_on, rest) = oneshot::channel();
    let hello = Load::of(&convert::hello_to_wire(member.hello(local_ip, serial)));
    let frames = Outgoing::after(hello, async { rest.await.ok() });
    let mut answers = (carrier.call(member, (ORDERED_PATH, Lane::Data), frames))
        .await
        .map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => error.into(),
            _ => not_a_broker(),
        })?;
    let first = ordered::read(&mut answers).await.unwrap_or_default();
    if convert::is_of_other_protocol(&first) {
        return Err(DialFailure::Untrusted(super::OTHER_PROTOCOL.to_owned()));
    }
    let hello = convert::hello_from_wire(first, ip);
    let hello = hello.ok_or_else(not_a_broker)?;

    let (sender, now) = (LinkPeer { id: hello.id, ip }, member.hub.uptime());
    let link = Link::join(&member.hub, sender, |mesh| match target {
        DialTarget::Address(address) => mesh.answered(address, serial, hello, now),
        DialTarget::Detour { via, .. } => mesh.answered_via(*via, serial, hello, now),
    });
    Ok(link.map(|link| {
        // If the call has ended already, reading finds that out.
        let _ = go_on.send(link.ordered_frames());
        (link, answers)
    }))
}

async fn control(
    link: &Link,
    member: &LocalBroker,
    target: &DialTarget,
    attach: Attach,
) -> io::Result<()> {
    let attach = Load::of(&ControlFrame {
        body: Some(control_frame::Body::Attach(attach)),
    });
    let frames = Outgoing::after(attach, std::future::ready(Some(link.control_frames())));
    let carrier = LinkPath::open(member, target).await?;
    let answers = carrier.call(member, (CONTROL_PATH, Lane::Urgent), frames);
    link.read_control(answers.await?).await;
    Ok(())
}

/// Connects a lane of calls once either side wants it. It ends only if that fails.
async fn calls(
    link: &Link,
    member: &LocalBroker,
    target: &DialTarget,
    attach: Attach,
    lane: Lane,
) -> io::Result<()> {
    let rest = Outgoing(calls::frames_of(link.wanted_channel(lane).await));
    let first = Load::of(&CallFrame {
        attach: Some(attach),
        lane: lane.into(),
        ..CallFrame::default()
    });
    let frames = Outgoing::after(first, std::future::ready(Some(rest)));
    let connect = async {
        let carrier = LinkPath::open(member, target).await?;
        carrier.call(member, (CALLS_PATH, lane), frames).await
    };
    let answers = timeout(STEP_TIMEOUT, connect).await??;
    // Its work outlasts the link, and so needs a task of its own.
    (member.hub).spawn(calls::serve(link.clone(), member.clone(), lane, answers));
    std::future::pending().await
}

/// What one connection of a link runs on.
enum LinkPath<'a> {
    Socket(Box<Socket>, &'a Address),
    Detour { peer: BrokerId, via: BrokerId },
}

impl<'a> LinkPath<'a> {
    async fn open(member: &LocalBroker, target: &'a DialTarget) -> io::Result<Self> {
        Ok(match target {
            DialTarget::Address(address) => {
                Self::Socket(Box::new(member.security.dial(address).await?), address)
            }
            &DialTarget::Detour { peer, via } => Self::Detour { peer, via },
        })
    }

    /// Of the near end, and of the far one.
    fn ips(&self) -> [IpAddr; 2] {
        match self {
            Self::Socket(socket, _) => [socket.local().ip(), socket.remote().ip()],
            Self::Detour { .. } => [NO_IP; 2],
        }
    }

    /// Starts the call `path`, which on a detour travels in `lane`.
    async fn call(
        self,
        member: &LocalBroker,
        (path, lane): (&str, Lane),
        Outgoing(frames): Outgoing,
    ) -> io::Result<bulk::IncomingMessages> {
        match self {
            Self::Socket(socket, address) => {
                bulk::call(*socket, address, path, frames, MAX_FRAME_BYTES).await
            }
            Self::Detour { peer, via } => {
                Ok(detour::call(member, [peer, via], (path, lane), frames))
            }
        }
    }
}

fn not_a_broker() -> DialFailure {
    DialFailure::Other("what listens there did not answer as a broker".to_owned())
}
