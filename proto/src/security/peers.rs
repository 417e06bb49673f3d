//! Which certificates a broker accepts from the brokers and the directory that it dials.
//!
//! Peers are dialled at IP addresses that others pass on, which their certificates rarely name.
//! So the name counts only where the signer is a public authority.

use std::io;
use std::sync::Arc;

use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::tls::{Trust, provider};

/// Certificates that are believed, as is all that they have signed.
#[derive(Debug)]
pub(super) struct Authorities {
    roots: RootCertStore,
    listed: Vec<CertificateDer<'static>>,
}

impl Authorities {
    pub fn new(listed: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        Self { roots, listed }
    }

    pub fn system() -> Self {
        let mut system = Self::new(rustls_native_certs::load_native_certs().certs);
        system.listed = Vec::new();
        system
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// Whether the first of `chain` is outside its time.
    pub fn find_outdated(&self, chain: &[CertificateDer]) -> bool {
        chain.split_first().is_some_and(|(first, rest)| {
            (self.check(first, rest, UnixTime::now())).is_err_and(|error| is_about_time(&error))
        })
    }

    fn check(
        &self,
        first: &CertificateDer,
        rest: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let (parsed, roots) = (ParsedCertificate::try_from(first)?, &self.roots);
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, rest, now, algorithms().all)
        {
            // One certificate for all brokers, often signed by itself, needs no chain.
            Err(error) if !is_about_time(&error) && self.listed.contains(first) => Ok(()),
            outcome => outcome,
        }
    }
}

#[derive(Debug)]
pub(super) enum PeerCheck {
    /// Signed by the authority that was named.
    Chain(Authorities),
    /// Signed by our own chain, or by a public authority for the name that was dialled.
    OwnOrPublic(Authorities, Authorities),
    /// Any, since the proof of the secret that follows is bound to this session.
    LeftToProof,
}

impl PeerCheck {
    pub fn into_trust(self) -> io::Result<Trust> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self))
            .with_no_client_auth();
        Ok(Trust(Arc::new(config)))
    }
}

impl ServerCertVerifier for PeerCheck {
    fn verify_server_cert(
        &self,
        first: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self {
            Self::Chain(named) => named.check(first, rest, now)?,
            Self::OwnOrPublic(own, public) => {
                if let Err(error) = own.check(first, rest, now) {
                    public.check(first, rest, now).map_err(|_| error)?;
                    verify_server_name(&ParsedCertificate::try_from(first)?, name)?;
                }
            }
            Self::LeftToProof => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

fn is_about_time(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        )
    )
}
