//! The names of one certificate, as the command line gives them.

use std::net::IpAddr;
use std::str::FromStr;

use rustls::pki_types::DnsName;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Each name is an IP address or a DNS name, so none has a path's separator or starts with a dot.
#[derive(Clone)]
pub struct CertHost {
    name: String,
    aliases: Vec<String>,
}

impl CertHost {
    /// What its files are called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// All that the certificate is valid for.
    pub fn names(&self) -> Vec<String> {
        let given = [&self.name].into_iter().chain(&self.aliases);
        let mut names = Vec::new();
        for name in given.map(String::as_str).chain(LOOPBACK) {
            let name = name.to_ascii_lowercase();
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }
}

impl FromStr for CertHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut names = text.split(',').map(checked);
        let name = names.next().unwrap_or_else(|| checked(""))?;
        if name.eq_ignore_ascii_case("ca") {
            return Err("ca.pem is the authority's file; put another name first: NAME,ca".into());
        }
        let aliases = names.collect::<Result<_, _>>()?;
        Ok(Self { name, aliases })
    }
}

fn checked(text: &str) -> Result<String, String> {
    let text = text.trim();
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let (ip, name) = (bare.unwrap_or(text), text.strip_suffix('.').unwrap_or(text));
    if ip.parse::<IpAddr>().is_ok() {
        Ok(ip.to_owned())
    } else if DnsName::try_from(text).is_ok() {
        Ok(name.to_owned())
    } else {
        Err(format!(
            "{text:?} is not a host name or an IP address; give it without a port"
        ))
    }
}
