//! Where a connection comes from, which decides what a loopback address means on it.

use std::net::IpAddr;
use std::time::Duration;

use trefoil_proto::address::{Address, Reachable};

/// How long a caller has to say what it wants.
pub(crate) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);

/// The two ends of an accepted connection.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SocketEnds {
    pub theirs: IpAddr,
    pub ours: IpAddr,
}

impl SocketEnds {
    /// An address that the caller gave, as this machine must spell it.
    pub fn gave(self, address: Address) -> Address {
        self.translate(address, self.theirs)
    }

    /// An address that works on this machine, as the caller must spell it.
    pub fn needs(self, address: Address) -> Address {
        self.translate(address, self.ours)
    }

    fn translate(self, address: Address, holder: IpAddr) -> Address {
        // A caller on this machine shares its loopback, whichever address it dialled.
        if self.theirs == self.ours {
            address
        } else {
            address.through(holder)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(theirs: &str, ours: &str) -> SocketEnds {
        SocketEnds {
            theirs: theirs.parse().unwrap(),
            ours: ours.parse().unwrap(),
        }
    }

    fn address(text: &str) -> Address {
        text.parse().unwrap()
    }

    #[test]
    fn between_machines_loopback_becomes_the_address_of_its_holder() {
        let remote = caller("192.0.2.9", "192.0.2.1");
        let loopback = address("127.0.0.1:7000");
        assert_eq!(remote.gave(loopback.clone()), address("192.0.2.9:7000"));
        assert_eq!(remote.needs(loopback), address("192.0.2.1:7000"));
        assert_eq!(remote.needs(address("a.test:1")), address("a.test:1"));
    }

    #[test]
    fn on_one_machine_loopback_stays() {
        let loopback = address("127.0.0.1:7000");
        let near = caller("192.0.2.1", "192.0.2.1");
        assert_eq!(near.gave(loopback.clone()), loopback);
        assert_eq!(near.needs(loopback.clone()), loopback);
    }
}
