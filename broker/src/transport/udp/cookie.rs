//! Cookies, by which a client proves that it receives at its address while the broker keeps nothing.

use std::hash::Hash;
use std::net::SocketAddr;
use std::time::Duration;

use siphasher::sip128::{Hasher128, SipHasher24};

const LIFETIME: Duration = Duration::from_secs(60);

/// A cookie is its time of issue, and a MAC of that and the address under this key.
pub struct Cookies([u8; 16]);

impl Cookies {
    pub fn new() -> Self {
        Self(uuid::Uuid::new_v4().into_bytes())
    }

    pub fn issue(&self, address: SocketAddr, now: Duration) -> Vec<u8> {
        let time = (now.as_micros() as u64).to_be_bytes();
        [&time[..], &self.mac(address, time).to_be_bytes()].concat()
    }

    /// When the cookie was issued, if it is good.
    pub fn check(&self, cookie: &[u8], address: SocketAddr, now: Duration) -> Option<Duration> {
        let (time, mac) = cookie.split_first_chunk()?;
        let issued_at = Duration::from_micros(u64::from_be_bytes(*time));
        // Compared as one number, so that the time taken shows no matching prefix.
        let is_genuine = u128::from_be_bytes(mac.try_into().ok()?) == self.mac(address, *time);
        (is_genuine && now.checked_sub(issued_at)? <= LIFETIME).then_some(issued_at)
    }

    fn mac(&self, address: SocketAddr, time: [u8; 8]) -> u128 {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        (address.ip(), address.port(), time).hash(&mut hasher);
        hasher.finish128().as_u128()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_good_for_one_address_one_broker_and_one_minute() {
        let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
        let (cookies, now) = (Cookies::new(), Duration::from_secs(5));
        let cookie = cookies.issue(address(1), now);
        assert_eq!(
            cookies.check(&cookie, address(1), now + LIFETIME),
            Some(now)
        );
        assert_eq!(cookies.check(&cookie, address(1), now + 2 * LIFETIME), None);
        assert_eq!(cookies.check(&cookie, address(2), now), None);
        assert_eq!(cookies.check(&cookie[..23], address(1), now), None);
        assert_eq!(Cookies::new().check(&cookie, address(1), now), None);
    }
}
