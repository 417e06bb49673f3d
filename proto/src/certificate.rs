//! What a broker reads in an X.509 certificate.

/// The facts by which a certificate logs a client in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// Its subject's common name.
    pub name: Option<String>,
    /// Its subject's organization.
    pub organization: Option<String>,
    /// As [`serial_number`] gives it.
    pub serial: String,
    /// In Unix seconds.
    pub expires: u64,
}

/// A serial number as tools print it, in one spelling: lower case, with no colons or leading zeros.
pub fn serial_number(text: &str) -> Option<String> {
    let digits = text
        .trim()
        .trim_start_matches("serial=")
        .trim_start_matches("0x")
        .replace(':', "");
    let is_valid =
        (1..=64).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_hexdigit());
    is_valid.then(|| format!("{:0>1}", digits.trim_start_matches('0').to_lowercase()))
}

#[cfg(feature = "grpc")]
impl Certificate {
    /// From DER. Nothing is verified.
    pub fn parse(der: &[u8]) -> Option<Self> {
        use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};
        let body = <x509_cert::Certificate as x509_cert::der::Decode>::from_der(der)
            .ok()?
            .tbs_certificate;
        let attribute = |oid| {
            let mut all = body.subject.0.iter().flat_map(|it| it.0.iter());
            String::from_utf8(all.find(|it| it.oid == oid)?.value.value().into()).ok()
        };
        Some(Self {
            name: attribute(COMMON_NAME),
            organization: attribute(ORGANIZATION_NAME),
            serial: serial_number(&body.serial_number.to_string())?,
            expires: body.validity.not_after.to_unix_duration().as_secs(),
        })
    }

    /// The first one in a PEM file.
    pub fn read(path: &std::path::Path) -> std::io::Result<Self> {
        use crate::tls::files::{certificates, unusable};
        Self::parse(&certificates(path)?[0])
            .ok_or_else(|| unusable(path, "its certificate cannot be read"))
    }
}

#[cfg(test)]
mod tests {
    use super::serial_number;

    #[test]
    fn every_spelling_of_a_serial_number_gives_the_same() {
        for text in ["0A:1B", "serial=0A1B\n", "0xa1b", "a1b"] {
            assert_eq!(serial_number(text).as_deref(), Some("a1b"), "{text}");
        }
        assert_eq!(serial_number("00").as_deref(), Some("0"));
        assert_eq!([serial_number(""), serial_number("oven.pem")], [None, None]);
    }
}
