//! Reading keys, certificates and secrets as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

/// Room for a bundle of every public authority. Anything larger is the wrong file.
const MAX_BYTES: usize = 4 << 20;

/// The content without a byte order mark, and as UTF-8 if the mark says UTF-16.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| unusable(path, cause))?;
    if bytes.len() > MAX_BYTES {
        return Err(unusable(path, format!("it is over {MAX_BYTES} bytes")));
    }
    Ok(match bytes.as_slice() {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        // Windows PowerShell redirects output in this form.
        [0xff, 0xfe, rest @ ..] => from_utf16(rest).unwrap_or(bytes),
        _ => bytes,
    })
}

fn from_utf16(bytes: &[u8]) -> Option<Vec<u8>> {
    let (pairs, []) = bytes.as_chunks() else {
        return None;
    };
    let units = pairs.iter().map(|pair| u16::from_le_bytes(*pair));
    let text: Result<String, _> = char::decode_utf16(units).collect();
    text.ok().map(String::into_bytes)
}

pub fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    match found.map_err(|cause| unusable(path, cause))? {
        found if found.is_empty() => Err(unusable(path, "it has no certificate in PEM form")),
        found => Ok(found),
    }
}

pub fn key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let text = read(path)?;
    // The parser's own errors may quote a line of the key.
    PrivateKeyDer::from_pem_slice(&text).map_err(|_| {
        match String::from_utf8_lossy(&text).contains("ENCRYPTED") {
            true => unusable(path, "the key has a passphrase; `openssl pkey` removes it"),
            false => unusable(path, "it has no private key in PEM form"),
        }
    })
}

pub fn roots(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots
            .add(certificate)
            .map_err(|cause| unusable(path, cause))?;
    }
    Ok(roots)
}

pub fn unusable(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {path:?}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_found_behind_any_byte_order_mark() {
        let text = "\u{feff}-----BEGIN CERTIFICATE-----\r\nAQID\r\n-----END CERTIFICATE-----\r\n";
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ca.pem");
        for content in [text.as_bytes().to_vec(), utf16] {
            std::fs::write(&path, content).unwrap();
            assert_eq!(*certificates(&path).unwrap()[0], [1, 2, 3]);
        }
    }
}
