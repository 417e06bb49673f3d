//! Asks for a new password.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, ensure};

/// More than any password has.
const MAX_LINE_BYTES: u64 = 4096;

/// Twice at a terminal, or else the first line of standard input.
pub fn read(user: &str) -> Result<String> {
    const FAILED: &str = "cannot read the password";
    if io::stdin().is_terminal() {
        let first = rpassword::prompt_password(format!("Password for {user:?}: "));
        let first = first.context(FAILED)?;
        let second = rpassword::prompt_password("The same again: ").context(FAILED)?;
        ensure!(first == second, "the two passwords differ");
        return Ok(first);
    }
    let mut line = String::new();
    (io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)).context(FAILED)?;
    let password = line.trim_start_matches('\u{feff}');
    let password = password.trim_end_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "standard input has no password");
    Ok(password.to_owned())
}
