//! TLS and a login for each side, since two networks seldom share an authority or a user.

use std::io;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use trefoil_console::{AccessOptions, Login};

use super::side::{BrokerList, Side};

const ONE_SIDE: &str = "Security of one side, in place of the above";

// The environment describes one network, whose password must not go to the other unasked.
#[derive(clap::Args)]
#[command(mut_arg("user", |it| it.env(None)), mut_arg("tls_ca", |it| it.env(None)))]
pub struct SideOptions {
    #[command(flatten)]
    shared: AccessOptions,
    /// As --tls, for FROM
    #[arg(long, help_heading = ONE_SIDE)]
    from_tls: bool,
    /// As --tls-ca, for FROM
    #[arg(long, help_heading = ONE_SIDE, value_name = "FILE")]
    from_tls_ca: Option<PathBuf>,
    /// As --user, for FROM, with TREFOIL_FROM_PASSWORD
    #[arg(long, help_heading = ONE_SIDE, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    from_user: Option<String>,
    /// As --tls, for TO
    #[arg(long, help_heading = ONE_SIDE)]
    to_tls: bool,
    /// As --tls-ca, for TO
    #[arg(long, help_heading = ONE_SIDE, value_name = "FILE")]
    to_tls_ca: Option<PathBuf>,
    /// As --user, for TO, with TREFOIL_TO_PASSWORD
    #[arg(long, help_heading = ONE_SIDE, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    to_user: Option<String>,
}

impl SideOptions {
    /// Reads the authorities and the passwords. The shared one is asked for at most once.
    pub fn resolve(&self, from: &BrokerList, to: &BrokerList) -> io::Result<[Side; 2]> {
        let mut shared_login = None;
        let mut side = |brokers: &BrokerList, name, own: AccessOptions| {
            let trust = match own.tls || own.tls_ca.is_some() {
                true => own.trust()?,
                false => self.shared.trust()?,
            };
            if trust.is_none() && (own.user.is_some() || self.shared.user.is_some()) {
                self.shared.check_plaintext(&brokers.0)?;
            }
            if own.user.is_none() && shared_login.is_none() {
                shared_login = self.shared.login()?;
            }
            // A side's own user never gets the shared password, which is another network's.
            let login = match &own.user {
                Some(user) => Some(Login::ask(user, &format!("TREFOIL_{name}_PASSWORD"))?),
                None => shared_login.clone(),
            };
            io::Result::Ok(Side::new(brokers.clone(), self.shared.access(trust, login)))
        };
        let own = |tls, ca: &Option<PathBuf>, user: &Option<String>| AccessOptions {
            tls,
            tls_ca: ca.clone(),
            user: user.clone(),
            ..self.shared.clone()
        };
        let at_from = own(self.from_tls, &self.from_tls_ca, &self.from_user);
        let at_to = own(self.to_tls, &self.to_tls_ca, &self.to_user);
        Ok([side(from, "FROM", at_from)?, side(to, "TO", at_to)?])
    }
}
