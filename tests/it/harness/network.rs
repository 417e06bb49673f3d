//! A full mesh of broker processes.

use std::ops::{Index, IndexMut};

use super::{Proxy, Server, eventually_eq, free_port, local, network_name};

/// Linked brokers under a network name of their own. `network[0]` is the first.
pub struct Network {
    name: String,
    /// The brokers, in the order of their start.
    pub brokers: Vec<Server>,
    /// In a proxied network, the proxy through which the other brokers reach each broker.
    pub proxies: Vec<Proxy>,
}

impl Network {
    /// Starts `size` brokers at once, each listing the others, and waits for the whole mesh.
    #[track_caller]
    pub fn start(size: usize) -> Self {
        Self::with_args(size, &[])
    }

    /// As [`Network::start`], with further arguments for every broker.
    #[track_caller]
    pub fn with_args(size: usize, args: &[&str]) -> Self {
        let ports: Vec<_> = (0..size).map(|_| free_port()).collect();
        Self::launch(&ports, Vec::new(), args)
    }

    /// As [`Network::start`], but every broker advertises a proxy. A link runs through the proxy
    /// of whichever broker was dialled; [`Server::client`] goes around it.
    #[track_caller]
    pub fn proxied(size: usize) -> Self {
        let ports: Vec<_> = (0..size).map(|_| free_port()).collect();
        let proxies = ports.iter().map(|&port| Proxy::to(port)).collect();
        Self::launch(&ports, proxies, &[])
    }

    /// Starts `size` brokers that know only `directory`, and waits until they are linked and listed.
    #[track_caller]
    pub fn through(directory: &Server, size: usize) -> Self {
        let name = network_name();
        let args = ["--network", &name, "-d", &directory.address()];
        let network = Self {
            brokers: (0..size).map(|_| Server::broker(&args)).collect(),
            proxies: Vec::new(),
            name,
        };
        network.wait_for_mesh();
        eventually_eq(|| directory.brokers().len(), size);
        network
    }

    #[track_caller]
    fn launch(ports: &[u16], proxies: Vec<Proxy>, extra: &[&str]) -> Self {
        let name = network_name();
        let public = |at: usize| proxies.get(at).map_or(local(ports[at]), Proxy::address);
        let public: Vec<_> = (0..ports.len()).map(public).collect();
        let spawn = |(&port, own): (&u16, &String)| {
            let mut args = vec!["--network", &name];
            args.extend(extra);
            if !proxies.is_empty() {
                args.extend(["--advertise", own]);
            }
            args.push("-b");
            args.extend(public.iter().filter(|&at| at != own).map(String::as_str));
            Server::spawn("broker", port, &args)
        };
        let spawned: Vec<_> = ports.iter().zip(&public).map(spawn).collect();
        let network = Self {
            brokers: spawned.into_iter().map(Server::listening).collect(),
            proxies,
            name,
        };
        network.wait_for_mesh();
        network
    }

    /// Its `--network` name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Starts one more broker, told only of the first, and returns its index once it listens.
    #[track_caller]
    pub fn join(&mut self) -> usize {
        let first = self.proxies.first();
        let first = first.map_or(self[0].address(), Proxy::address);
        let args = ["--network", &self.name, "-b", &first];
        self.brokers.push(Server::broker(&args));
        self.brokers.len() - 1
    }

    /// Restarts one broker, and waits for the whole mesh.
    #[track_caller]
    pub fn restart(&mut self, index: usize) {
        self[index].restart();
        self.wait_for_mesh();
    }

    /// Waits until every broker is linked to every other.
    #[track_caller]
    pub fn wait_for_mesh(&self) {
        for broker in &self.brokers {
            eventually_eq(|| broker.brokers().len(), self.brokers.len());
        }
    }
}

impl Index<usize> for Network {
    type Output = Server;

    fn index(&self, index: usize) -> &Server {
        &self.brokers[index]
    }
}

impl IndexMut<usize> for Network {
    fn index_mut(&mut self, index: usize) -> &mut Server {
        &mut self.brokers[index]
    }
}
