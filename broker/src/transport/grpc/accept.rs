//! The accepting end of a link.

use std::net::IpAddr;
use std::task::Poll;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use trefoil_core::mesh::wire::{self as convert, LinkPeer};
use trefoil_core::model::BrokerId;
use trefoil_proto::grpc::bulk;
use trefoil_proto::mesh::{Attach, CallFrame, ControlFrame, control_frame};
use trefoil_streams::calls::Lane;

use super::callers::Caller;
use super::lanes::{Link, Outgoing};
use super::ordered::{self, Load};
use super::{CALLS_PATH, CONTROL_PATH, LocalBroker, NO_IP, ORDERED_PATH, STEP_TIMEOUT, calls};

/// The connection that a call came on.
#[derive(Clone)]
pub struct CallOrigin {
    pub local_ip: IpAddr,
    pub caller: Caller,
    /// The broker that it passes through.
    pub via: Option<BrokerId>,
    /// Closes it, which ending the call would not do while the peer is mute.
    pub hang_up: CancellationToken,
    /// Cancelled once it is part of a link.
    pub visit: CancellationToken,
}

impl CallOrigin {
    /// One of a detour. The links that carry it have proved the secret, if there is one.
    pub fn via(via: BrokerId) -> Self {
        Self {
            local_ip: NO_IP,
            caller: Caller {
                certificate: None,
                ip: NO_IP,
                has_secret: true,
            },
            via: Some(via),
            hang_up: CancellationToken::new(),
            visit: CancellationToken::new(),
        }
    }

    fn join(&self, link: &Link) {
        self.visit.cancel();
        link.end_with(self.hang_up.clone());
    }
}

/// Answers the calls that come on detours from now on.
pub fn keep_accepting_detours(member: &LocalBroker) {
    let (listener, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let member = member.clone();
    member.detours.listener.get_or_init(|| listener);
    member.hub.clone().spawn(async move {
        while let Some((path, frames, mut outlet)) = calls.recv().await {
            let connection = CallOrigin::via(outlet.via);
            let hang_up = connection.hang_up.clone();
            let answering = answer(member.clone(), connection, path, frames);
            member.hub.spawn(async move {
                if let Ok(answers) = answering.await {
                    hang_up.run_until_cancelled(outlet.send_all(answers)).await;
                }
            });
        }
    });
}

/// Answers one of the calls that make up a link.
pub async fn answer(
    member: LocalBroker,
    connection: CallOrigin,
    path: impl AsRef<str>,
    frames: bulk::IncomingMessages,
) -> Result<bulk::MessageSource, Status> {
    connection.caller.may_link(&member)?;
    match path.as_ref() {
        ORDERED_PATH => accept_ordered(&member, &connection, frames).await,
        CONTROL_PATH => accept_control(&member, &connection, frames).await,
        CALLS_PATH => accept_calls(&member, &connection, frames).await,
        _ => Err(Status::unimplemented("that is no call of a link")),
    }
}

async fn accept_ordered(
    member: &LocalBroker,
    connection: &CallOrigin,
    mut frames: bulk::IncomingMessages,
) -> Result<bulk::MessageSource, Status> {
    let first = first_of(&mut frames).await;
    if convert::is_of_other_protocol(&first) {
        return Err(Status::permission_denied(super::OTHER_PROTOCOL));
    }
    let hello = convert::hello_from_wire(first, connection.caller.ip);
    let hello = hello.ok_or_else(|| Status::invalid_argument("the first frame must be a Hello"))?;
    let sender = LinkPeer {
        id: hello.id,
        ip: connection.caller.ip,
    };
    let link = Link::join(&member.hub, sender, |mesh| match connection.via {
        None => mesh.greeted(hello),
        Some(via) => mesh.greeted_via(via, hello),
    });
    if link.is_none() && connection.via.is_some() {
        return Err(Status::unavailable("this detour is not wanted"));
    }
    // Even an unwanted dialler is told who we are, so that it knows not to insist.
    let ours = Load::of(&convert::hello_to_wire(
        member.hello(connection.local_ip, 0),
    ));
    let Outgoing(answers) = Outgoing::after(
        ours,
        std::future::ready(link.as_ref().map(Link::ordered_frames)),
    );
    if let Some(link) = link {
        connection.join(&link);
        (member.hub).spawn(async move { link.live_with(link.read_ordered(frames)).await });
    }
    Ok(answers)
}

async fn accept_control(
    member: &LocalBroker,
    connection: &CallOrigin,
    mut frames: bulk::IncomingMessages,
) -> Result<bulk::MessageSource, Status> {
    let first: ControlFrame = first_of(&mut frames).await;
    let Some(control_frame::Body::Attach(attach)) = first.body else {
        return Err(Status::invalid_argument(
            "the first frame must be an Attach",
        ));
    };
    let link = attach_to(member, connection, attach)?;
    // Only the link's dialler is known to be able to dial.
    let ask = |lane: Lane| {
        let link = link.clone();
        async move {
            link.wanted_channel(lane).await;
            let body = Some(control_frame::Body::Dial(lane.into()));
            Load::of(&ControlFrame { body })
        }
    };
    let mut asking = FuturesUnordered::from_iter([Lane::Urgent, Lane::Data].map(ask));
    let Outgoing(mut answers) = link.control_frames();
    (member.hub).spawn(async move { link.live_with(link.read_control(frames)).await });
    Ok(Box::new(move |cx| match asking.poll_next_unpin(cx) {
        request @ Poll::Ready(Some(_)) => request,
        _ => answers(cx),
    }))
}

async fn accept_calls(
    member: &LocalBroker,
    connection: &CallOrigin,
    mut frames: bulk::IncomingMessages,
) -> Result<bulk::MessageSource, Status> {
    let first: CallFrame = first_of(&mut frames).await;
    let (Some(attach), Ok(lane)) = (first.attach, Lane::try_from(first.lane)) else {
        return Err(Status::invalid_argument(
            "the first frame must name a link and a lane",
        ));
    };
    let link = attach_to(member, connection, attach)?;
    let channel = timeout(STEP_TIMEOUT, link.channel(lane)).await;
    let channel = channel.map_err(|_| Status::failed_precondition("the link is not open"))?;
    (member.hub).spawn(calls::serve(link, member.clone(), lane, frames));
    Ok(calls::frames_of(channel))
}

/// Empty if none comes in time.
async fn first_of<T: prost::Message + Default>(frames: &mut bulk::IncomingMessages) -> T {
    let first = timeout(STEP_TIMEOUT, ordered::read(frames)).await;
    first.ok().flatten().unwrap_or_default()
}

/// Makes a further connection part of its link.
fn attach_to(
    member: &LocalBroker,
    connection: &CallOrigin,
    attach: Attach,
) -> Result<Link, Status> {
    let sender = LinkPeer {
        id: BrokerId(attach.id),
        ip: connection.caller.ip,
    };
    let link = Link::join(&member.hub, sender, |mesh| {
        mesh.find_link(sender.id, attach.serial)
    });
    let link = link.ok_or_else(|| Status::not_found("there is no such link"))?;
    connection.join(&link);
    Ok(link)
}
