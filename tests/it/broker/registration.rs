//! Real brokers together with a real directory.

use trefoil_proto::address::Address;
use trefoil_proto::directory::Registration;
use trefoil_proto::directory::directory_client::DirectoryClient;

use super::{assert_flows, listed, owner};
use crate::harness::{
    Network, Proxy, RawClient, Server, eventually, eventually_eq, free_port, grpc, local,
    network_name,
};

#[test]
fn brokers_that_know_only_the_directory_link_to_each_other() {
    let directory = Server::directory(&[]);
    let network = Network::through(&directory, 3);
    assert_flows(&network[0], &network[2], "t");
}

#[test]
fn a_latecomer_through_the_directory_knows_everything_before_its_first_answer() {
    let directory = Server::directory(&[]);
    let network = Network::through(&directory, 2);
    let _alice = owner(&network[1], "t");
    let late = Server::broker(&["--network", network.name(), "-d", &directory.address()]);
    assert_eq!(listed(&late), ["t"]);
}

#[test]
fn a_broker_reports_its_load_so_that_clients_go_elsewhere() {
    let directory = Server::directory(&[]);
    let network = Network::through(&directory, 2);
    let _crowd = [(); 50].map(|()| network[0].client("bob"));
    // Asking as a client would add to a load; leaving under an unknown id only reads the list.
    let stranger = Registration {
        network: network.name().into(),
        ..Registration::default()
    };
    let loads = || {
        grpc::with_channel(&directory, async |channel| {
            let listing = DirectoryClient::new(channel).leave(stranger.clone()).await;
            let brokers = listing.unwrap().into_inner().all;
            Vec::from_iter(brokers.iter().map(|broker| broker.clients))
        })
    };
    eventually_eq(loads, [0, 50]);
    assert_eq!(directory.brokers(), [1, 0].map(|at| network[at].address()));
}

#[test]
fn a_killed_brokers_lease_runs_out_and_a_stopped_one_leaves() {
    let directory = Server::directory(&[]);
    let mut network = Network::through(&directory, 3);
    network[0].kill();
    assert!(network[1].terminate().success());
    directory
        .stderr
        .wait_for(&format!("{} left", network[1].address()));
    eventually_eq(|| directory.brokers(), [network[2].address()]);
}

#[test]
fn the_network_runs_on_without_the_directory_and_refills_a_new_one() {
    let mut directory = Server::directory(&[]);
    let network = Network::through(&directory, 3);
    directory.kill();
    assert_flows(&network[0], &network[1], "t");
    directory.restart();
    eventually_eq(|| directory.brokers().len(), 3);
}

#[test]
fn brokers_serve_before_their_directory_is_up_and_link_once_it_is() {
    let (name, port) = (network_name(), free_port());
    let brokers = [(); 2].map(|()| Server::broker(&["--network", &name, "-d", &local(port)]));
    let _alice = owner(&brokers[0], "t");
    let _directory = Server::spawn("directory", port, &[]).listening();
    eventually_eq(|| listed(&brokers[1]), ["t"]);
}

#[test]
fn a_broker_registers_again_when_its_connection_to_the_directory_goes_mute() {
    let directory = Server::directory(&[]);
    let proxy = Proxy::to(directory.port());
    let broker = Server::broker(&["-d", &proxy.address()]);
    eventually_eq(|| directory.brokers(), [broker.address()]);
    proxy.blackhole();
    eventually("the broker dials again", || proxy.accepted() > 1);
    proxy.heal();
    eventually_eq(|| directory.brokers(), [broker.address()]);
}

#[test]
fn a_list_of_brokers_and_a_directory_combine() {
    let (directory, name) = (Server::directory(&[]), network_name());
    let at = directory.address();
    let unlisted = Server::broker(&["--network", &name]);
    let registered = Server::broker(&["--network", &name, "-d", &at]);
    let _both = Server::broker(&["--network", &name, "-b", &unlisted.address(), "-d", &at]);
    eventually_eq(
        || [&unlisted, &registered].map(|at| at.brokers().len()),
        [3, 3],
    );
}

#[test]
fn a_broker_bound_to_the_wildcard_gives_out_a_usable_address() {
    let directory = Server::directory(&[]);
    let broker = Server::broker(&["--bind", "0.0.0.0", "-d", &directory.address()]);
    eventually_eq(|| directory.brokers().len(), 1);
    for given in [directory.brokers().remove(0), broker.brokers().remove(0)] {
        let address: Address = given.parse().unwrap();
        assert!(!address.ip().is_some_and(|ip| ip.is_unspecified()));
        assert_eq!(address.port(), broker.port());
        RawClient::connect(&given, "bob").ping();
    }
}

#[test]
fn advertise_overrides_the_address_that_is_given_out() {
    let (directory, port) = (Server::directory(&[]), free_port());
    let front = Proxy::to(port);
    let public = front.address();
    let broker = Server::broker_at(port, &["--advertise", &public, "-d", &directory.address()]);
    assert_eq!(broker.brokers(), [public.as_str()]);
    eventually_eq(|| directory.brokers(), [public]);
}
