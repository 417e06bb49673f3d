//! The options for TLS and a login, which the consoles share with every command that connects.

use std::env::{self, VarError};
use std::io;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use trefoil_client::{Address, Error, ErrorCode, Options, Trust};

use crate::text::escaped;

const HEADING: &str = "Security";
const PASSWORD_VARIABLE: &str = "TREFOIL_PASSWORD";

/// The options for TLS, and for a login by a password or a certificate.
#[derive(Debug, Clone, clap::Args)]
pub struct AccessOptions {
    /// Connect by TLS only, and trust the system's certificate authorities
    #[arg(long, global = true, help_heading = HEADING)]
    pub tls: bool,

    /// Connect by TLS only, and trust just the authorities in this PEM file
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    #[arg(env = "TREFOIL_TLS_CA")]
    pub tls_ca: Option<PathBuf>,

    /// Log in by the certificate in this PEM file
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Log in as this user; the password comes from TREFOIL_PASSWORD, or else from a prompt
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[arg(env = "TREFOIL_USER")]
    pub user: Option<String>,

    /// Send the password to another machine even without TLS
    #[arg(long, global = true, help_heading = HEADING)]
    pub allow_plaintext_password: bool,
}

impl AccessOptions {
    /// Whether any option asks for TLS.
    pub fn wants_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()
    }

    /// The authorities to believe, if TLS is wanted.
    pub fn trust(&self) -> io::Result<Option<Trust>> {
        let trust = match &self.tls_ca {
            Some(path) => Some(Trust::file(path)?),
            None => self.wants_tls().then(Trust::system).transpose()?,
        };
        let present = |trust: Trust| match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificate, key)) => trust.with_certificate(certificate, key),
            None => Ok(trust),
        };
        trust.map(present).transpose()
    }

    /// The user, with the password from the environment or the terminal.
    pub fn login(&self) -> io::Result<Option<Login>> {
        let login = |user| Login::ask(user, PASSWORD_VARIABLE);
        self.user.as_deref().map(login).transpose()
    }

    /// Reads the authorities and the password, for connections to `places`.
    pub fn resolve<'a>(
        &self,
        places: impl IntoIterator<Item = &'a Address>,
    ) -> io::Result<ConsoleAccess> {
        let trust = self.trust()?;
        if trust.is_none() && self.user.is_some() {
            self.check_plaintext(places)?;
        }
        Ok(self.access(trust, self.login()?))
    }

    /// Refuses a login without TLS at `places`, before its password is asked for.
    pub fn check_plaintext<'a>(
        &self,
        places: impl IntoIterator<Item = &'a Address>,
    ) -> io::Result<()> {
        match places.into_iter().find(|place| !place.is_loopback()) {
            Some(far) if !self.allow_plaintext_password => Err(io::Error::other(format!(
                "the password would go to {far} unencrypted; add --tls or --tls-ca FILE, or else \
                 --allow-plaintext-password"
            ))),
            _ => Ok(()),
        }
    }

    /// The way in with these.
    pub fn access(&self, trust: Option<Trust>, login: Option<Login>) -> ConsoleAccess {
        ConsoleAccess {
            trust,
            login,
            allow_plaintext_password: self.allow_plaintext_password,
        }
    }
}

/// A user and a password. It has no `Debug`, so that it cannot be printed by mistake.
#[derive(Clone)]
pub struct Login {
    /// The name in the broker's users file.
    pub user: String,
    /// As it was typed.
    pub password: String,
}

impl Login {
    /// Takes the password from `variable`, or asks at the terminal. Standard input is left alone.
    pub fn ask(user: &str, variable: &str) -> io::Result<Self> {
        let name = escaped(user);
        let password = match env::var(variable) {
            Ok(password) if !password.is_empty() => password,
            Err(VarError::NotUnicode(_)) => {
                return Err(io::Error::other(format!("{variable} is not UTF-8")));
            }
            _ => rpassword::prompt_password(format!("Password for {name}: "))
                .ok()
                .filter(|password| !password.is_empty())
                .ok_or_else(|| {
                    let advice = format!("set {variable}, or type it at a terminal");
                    io::Error::other(format!("no password for the user {name}; {advice}"))
                })?,
        };
        let user = user.to_owned();
        Ok(Self { user, password })
    }
}

/// How a command gets in.
#[derive(Clone)]
pub struct ConsoleAccess {
    /// Set if it speaks TLS.
    pub trust: Option<Trust>,
    /// Set if it logs in.
    pub login: Option<Login>,
    allow_plaintext_password: bool,
}

impl ConsoleAccess {
    /// The options of a client with this name.
    pub fn client(&self, name: &str) -> Options {
        let mut options =
            Options::new(name).allow_plaintext_password(self.allow_plaintext_password);
        if let Some(trust) = &self.trust {
            options = options.tls(trust.clone());
        }
        if let Some(Login { user, password }) = &self.login {
            options = options.login(user, password);
        }
        options
    }

    /// Why connecting failed, and which option would help.
    pub fn explain(&self, error: &Error) -> String {
        match error.code() {
            Some(ErrorCode::NotAllowed) => self.advise(&error.to_string()),
            _ => error.to_string(),
        }
    }

    /// A broker's reason for not letting this in, and which option would help.
    pub fn advise(&self, cause: &str) -> String {
        match self.trust.is_none() && cause.contains("TLS") {
            true => format!("{cause}; add --tls, or --tls-ca FILE"),
            false => format!("{cause}; {}", self.login_advice()),
        }
    }

    /// What to do if it is the login that a broker refuses.
    pub fn login_advice(&self) -> String {
        match &self.login {
            None => "log in with --user NAME".into(),
            Some(login) => format!("check the password of the user {}", login.user),
        }
    }
}
