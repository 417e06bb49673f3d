//! Three linked brokers, and the way to each over one transport.

use tempfile::TempDir;
use trefoil::broker::{Broker, Config, Listen};
use trefoil::{Client, Endpoint, Events, Options};

use crate::client_support::soon;
use crate::harness::{
    Console, RawClient, Server, eventually_eq, free_port, local, network_name, wire,
};

const BROKERS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
    Unix,
    #[cfg(target_os = "linux")]
    Shm,
    InProcess,
}

impl Transport {
    /// The option that names a socket file, for brokers and consoles alike.
    fn path_option(self) -> Option<&'static str> {
        match self {
            Self::Unix => Some("--unix"),
            #[cfg(target_os = "linux")]
            Self::Shm => Some("--shm"),
            _ => None,
        }
    }
}

enum Running {
    Process(Server),
    Embedded(Broker),
}

pub struct Rig {
    transport: Transport,
    network: String,
    ports: [u16; BROKERS],
    brokers: [Option<Running>; BROKERS],
    folder: TempDir,
}

impl Rig {
    pub async fn start(transport: Transport) -> Self {
        let mut rig = Self {
            transport,
            network: network_name(),
            ports: [(); BROKERS].map(|()| free_port()),
            brokers: Default::default(),
            folder: tempfile::tempdir().unwrap(),
        };
        for at in 0..BROKERS {
            rig.launch(at).await;
        }
        rig.wait_for_mesh();
        rig
    }

    /// A client of the broker `at`, with the default options.
    pub async fn connect(&self, at: usize, name: &str) -> (Client, Events) {
        let options = Options::new(name).endpoint(self.endpoint(at));
        soon(options.connect()).await.unwrap()
    }

    /// `publisher` or `subscriber`, at the broker `at`.
    pub fn console(&self, binary: &str, at: usize, name: &str) -> Console {
        match self.transport.path_option() {
            Some(option) => Console::start(binary, &[name, option, &self.path(at)]),
            None if self.transport == Transport::Udp => {
                Console::start(binary, &[name, &local(self.ports[at]), "--udp"])
            }
            None => Console::start(binary, &[name, &local(self.ports[at])]),
        }
    }

    pub fn endpoint(&self, at: usize) -> Endpoint {
        match (self.transport, &self.brokers[at]) {
            (Transport::Tcp, _) => local(self.ports[at]).parse().unwrap(),
            (Transport::Udp, _) => Endpoint::udp(local(self.ports[at]).parse().unwrap()),
            (Transport::Unix, _) => Endpoint::unix(self.path(at)),
            #[cfg(target_os = "linux")]
            (Transport::Shm, _) => Endpoint::shm(self.path(at)),
            (Transport::InProcess, Some(Running::Embedded(broker))) => broker.endpoint(),
            (Transport::InProcess, _) => panic!("broker {at} is not running"),
        }
    }

    /// Stops a broker in order.
    pub async fn stop(&mut self, at: usize) {
        match self.brokers[at].take().expect("it runs") {
            Running::Process(mut server) => assert!(server.terminate().success()),
            Running::Embedded(broker) => broker.shutdown().await,
        }
    }

    /// Ends a broker with no warning.
    pub fn kill(&mut self, at: usize) {
        self.brokers[at] = None;
    }

    /// Starts a broker, which links to those before it.
    pub async fn launch(&mut self, at: usize) {
        let peers: Vec<_> = self.ports[..at].iter().map(|&port| local(port)).collect();
        self.brokers[at] = Some(if self.transport == Transport::InProcess {
            let mut config = Config::default();
            config.network = self.network.clone();
            let mut listen = Listen::port(self.ports[at]);
            listen.brokers = peers.iter().map(|peer| peer.parse().unwrap()).collect();
            let broker = Broker::start(config);
            broker.listen(listen).await.unwrap();
            Running::Embedded(broker)
        } else {
            let (path, option) = (self.path(at), self.transport.path_option());
            let mut args = vec!["--network", &self.network];
            args.extend(option.into_iter().flat_map(|option| [option, &path]));
            args.push("-b");
            args.extend(peers.iter().map(String::as_str));
            let server = Server::broker_at(self.ports[at], &args);
            if option.is_some() {
                server.stderr.wait_for(&path);
            }
            Running::Process(server)
        });
    }

    fn wait_for_mesh(&self) {
        for port in self.ports {
            let probe = || RawClient::dial(&local(port)).shake(wire::handshake("probe"));
            eventually_eq(|| probe().brokers.len(), BROKERS);
        }
    }

    fn path(&self, at: usize) -> String {
        format!("{}/{at}.sock", self.folder.path().display())
    }
}
