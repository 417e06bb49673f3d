//! The broker's command line.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use trefoil::server::{SecurityFlags, Size};
use trefoil_broker::{Config, LARGEST_MESSAGE_BYTES, Listen, ListenAddress};
use trefoil_proto::address::{Address, AddressError, Reachable};

use crate::limits::LimitOptions;
use crate::users::UsersFile;

const EXAMPLES: &str = "\
Examples:
  broker 7000                                     on its own; others may join it
  broker 7000 -b 127.0.0.1:7001 127.0.0.1:7002    linked to these, and to all that they know
  broker 7000 -d 127.0.0.1:9000                   linked to the brokers that a directory lists
  broker 7000 --listen 1883 --listen 5672         on the usual ports of MQTT and AMQP as well
  broker 7000 --unix /tmp/trefoil.sock            with a unix socket as well
  broker --config broker.toml                     with the port and options in a file

TREFOIL_LOG sets the log level: error, warn, info or debug.";

/// One broker of a Trefoil network.
///
/// It serves publishers, subscribers, MQTT, AMQP, Kafka, HTTP and other brokers on one port.
#[derive(Parser)]
#[command(name = "broker", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// The port for clients and brokers alike
    #[arg(required_unless_present_any = ["unix", "shm"])]
    port: Option<u16>,
    /// Brokers to link to, divided by spaces or commas; they need not be up yet
    #[arg(short, long, value_name = "HOST:PORT", num_args = 0.., value_parser = addresses, requires = "port")]
    brokers: Vec<Addresses>,
    /// A directory to register with
    #[arg(short, long, value_name = "HOST:PORT", requires = "port")]
    directory: Option<Address>,
    /// The IP address to listen on [default: loopback, unless -b or -d names another machine]
    #[arg(long, value_name = "ADDR", requires = "port")]
    bind: Option<IpAddr>,
    /// The address to give to others, if not the one at which they reach this broker
    #[arg(long, value_name = "HOST[:PORT]", value_parser = advertised, requires = "port")]
    advertise: Option<Advertised>,
    /// Serve every protocol here too: PORT, :PORT for all interfaces, or HOST:PORT; may be repeated
    #[arg(long, value_name = "ADDR", value_delimiter = ',', requires = "port")]
    listen: Vec<ListenAddress>,
    /// Serve the Hop protocol on this port
    #[arg(long, value_name = "PORT", requires = "port")]
    hop: Option<u16>,
    /// Serve clients on this unix socket; the port may then be left out
    #[arg(long, value_name = "PATH")]
    pub unix: Option<PathBuf>,
    /// Serve clients over shared memory, which they ask for at this socket (Linux)
    #[arg(long, value_name = "PATH")]
    pub shm: Option<PathBuf>,
    /// The folder for durable topics, made at first use [default: trefoil-data/PORT]
    #[arg(long, value_name = "PATH")]
    data_dir: Option<PathBuf>,
    /// Only brokers of the same network link
    #[arg(long, value_name = "NAME", default_value_t = Config::default().network)]
    network: String,
    /// Let web pages of this origin use the REST API, such as `https://example.com`; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = origin, value_delimiter = ',', requires = "port")]
    allow_origin: Vec<String>,
    /// Skip messages for subscribers that fall behind, rather than make publishers wait
    #[arg(long)]
    lossy: bool,
    /// The largest message, such as 65536 or 4MiB
    #[arg(long, value_name = "SIZE", default_value_t = Size(Config::default().max_message_bytes), value_parser = message_size)]
    max_message: Size,
    /// How many threads serve connections [default: half the cores, from 1 to 8]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    #[command(flatten)]
    pub security: SecurityFlags,
    /// Serve UDP, which cannot be encrypted, even with --users or --tls-cert
    #[arg(long, requires = "port", help_heading = "Security")]
    udp: bool,
    #[command(flatten)]
    pub users: UsersFile,
    #[command(flatten)]
    limits: LimitOptions,
}

impl Arguments {
    pub fn data_dir(&self) -> PathBuf {
        let name = self
            .port
            .map_or("local".to_owned(), |port| port.to_string());
        let default = PathBuf::from("trefoil-data").join(name);
        self.data_dir.clone().unwrap_or(default)
    }

    pub fn into_settings(self) -> (Config, Option<Listen>) {
        let mut config = Config::default();
        config.network = self.network;
        config.lossy = self.lossy;
        config.allowed_origins = self.allow_origin;

        config.max_message_bytes = self.max_message.0;
        self.limits.apply(&mut config);

        let Some(port) = self.port else {
            return (config, None);
        };
        let mut listen = Listen::port(port);
        listen.bind = self.bind;
        listen.also = self.listen;
        listen.hop = self.hop;
        listen.udp = self.udp;
        listen.allow_from = self.security.allow_from;
        listen.brokers = self.brokers.concat();
        listen.directory = self.directory;
        listen.advertise = match self.advertise {
            Some(Advertised(address, false)) => Address::new(address.host(), port).ok(),
            other => other.map(|whole| whole.0),
        };
        (config, Some(listen))
    }
}

/// Named, or clap would take the inner list for the values of one occurrence.
type Addresses = Vec<Address>;

fn addresses(text: &str) -> Result<Addresses, AddressError> {
    let text = text.replace(',', " ");
    text.split_whitespace().map(str::parse).collect()
}

/// An address, and whether its port was given.
#[derive(Clone)]
struct Advertised(Address, bool);

fn advertised(text: &str) -> Result<Advertised, String> {
    let advertised = match text.parse() {
        Err(AddressError::NoPort(host)) => {
            Address::new(&host, 1).map(|address| Advertised(address, false))
        }
        parsed => parsed.map(|address| Advertised(address, true)),
    };
    match advertised.map_err(|error| error.to_string())? {
        Advertised(address, _) if address.is_wildcard() => {
            Err("nobody can dial a wildcard; give an address that others can reach".to_owned())
        }
        usable => Ok(usable),
    }
}

fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_end_matches('/');
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    let is_part = |part: &str| !part.is_empty() && part.chars().all(is_plain);
    match text.split_once("://") {
        Some((scheme, host)) if is_part(scheme) && is_part(host) => Ok(text.to_owned()),
        None if text == "*" => Ok(text.to_owned()),
        _ => Err("an origin is SCHEME://HOST[:PORT] with no path, or * for any"),
    }
}

fn message_size(text: &str) -> Result<Size, String> {
    match text.parse()? {
        Size(bytes) if bytes > LARGEST_MESSAGE_BYTES => {
            Err(format!("the most is {}", Size(LARGEST_MESSAGE_BYTES)))
        }
        size => Ok(size),
    }
}
