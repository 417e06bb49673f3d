//! Spells the shell command that starts a console, however Trefoil was built or installed.

use std::env::{self, consts::EXE_SUFFIX};
use std::io;
use std::path::Path;

/// The console's own binary if it lies beside this one, or else this one's subcommand.
pub fn console(name: &str) -> io::Result<String> {
    let this = env::current_exe()?;
    let sibling = this.with_file_name(format!("{name}{EXE_SUFFIX}"));
    Ok(if sibling.is_file() {
        spell(&sibling)
    } else {
        format!("{} {name}", spell(&this))
    })
}

/// The bare name if `PATH` leads to this very file, or else a path that works from any folder.
fn spell(program: &Path) -> String {
    let bare = program.file_name().map(Path::new).filter(|name| {
        let folders = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&folders)
            .map(|folder| folder.join(name))
            .find(|candidate| candidate.is_file())
            .filter(|found| found.is_absolute())
            .is_some_and(|found| found.canonicalize().is_ok_and(|found| found == program))
    });
    quote(&bare.unwrap_or(program).to_string_lossy())
}

fn quote(word: &str) -> String {
    let plain = |letter: char| {
        letter.is_alphanumeric() || "-_.:/".contains(letter) || std::path::is_separator(letter)
    };
    if word.chars().all(plain) {
        word.to_owned()
    } else if cfg!(windows) {
        format!("\"{word}\"")
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
