//! `trefoil cert`: a certificate authority, certificates and a cluster secret for a small network.

mod authority;
mod folder;
mod host;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use authority::{Authority, Issued};
use folder::{CertFolder, Readers};
use host::CertHost;

const HELP: &str = "\
Examples:
  trefoil cert --out certs                           for this machine alone
  trefoil cert --out certs plant-a plant-b           for two brokers
  trefoil cert --out certs plant-c,192.0.2.7         one certificate with two names
  trefoil cert --out certs --client oven-17 --user sensors
                                                     for a device, which logs in as that user

A certificate must name every host by which clients and brokers dial its owner. Each is also valid
for localhost, 127.0.0.1 and ::1. Run it again to add a host or to renew one: ca.pem, ca.key and
cluster.secret are never replaced.";

const CA_CERTIFICATE: &str = "ca.pem";
const CA_KEY: &str = "ca.key";
const SECRET: &str = "cluster.secret";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Options {
    /// The folder for the files; it is made if it is missing
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A name or an IP address, which gets HOST.pem and HOST.key; more for it may follow commas
    #[arg(
        value_name = "HOST",
        default_value = "localhost",
        conflicts_with = "client"
    )]
    hosts: Vec<CertHost>,

    /// Make client-NAME.pem and client-NAME.key instead, which log a client in; may be repeated
    #[arg(long, value_name = "NAME", value_parser = client_name)]
    client: Vec<String>,

    /// The user that those clients log in as, if not the one of their own name
    #[arg(long, value_name = "NAME", requires = "client")]
    user: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    for (index, host) in options.hosts.iter().enumerate() {
        let is_same = |other: &CertHost| other.name().eq_ignore_ascii_case(host.name());
        if options.hosts.iter().take(index).any(is_same) {
            bail!("{} is given twice, and has only one file", host.name());
        }
    }
    let folder = CertFolder::open(&options.out)?;
    let authority = authority(&folder)?;
    let cannot_sign = || {
        format!(
            "cannot sign with {}; it and its key must both come from `trefoil cert`",
            folder.show(CA_CERTIFICATE)
        )
    };
    for name in &options.client {
        let issued = authority
            .issue_to_client(name, options.user.as_deref())
            .with_context(cannot_sign)?;
        keep(
            &folder,
            &format!("client-{name}"),
            &issued,
            &format!("user {:?}", options.user.as_ref().unwrap_or(name)),
        )?;
    }
    if !options.client.is_empty() {
        return Ok(());
    }
    for host in &options.hosts {
        keep(
            &folder,
            host.name(),
            &authority.issue(host).with_context(cannot_sign)?,
            &host.names().join(", "),
        )?;
    }
    let is_new = !folder.has(SECRET);
    if is_new {
        folder.create(SECRET, &secret()?, Readers::Owner)?;
    }
    let what = "for every broker and directory (--cluster-secret-file)";
    say(verb(is_new), &folder, SECRET, what);
    Ok(())
}

/// It becomes a file's name, and a level of topics.
fn client_name(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=64).contains(&text.len())
        && text
            .chars()
            .all(|it| it.is_alphanumeric() || "._-@".contains(it));
    is_valid
        .then(|| text.into())
        .ok_or("a client's name has 1 to 64 letters, digits, dots, dashes, _ and @")
}

fn keep(folder: &CertFolder, stem: &str, issued: &Issued, whose: &str) -> Result<()> {
    let [certificate, key] = ["pem", "key"].map(|end| format!("{stem}.{end}"));
    folder.replace(&key, &issued.key, Readers::Owner)?;
    folder.replace(&certificate, &issued.chain, Readers::All)?;
    say(
        "made",
        folder,
        &certificate,
        &format!("for {whose}, until {} (--tls-cert)", issued.until),
    );
    say("made", folder, &key, "its key (--tls-key)");
    Ok(())
}

fn authority(folder: &CertFolder) -> Result<Authority> {
    let is_new = !folder.has(CA_CERTIFICATE) && !folder.has(CA_KEY);
    if is_new {
        let (certificate, key) = Authority::generate()?;
        folder.create(CA_KEY, &key, Readers::Owner)?;
        folder.create(CA_CERTIFICATE, &certificate, Readers::All)?;
    }
    let read = |name| {
        let advice =
            "an authority is never replaced, so bring back both its files or use another folder";
        folder
            .read(name)
            .map_err(|error| anyhow!("{error:#}; {advice}"))
    };
    let authority = Authority::load(read(CA_CERTIFICATE)?, &read(CA_KEY)?)
        .with_context(|| format!("cannot use the authority {}", folder.show(CA_CERTIFICATE)))?;
    let what = "the authority, for every client and broker (--tls-ca)";
    say(verb(is_new), folder, CA_CERTIFICATE, what);
    let what = "signs certificates; no broker needs it, so keep it apart";
    say(verb(is_new), folder, CA_KEY, what);
    Ok(authority)
}

fn secret() -> Result<String> {
    let mut bytes = [0; 32];
    let random = authority::provider().secure_random;
    (random.fill(&mut bytes)).map_err(|_| anyhow!("this system gives no random numbers"))?;
    Ok(hex(&bytes) + "\n")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn verb(is_new: bool) -> &'static str {
    if is_new { "made" } else { "kept" }
}

fn say(verb: &str, folder: &CertFolder, name: &str, what: &str) {
    // The files matter, even if nobody reads this.
    let _ = writeln!(io::stdout(), "{verb} {}: {what}", folder.show(name));
}
