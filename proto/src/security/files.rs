//! Reading keys, certificates and secrets as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::tls::unusable;

/// Room for a bundle of every public authority. Anything larger is the wrong file.
const MAX_BYTES: usize = 4 << 20;

/// The content without a byte order mark, and as UTF-8 if the mark says UTF-16.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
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

/// Warns if a file that should be private is open to other users.
pub fn warn_if_shared(path: &Path) {
    #[cfg(unix)]
    if let Ok(metadata) = path.metadata()
        && metadata.is_file()
        && std::os::unix::fs::MetadataExt::mode(&metadata) & 0o066 != 0
    {
        tracing::warn!("other users can read or change {path:?}; chmod 600 makes it private");
    }
    #[cfg(not(unix))]
    let _ = path;
}
