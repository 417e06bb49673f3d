//! What every publishing run shares: connecting, metering, and the closing checks.

mod crowd;
pub mod idle;
mod latency;
mod throughput;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use trefoil::load::{Payload, STAMP_BYTES, memory_kib};

use self::crowd::Crowd;
use crate::cli::{Mode, RunArgs};
use crate::connection::Connection;
use crate::procfs::CpuTime;
use crate::progress::{END, PROBE, Progress};
use crate::report::Report;
use crate::wire::WireKind;

const PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// A probe proves only one topic's route; this gives the others time.
const ROUTE_SETTLING: Duration = Duration::from_millis(200);
const MAX_PROBES: usize = 250;

struct Subscriber {
    index: usize,
    connection: Connection,
    progress: Progress,
}

impl Subscriber {
    /// Reads once and checks what arrived.
    fn receive(&mut self) -> Result<()> {
        let outcome = self.connection.receive(|data| self.progress.check(data));
        let (index, count) = (self.index, self.received());
        outcome.with_context(|| format!("subscriber {index} after {count} messages"))
    }

    fn received(&self) -> u64 {
        self.progress.order.received
    }
}

struct Clients {
    publisher: Connection,
    payload: Payload,
    subscribers: Vec<Subscriber>,
}

impl Clients {
    fn connect(args: &RunArgs) -> Result<Self> {
        let addrs = if args.sub_addrs.is_empty() {
            &[args.pub_addr][..]
        } else {
            &args.sub_addrs
        };
        let topics: Vec<_> = match args.topics.get() {
            1 => vec![args.topic.clone()],
            count => (0..count).map(|n| format!("{}{n}", args.topic)).collect(),
        };
        // An owned topic must exist before its subscribers; the relay needs its subscribers first.
        let connect_publisher = || Connection::publisher(args.wire, args.pub_addr, &topics, 0);
        let early_publisher = matches!(args.wire, WireKind::Trefoil).then(connect_publisher);
        let mut subscribers = Vec::new();
        for (index, &addr) in addrs.iter().cycle().take(args.subs).enumerate() {
            subscribers.push(Subscriber {
                index,
                connection: Connection::subscriber(args.wire, addr, &topics, index)?,
                progress: Progress::new(args.size, args.count.get()),
            });
        }
        let publisher = early_publisher.unwrap_or_else(connect_publisher)?;
        if topics.len() > 1 {
            std::thread::sleep(ROUTE_SETTLING);
        }
        Ok(Self {
            publisher,
            payload: Payload::new(args.size),
            subscribers,
        })
    }

    /// Probes until every subscriber hears one: a cluster spreads subscriptions asynchronously.
    fn await_routes(&mut self) -> Result<()> {
        for _ in 0..MAX_PROBES {
            self.send_marker(PROBE)?;
            for subscriber in &mut self.subscribers {
                if !subscriber.progress.probed
                    && subscriber.connection.readable_within(PROBE_INTERVAL)?
                {
                    subscriber.receive()?;
                }
            }
            if self.subscribers.iter().all(|it| it.progress.probed) {
                return Ok(());
            }
        }
        bail!("a subscriber heard none of {MAX_PROBES} probes")
    }

    fn check_tail(&mut self) -> Result<()> {
        self.send_marker(END)?;
        for subscriber in &mut self.subscribers {
            while !subscriber.progress.ended {
                subscriber.receive()?;
            }
        }
        Ok(())
    }

    fn send_marker(&mut self, marker: u64) -> Result<()> {
        self.publisher.publish(self.payload.stamp(marker, 0));
        self.publisher.barrier()
    }
}

pub fn run(args: &RunArgs) -> Result<Report> {
    ensure!(
        args.size >= STAMP_BYTES,
        "--size must be at least {STAMP_BYTES}"
    );
    ensure!(
        args.subs > 0 || args.wire.create().acks_publishes(),
        "--subs 0 needs a wire with publish acks"
    );
    use WireKind::{Nats, Trefoil, TrefoilAcked, TrefoilOpen};
    let takes_several = matches!(args.wire, Trefoil | TrefoilOpen | TrefoilAcked | Nats);
    ensure!(
        args.topics.get() == 1 || takes_several,
        "--topics needs a Trefoil or the NATS wire"
    );
    let is_crowd = matches!(args.mode, Mode::Crowd);
    ensure!(
        !is_crowd || (args.topics.get() == 1 && args.subs > 0),
        "a crowd needs one topic, and a subscriber"
    );

    let mut report = Report::default();
    report.choice("wire", args.wire);
    report.choice("mode", args.mode);
    report.number("subs", args.subs as f64);
    report.number("size", args.size as f64);
    report.number("count", args.count.get() as f64);

    let mut clients = Clients::connect(args)?;
    clients.await_routes()?;
    let mut crowd = match args.mode {
        Mode::Crowd => Crowd::connect(args)?,
        Mode::Throughput | Mode::Latency => Crowd::default(),
    };

    let own_pid = [std::process::id()];
    let (servers_before, own_before) = (CpuTime::of(&args.pids)?, CpuTime::of(&own_pid)?);
    let start = Instant::now();
    match args.mode {
        Mode::Throughput => throughput::run(args, &mut clients, &mut report)?,
        Mode::Latency => latency::run(args, &mut clients, &mut report)?,
        Mode::Crowd => crowd.run(args.count.get(), &mut clients)?,
    }
    let seconds = start.elapsed().as_secs_f64();
    let servers = CpuTime::of(&args.pids)?.since(servers_before);
    let own = CpuTime::of(&own_pid)?.since(own_before);
    clients.check_tail()?;

    // Without subscribers, an acknowledged publish counts as a delivery.
    let deliveries = args.count.get() as f64 * args.subs.max(1) as f64;
    let millions = deliveries / 1e6;
    report.number("seconds", seconds);
    report.number("deliveries_per_s", deliveries / seconds);
    report.number("payload_mb_per_s", millions * args.size as f64 / seconds);
    report.number("loadgen_cpu_s_per_million", own.total() / millions);
    report.number("loadgen_cores", own.total() / seconds);
    if !args.pids.is_empty() {
        report.number("server_cpu_s_per_million", servers.total() / millions);
        report.number("server_system_s_per_million", servers.system / millions);
        report.number("server_cores", servers.total() / seconds);
        // The peak is since each process started, so servers have to be fresh.
        let peak_kib = memory_kib(args.pids.clone(), "VmHWM")?;
        report.number("server_peak_rss_mib", peak_kib / 1024.0);
    }
    Ok(report)
}
