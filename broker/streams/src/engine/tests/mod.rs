//! Engines without sockets, whose jobs on memory topics are done when the test says so.

mod answers;
mod bindings;
mod memory;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use trefoil_core::model::*;
use trefoil_core::node::Node;
use trefoil_core::rig::{Network, Runner, id};
use trefoil_core::router::Published;
use trefoil_fuzz::Shape;
use trefoil_log::Limits;
use trefoil_log::codec::WireWriter;

use super::frames::StoredFrame;
use super::{Engine, Job, JobResult};

type Rig = Network<Station>;

const PAGE: Limits = Limits {
    records: 64,
    bytes: 64 * 1024,
};

struct Station {
    engine: Engine,
    /// Appends, which the test ends, and reads that wait.
    waiting: Vec<Job>,
}

impl Deref for Station {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for Station {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl Runner for Station {
    fn around(node: Node) -> Self {
        let (engine, waiting) = (Engine::new(node, 1 << 30), Vec::new());
        Self { engine, waiting }
    }

    fn node(&mut self) -> &mut Node {
        &mut self.engine.node
    }

    fn command(
        &mut self,
        client: ClientId,
        request: u64,
        command: &Command,
        now: Duration,
    ) -> bool {
        self.engine.command(client, request, command, now)
    }

    fn publish(&mut self, client: ClientId, batch: &Batch, now: Now) -> Published {
        self.engine.publish(client, batch, true, now)
    }

    fn pass_tick(&mut self, now: Now) {
        self.engine.tick(now);
    }

    fn conclude(&mut self, now: Duration) {
        self.engine.settle(now);
        self.waiting.extend(self.engine.take_jobs());
    }

    fn work(rig: &mut Rig) -> bool {
        let (mut has_worked, now) = (false, rig.now.uptime);
        for asker in 0..rig.nodes.len() {
            let (mut waiting, mut outcomes) = (Vec::new(), Vec::new());
            for job in std::mem::take(&mut rig.nodes[asker].waiting) {
                has_worked |= !matches!(job, Job::Read { .. } | Job::Append(..));
                if let Job::CancelRead(spot) = &job {
                    waiting
                        .retain(|it| !matches!(it, Job::Read { spot: read, .. } if read == spot));
                }
                match work_on(rig, asker, job) {
                    Ok(done) => outcomes.extend(done),
                    Err(job) => waiting.push(*job),
                }
            }
            let station = &mut rig.nodes[asker];
            has_worked |= !outcomes.is_empty();
            station.waiting = waiting;
            (outcomes.into_iter()).for_each(|done| station.finish_job(done, now));
        }
        has_worked
    }
}

fn home<'a>(rig: &'a mut Rig, topic: &StoredTopic) -> Option<&'a mut Engine> {
    let mut all = rig.nodes.iter_mut();
    all.find_map(|it| it.logs.get(topic).is_ok().then_some(&mut it.engine))
}

/// Gives back a job that has to wait.
fn work_on(rig: &mut Rig, asker: usize, job: Job) -> Result<Option<JobResult>, Box<Job>> {
    let (now, broker) = (rig.now.uptime, rig.nodes[asker].node.id());
    Ok(match job {
        Job::Append(..) => return Err(job.into()),
        Job::CancelRead(_) | Job::TellMailboxes(..) => None,
        Job::Hold(topic, from) => {
            if let Some(Engine { logs, node, .. }) = home(rig, &topic) {
                logs.get(&topic).unwrap().hold(node, broker, from, now);
            }
            None
        }
        Job::Read { ref spot, may_wait } => {
            let log = home(rig, &spot.topic).map(|it| it.logs.get(&spot.topic).unwrap());
            match log.map(|it| it.read(spot.cursor.start, PAGE, now)) {
                Some(page) if !(may_wait && page.batches.is_empty()) => {
                    Some(JobResult::Read(spot.clone(), Some(page)))
                }
                _ => return Err(job.into()),
            }
        }
        Job::Locate(ticket, topics) => {
            let ends = topics.into_iter().map(|topic| {
                let end = home(rig, &topic).map(|it| it.logs.get(&topic).unwrap().end());
                (topic, vec![end])
            });
            Some(JobResult::Located(ticket, ends.collect()))
        }
        Job::Delete(ticket) => {
            for topic in ticket.deletions() {
                home(rig, topic).unwrap().delete_log(topic, now).unwrap();
            }
            Some(JobResult::Deleted(ticket))
        }
    })
}

#[test]
fn fuzz_stored_frames() {
    let frames = [
        StoredFrame::Outsider,
        StoredFrame::DurableIds(vec![id("a/b")], true),
    ];
    let topic = StoredTopic::in_memory(&id("m"), Incarnation(7));
    let frames = frames
        .into_iter()
        .chain([StoredFrame::Rest(topic, Default::default())]);
    let encode = |frame: &StoredFrame| WireWriter::default().put(frame).join();
    let samples = Vec::from_iter(frames.map(|it| encode(&it).to_vec()));
    trefoil_fuzz::run(Shape::Raw, &samples, |input| {
        let frame = StoredFrame::decode(input.to_vec().into()).map(|it| encode(&it));
        let again = frame.clone().and_then(StoredFrame::decode);
        assert_eq!(again.map(|it| encode(&it)), frame);
        frame.is_some()
    });
}
