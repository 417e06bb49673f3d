//! How to connect.

use std::time::Duration;

use crate::Endpoint;

/// The longest time that the handshake can state; it also keeps deadlines from overflowing.
pub(crate) const LONGEST: Duration = Duration::from_millis(u32::MAX as u64);

/// Where and how to connect.
///
/// ```no_run
/// # use std::time::Duration;
/// # use trefoil_client::{Endpoint, Options};
/// # async fn run() -> trefoil_client::Result<()> {
/// let (client, events) = Options::new("press-4")
///     .endpoint("plant-a:7000".parse::<Endpoint>()?)
///     .endpoint("plant-b:7000".parse::<Endpoint>()?)
///     .give_up_after(Duration::MAX)
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) name: String,
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) timeout: Duration,
    pub(crate) reconnect: bool,
    pub(crate) give_up_after: Duration,
    pub(crate) event_buffer_bytes: usize,
    pub(crate) login: Login,
    pub(crate) allow_plaintext_password: bool,
    #[cfg(feature = "tls")]
    pub(crate) trust: Option<crate::Trust>,
}

/// Both are empty if there is none.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Login {{ user: {user:?}, .. }}")]
pub(crate) struct Login {
    pub user: String,
    pub password: String,
}

impl Options {
    /// The defaults, for a client that others see as `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            endpoints: Vec::new(),
            timeout: Duration::from_secs(6),
            reconnect: true,
            give_up_after: Duration::from_secs(30),
            event_buffer_bytes: 1 << 20,
            login: Login::default(),
            allow_plaintext_password: false,
            #[cfg(feature = "tls")]
            trust: None,
        }
    }

    /// Adds a broker or a directory. They are tried in the order given.
    pub fn endpoint(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.endpoints.push(endpoint.into());
        self
    }

    /// Logs in at a broker that has users. Others then see `user` in place of the client's name.
    ///
    /// A refusal has the code [`NotAllowed`](crate::ErrorCode::NotAllowed), and is not tried
    /// again. Without TLS only loopback is dialled; see [`Options::allow_plaintext_password`].
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        let (user, password) = (user.into(), password.into());
        self.login = Login { user, password };
        self
    }

    /// Whether the password may go to another machine without TLS. Off by default: a client with a
    /// login and no TLS then dials no host but loopback, be it given or named by the network.
    pub fn allow_plaintext_password(mut self, allow: bool) -> Self {
        self.allow_plaintext_password = allow;
        self
    }

    /// Speaks only TLS, and checks each certificate against the host that it dials. That includes
    /// the brokers which a directory or another broker names.
    ///
    /// An endpoint that cannot carry TLS, such as one over UDP or a unix socket, is not dialled.
    ///
    /// ```no_run
    /// # use trefoil_client::{Endpoint, Options, Trust};
    /// # async fn run(password: String) -> Result<(), Box<dyn std::error::Error>> {
    /// let (client, events) = Options::new("press-4")
    ///     .endpoint("plant-a:7000".parse::<Endpoint>()?)
    ///     .tls(Trust::file("certs/ca.pem")?)
    ///     .login("press", password)
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls(mut self, trust: crate::Trust) -> Self {
        self.trust = Some(trust);
        self
    }

    /// After how much silence each side takes the other for dead: 6 s by default, and never if zero.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST);
        self
    }

    /// Whether to find a broker again when the connection breaks. On by default.
    pub fn reconnect(mut self, reconnect: bool) -> Self {
        self.reconnect = reconnect;
        self
    }

    /// How long to look for a broker after the connection broke: 30 s by default.
    pub fn give_up_after(mut self, time: Duration) -> Self {
        self.give_up_after = time;
        self
    }

    /// How many bytes of events may wait before the client stops reading: 1 MiB by default.
    pub fn event_buffer_bytes(mut self, bytes: usize) -> Self {
        self.event_buffer_bytes = bytes.max(1);
        self
    }
}
