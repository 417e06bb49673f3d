//! Whether a file of keys, secrets or users is private.

use std::path::Path;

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
