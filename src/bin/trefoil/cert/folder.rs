//! The folder of `trefoil cert`. A file there is whole or absent, and a key is never open to others.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use trefoil_console::escaped;

#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    Owner,
    All,
}

pub struct CertFolder<'a>(&'a Path);

impl<'a> CertFolder<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot make the folder {path:?}"))?;
        Ok(Self(path))
    }

    /// A link that leads nowhere counts too.
    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).symlink_metadata().is_ok()
    }

    pub fn show(&self, name: &str) -> String {
        escaped(&self.0.join(name).to_string_lossy())
    }

    pub fn read(&self, name: &str) -> Result<String> {
        let text = fs::read_to_string(self.0.join(name));
        text.with_context(|| format!("cannot read {}", self.show(name)))
    }

    /// Fails if the file exists.
    pub fn create(&self, name: &str, text: &str, readers: Readers) -> Result<()> {
        let keep = |draft: NamedTempFile| Ok(draft.persist_noclobber(self.0.join(name))?);
        self.written(name, self.draft(text, readers).and_then(keep))
    }

    pub fn replace(&self, name: &str, text: &str, readers: Readers) -> Result<()> {
        let keep = |draft: NamedTempFile| Ok(draft.persist(self.0.join(name))?);
        self.written(name, self.draft(text, readers).and_then(keep))
    }

    fn written(&self, name: &str, file: io::Result<fs::File>) -> Result<()> {
        (file.map(drop)).with_context(|| format!("cannot write {}", self.show(name)))
    }

    fn draft(&self, text: &str, readers: Readers) -> io::Result<NamedTempFile> {
        // It starts out as its owner's alone.
        let mut draft = NamedTempFile::new_in(self.0)?;
        draft.write_all(text.as_bytes())?;
        if readers == Readers::All {
            #[cfg(unix)]
            (draft.as_file())
                .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        }
        draft.as_file().sync_all()?;
        Ok(draft)
    }
}
