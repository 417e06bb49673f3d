//! The command line that both consoles have: who is there, and where the broker is.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use trefoil_client::{Address, AddressError, Endpoint, Error};

use crate::access::{AccessOptions, ConsoleAccess};
use crate::stop::Stop;

/// The end of both consoles' `--help`.
pub const EXIT_STATUS_HELP: &str = "Exit status: 0 after quit, the end of input or a signal; \
1 when no broker can be reached, or the login is refused; 2 for bad usage.";

/// After this much silence the broker takes a console for dead, and the console its broker.
const SILENCE: Duration = Duration::from_secs(6);
const BROKER_VARIABLE: &str = "TREFOIL_BROKER";

/// The options of both consoles.
#[derive(Debug, clap::Args)]
pub struct CommonOptions {
    /// The name that others see
    #[arg(value_parser = name)]
    name: String,

    /// A broker's or a directory's host, or HOST:PORT in one word [env: TREFOIL_BROKER]
    host: Option<String>,

    /// Its port
    port: Option<String>,

    /// Let this directory pick the least loaded broker (tried after HOST, if both are given)
    #[arg(short, long, value_name = "HOST:PORT", env = "TREFOIL_DIRECTORY")]
    directory: Option<String>,

    /// Connect to the broker's unix socket, in place of a host and port
    #[arg(long, value_name = "PATH", conflicts_with = "host")]
    unix: Option<PathBuf>,

    /// Connect over shared memory, in place of a host and port (Linux)
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "unix"])]
    shm: Option<PathBuf>,

    /// Reach the broker over UDP: messages may be missed, and are at most 1,024 bytes
    #[arg(long, conflicts_with_all = ["unix", "shm"])]
    udp: bool,

    /// The most characters that `publish` takes in a message
    #[arg(long, value_name = "N", default_value = "100")]
    #[arg(env = "TREFOIL_MAX_CHARS")]
    pub max_chars: NonZeroUsize,

    /// How long to look for another broker after losing one
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    #[arg(env = "TREFOIL_GIVE_UP_AFTER")]
    give_up_after: u32,

    /// Print one JSON object a line
    #[arg(long, env = "TREFOIL_JSON", value_parser = FalseyValueParser::new())]
    pub(crate) json: bool,

    #[command(flatten)]
    access: AccessOptions,
}

impl CommonOptions {
    /// It may ask for a password.
    pub(crate) fn client(&self) -> Result<(trefoil_client::Options, ConsoleAccess), Stop> {
        self.check_tls()?;
        self.check_name()?;
        let addresses = self
            .addresses()
            .map_err(|error| Stop::Usage(error.to_string()))?;
        let transport = if self.udp {
            Endpoint::udp
        } else {
            Endpoint::tcp
        };
        let remote = addresses.iter().cloned().map(transport);
        let endpoints: Vec<_> = self.local_endpoint()?.into_iter().chain(remote).collect();
        if endpoints.is_empty() {
            return Err(Stop::Usage(
                "say where a broker is: HOST PORT, or -d HOST:PORT for a directory".into(),
            ));
        }
        let access = self.access.resolve(&addresses);
        let access = access.map_err(|error| Stop::Failed(error.to_string()))?;
        let options = access
            .client(&self.name)
            .timeout(SILENCE)
            .give_up_after(Duration::from_secs(self.give_up_after.into()));
        let options = (endpoints.into_iter()).fold(options, trefoil_client::Options::endpoint);
        Ok((options, access))
    }

    /// Why the first connection failed, and what to do about it.
    pub(crate) fn explain(&self, access: &ConsoleAccess, error: &Error) -> Stop {
        Stop::Failed(match error {
            Error::Unreachable(_) if self.udp && access.login.is_some() => {
                format!("{error}; a broker with users takes UDP only if it was started with --udp")
            }
            _ => access.explain(error),
        })
    }

    /// With the name left out, the address stands in its place.
    fn check_name(&self) -> Result<(), Stop> {
        let is_elsewhere = self.directory.is_some()
            || self.unix.is_some()
            || self.shm.is_some()
            || std::env::var_os(BROKER_VARIABLE).is_some();
        let address = match (&self.host, &self.port) {
            (Some(port), None) => format!("{}:{port}", self.name),
            (None, _) if !is_elsewhere => self.name.clone(),
            _ => return Ok(()),
        };
        address.parse().map_or(Ok(()), |address: Address| {
            let port = address.port();
            Err(Stop::Usage(format!(
                "give a name, then the host and the port, as in `alice 127.0.0.1 {port}`"
            )))
        })
    }

    fn check_tls(&self) -> Result<(), Stop> {
        let why = match self.access.wants_tls() {
            true if self.udp => {
                "UDP cannot be encrypted; leave out --udp, or --tls, --tls-ca and TREFOIL_TLS_CA"
            }
            true if self.unix.is_some() || self.shm.is_some() => {
                "--unix and --shm stay on this machine and have no TLS; leave out --tls, --tls-ca and TREFOIL_TLS_CA"
            }
            _ => return Ok(()),
        };
        Err(Stop::Usage(why.into()))
    }

    fn local_endpoint(&self) -> Result<Option<Endpoint>, Stop> {
        match (&self.unix, &self.shm) {
            (None, None) => Ok(None),
            #[cfg(unix)]
            (Some(path), _) => Ok(Some(Endpoint::unix(path))),
            #[cfg(target_os = "linux")]
            (_, Some(path)) => Ok(Some(Endpoint::shm(path))),
            #[cfg(not(target_os = "linux"))]
            _ => Err(Stop::Usage("this system lacks that transport".into())),
        }
    }

    fn addresses(&self) -> Result<Vec<Address>, AddressError> {
        let directory = self.directory.as_deref().filter(|text| !text.is_empty());
        let broker = match (&self.host, &self.port) {
            (Some(host), Some(port)) => {
                let port = port
                    .parse()
                    .map_err(|_| AddressError::BadPort(port.clone()))?;
                Some(Address::new(host, port)?)
            }
            (Some(both), None) => Some(both.parse()?),
            (None, _) if directory.is_some() || self.unix.is_some() || self.shm.is_some() => None,
            (None, _) => {
                let both = std::env::var(BROKER_VARIABLE)
                    .ok()
                    .filter(|text| !text.is_empty());
                both.as_deref().map(str::parse).transpose()?
            }
        };
        let directory = directory.map(str::parse).transpose()?;
        Ok(broker.into_iter().chain(directory).collect())
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a name cannot be empty"),
        name => Ok(name.to_owned()),
    }
}
