//! The certificate authority, and what it puts into certificates.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::{Span, Timestamp, ToSpan, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::hex;
use super::host::CertHost;

const AUTHORITY_YEARS: i32 = 20;
/// Apple's systems refuse a certificate that lasts over 825 days.
const HOST_DAYS: i32 = 820;
const MAX_COMMON_NAME: usize = 64;

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    verifier: Arc<WebPkiServerVerifier>,
    client_verifier: Arc<dyn ClientCertVerifier>,
}

/// A host's or a client's files, as PEM.
pub struct Issued {
    pub chain: String,
    pub key: String,
    pub until: Date,
}

impl Authority {
    /// A new one's certificate and key, as PEM.
    pub fn generate() -> Result<(String, String)> {
        let key = new_key()?;
        let certificate = describe(&key)?.self_signed(&key)?;
        Ok((certificate.pem(), key.serialize_pem()))
    }

    pub fn load(certificate: String, key: &str) -> Result<Self> {
        let key = KeyPair::from_pem(key)
            .ok()
            .context("its key is not a PKCS #8 key in PEM form")?;
        let root = CertificateDer::from_pem_slice(certificate.as_bytes());
        let mut roots = RootCertStore::empty();
        roots.add(root.ok().context("it has no certificate in PEM form")?)?;
        let roots = Arc::new(roots);
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        Ok(Self {
            certificate,
            issuer: Issuer::new(describe(&key)?, key),
            verifier: verifier.build()?,
            client_verifier: WebPkiClientVerifier::builder_with_provider(roots, provider())
                .build()?,
        })
    }

    /// What it gives has passed a client's check against the authority's certificate.
    pub fn issue(&self, host: &CertHost) -> Result<Issued> {
        let mut params = CertificateParams::new(host.names())?;
        let name: String = host.name().chars().take(MAX_COMMON_NAME).collect();
        params.distinguished_name = common_name(name);
        let (issued, certificate) = self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)?;
        let (name, now) = (ServerName::try_from(host.name())?, UnixTime::now());
        self.verifier
            .verify_server_cert(&certificate, &[], &name, &[], now)?;
        Ok(issued)
    }

    /// Likewise for a client, which logs in as `user` if that is given, and else as the user `name`.
    pub fn issue_to_client(&self, name: &str, user: Option<&str>) -> Result<Issued> {
        let mut params = CertificateParams::default();
        params.distinguished_name = common_name(name.into());
        user.iter().for_each(|it| {
            params
                .distinguished_name
                .push(DnType::OrganizationName, *it)
        });
        let (issued, certificate) = self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        self.client_verifier
            .verify_client_cert(&certificate, &[], UnixTime::now())?;
        Ok(issued)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<(Issued, CertificateDer<'static>)> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let until = let_last(&mut params, HOST_DAYS.days())?;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let issued = Issued {
            chain: certificate.pem() + &self.certificate,
            key: key.serialize_pem(),
            until,
        };
        Ok((issued, certificate.into()))
    }
}

#[allow(deprecated, reason = "only its signatures and random numbers are used")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The name follows from the key, so two authorities differ, and a later run finds it again.
/// Folders that exist depend on that rule.
fn describe(key: &KeyPair) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    let tag = key.public_key_raw().last_chunk::<8>();
    let tag = hex(tag.context("its key is too short")?);
    params.distinguished_name = common_name(format!("Trefoil CA {tag}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let_last(&mut params, AUTHORITY_YEARS.years())?;
    Ok(params)
}

/// P-256, which even the TLS of small devices has.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn common_name(text: String) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, text);
    name
}

/// From yesterday, for machines whose clocks are behind. Gives the end.
fn let_last(params: &mut CertificateParams, time: Span) -> Result<Date> {
    let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
    let until = today.checked_add(time)?;
    let midnight =
        |day: Date| rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8);
    (params.not_before, params.not_after) = (midnight(today.yesterday()?), midnight(until));
    Ok(until)
}
