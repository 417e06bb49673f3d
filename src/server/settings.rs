//! Takes each of a server's flags from the command line, or else the environment, or else a file.
//!
//! All three are derived from the clap definition, so a new flag needs nothing here.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, Resettable};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, value_parser};

use super::file::{self, Setting, SettingValue};

const CONFIG: &str = "config";
const CONFIG_HELP: &str = "A TOML file with these options as keys, such as port = 7000. \
The environment overrides it, and the command line overrides both";
const BAD_USAGE: i32 = 2;
/// How many edits away a variable's name still looks like a slip of the finger.
const SLIP: usize = 2;

/// The server's arguments. After `--help` or a mistake it exits, as [`Parser::parse`] does.
pub fn settings<T: Parser>() -> T {
    let flags = Flags::of(T::command());
    let given = super::completions::matches(flags.command.clone());
    flags.warn_of_misspelt_variables();
    match flags.merge(&given) {
        Ok(words) => T::parse_from(words),
        Err(mistake) => {
            tell("error", &mistake);
            std::process::exit(BAD_USAGE)
        }
    }
}

/// A server's flags, each optional and checked on its own, since any source may give only some.
struct Flags {
    command: Command,
}

impl Flags {
    fn of(command: Command) -> Self {
        let server = command.get_name().to_owned();
        let config = Arg::new(CONFIG)
            .short('c')
            .long(CONFIG)
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help_heading(None)
            .help(CONFIG_HELP);
        let command = command.arg(config).mut_args(|flag| {
            let note = format!("[env: {}]", variable(&server, &flag));
            with_note(standalone(flag), &note)
        });
        Self { command }
    }

    /// One command line that says what the three sources say together.
    fn merge(&self, given: &ArgMatches) -> Result<Vec<OsString>, String> {
        let path = match self.all().find(|flag| flag.get_id() == CONFIG) {
            Some(config) => self.overriding(config, given)?.unwrap_or_default().pop(),
            None => None,
        };
        let filed = path.map_or(Ok(Vec::new()), |path| self.read(path.into()))?;

        let mut options = vec![self.command.get_name().into()];
        let mut positionals = vec!["--".into()];
        for flag in self.keyed() {
            let in_file = filed.iter().find(|(filed, _)| filed == &flag);
            let values = self.overriding(flag, given)?;
            let values = values.or_else(|| in_file.map(|(_, values)| values.clone()));
            for value in values.unwrap_or_default() {
                match flag.get_long() {
                    None => positionals.push(value),
                    Some(long) if !is_switch(flag) => options.push(option(long, &value)),
                    Some(long) if self.is_on(flag, &value) => {
                        options.push(format!("--{long}").into());
                    }
                    Some(_) => {}
                }
            }
        }
        Ok([options, positionals].concat())
    }

    /// The values from the command line, or else from the environment.
    fn overriding(&self, flag: &Arg, given: &ArgMatches) -> Result<Option<Vec<OsString>>, String> {
        let id = flag.get_id().as_str();
        if given.value_source(id) == Some(ValueSource::CommandLine) {
            let values = given.get_raw(id).into_iter().flatten();
            return Ok(Some(values.map(OsStr::to_owned).collect()));
        }
        let name = variable(self.command.get_name(), flag);
        // Templates often leave a variable empty to mean that it is unset.
        let Some(value) = env::var_os(&name).filter(|value| !value.is_empty()) else {
            return Ok(None);
        };
        // Kubernetes sets NAME_PORT to the URL of each Service, and one may be named as we are.
        if name.ends_with("_PORT") && value.to_string_lossy().contains("://") {
            tell(
                "warning",
                &format!("{name} is ignored, since it is a Service's URL"),
            );
            return Ok(None);
        }
        self.parse(flag, &value)
            .map_err(|cause| format!("invalid value {value:?} for {name}: {cause}"))?;
        Ok(Some(vec![value]))
    }

    /// Checks the whole file, so that a mistake does not hide behind an override.
    fn read(&self, path: PathBuf) -> Result<Vec<(&Arg, Vec<OsString>)>, String> {
        let mut filed: Vec<(&Arg, Vec<OsString>)> = Vec::new();
        for entry in file::read(&path).map_err(|error| error.to_string())? {
            let located = |cause| format!("{}:{}: {cause}", path.display(), entry.line);
            let flag = self.find(&entry).map_err(located)?;
            if filed.iter().any(|(earlier, _)| earlier == &flag) {
                return Err(located(format!("{} is set twice", key(flag))));
            }
            filed.push((flag, self.values(flag, &entry.value).map_err(located)?));
        }
        Ok(filed)
    }

    fn find(&self, entry: &Setting) -> Result<&Arg, String> {
        let written = &entry.key;
        if matches!(entry.value, SettingValue::Table) {
            return Err(format!(
                "{written:?} is a table; write each option at the top level, as key = value"
            ));
        }
        let wanted = written.to_lowercase().replace('_', "-");
        let found = self.keyed().find(|flag| key(flag) == wanted);
        found.ok_or_else(|| {
            let likeness = |key: &String| strsim::jaro_winkler(key, &wanted);
            let keys = self.keyed().map(key);
            let nearest = keys.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            format!(
                "unknown key {written:?}; the nearest is {:?}, and `{} --help` lists them all",
                nearest.unwrap_or_default(),
                self.command.get_name()
            )
        })
    }

    fn values(&self, flag: &Arg, value: &SettingValue) -> Result<Vec<OsString>, String> {
        let key = key(flag);
        let texts = match value {
            SettingValue::Text(text) => vec![text.clone()],
            SettingValue::Boolean(on) if is_switch(flag) => vec![on.to_string()],
            SettingValue::List(texts) if matches!(flag.get_action(), ArgAction::Append) => {
                texts.clone()
            }
            SettingValue::Boolean(on) => return Err(format!("{key} takes a value, not {on}")),
            SettingValue::List(_) => return Err(format!("{key} takes one value, not a list")),
            SettingValue::Table | SettingValue::Nested => {
                return Err(format!("a list for {key} may hold only plain values"));
            }
        };
        let checked = texts
            .into_iter()
            .map(|text| match self.parse(flag, text.as_ref()) {
                Ok(_) => Ok(text.into()),
                Err(cause) => Err(format!("invalid value {text:?} for {key}: {cause}")),
            });
        checked.collect()
    }

    /// Runs one value through its flag's own parser.
    fn parse(&self, flag: &Arg, value: &OsStr) -> Result<ArgMatches, String> {
        let words = match flag.get_long() {
            Some(long) => vec![option(long, value)],
            None => vec!["--".into(), value.to_owned()],
        };
        let command = self.command.clone().no_binary_name(true);
        command.try_get_matches_from(words).map_err(|error| {
            match std::error::Error::source(&error) {
                _ if is_switch(flag) => "it is true or false".to_owned(),
                Some(cause) => cause.to_string(),
                None if value.is_empty() => "it is empty".to_owned(),
                None => error.kind().to_string(),
            }
        })
    }

    fn is_on(&self, switch: &Arg, value: &OsStr) -> bool {
        self.parse(switch, value)
            .is_ok_and(|parsed| parsed.get_flag(switch.get_id().as_str()))
    }

    /// Only a warning, because the environment is shared with other programs.
    fn warn_of_misspelt_variables(&self) {
        let server = self.command.get_name();
        let known: Vec<_> = self.all().map(|flag| variable(server, flag)).collect();
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names.filter(|name| name.starts_with(&prefix(server))) {
            let distances = known
                .iter()
                .map(|known| (strsim::damerau_levenshtein(known, &name), known));
            if let Some((1..=SLIP, nearest)) = distances.min() {
                let slip = format!("{name} is ignored; did you mean {nearest}?");
                tell("warning", &slip);
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arg> {
        self.command.get_arguments()
    }

    /// The flags that a file may set.
    fn keyed(&self) -> impl Iterator<Item = &Arg> {
        self.all().filter(|flag| flag.get_id() != CONFIG)
    }
}

/// Drops what a flag demands of the others. A switch also takes `=false`, to override a file.
fn standalone(flag: Arg) -> Arg {
    let flag = flag
        .required(false)
        .required_unless_present(Resettable::Reset)
        .requires(Resettable::Reset);
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    flag.action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .hide_possible_values(true)
}

fn is_switch(flag: &Arg) -> bool {
    flag.get_value_parser().type_id() == value_parser!(bool).type_id()
}

fn with_note(flag: Arg, note: &str) -> Arg {
    let help = flag.get_help().map(|help| format!("{help} {note}"));
    let long_help = flag.get_long_help().map(|help| format!("{help} {note}"));
    let flag = flag.help(help.unwrap_or_else(|| note.to_owned()));
    long_help.into_iter().fold(flag, Arg::long_help)
}

fn key(flag: &Arg) -> String {
    let name = flag.get_long().unwrap_or(flag.get_id().as_str());
    name.replace('_', "-")
}

/// The server's name keeps its variables apart from the other server's and the consoles'.
fn prefix(server: &str) -> String {
    format!("TREFOIL_{}_", server.to_uppercase())
}

fn variable(server: &str, flag: &Arg) -> String {
    prefix(server) + &key(flag).to_uppercase().replace('-', "_")
}

/// As one word, so that a value is never taken for a flag.
fn option(long: &str, value: &OsStr) -> OsString {
    let mut word = OsString::from(format!("--{long}="));
    word.push(value);
    word
}

/// One line on standard error, in which nothing from a file can steer the terminal.
fn tell(level: &str, text: &str) {
    let mut line = String::new();
    for letter in text.chars() {
        match letter {
            '"' | '\'' | '\\' => line.push(letter),
            _ => line.extend(letter.escape_debug()),
        }
    }
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{level}: {line}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Parser)]
    #[command(name = "sample")]
    struct Sample {
        #[arg(long)]
        quick: bool,
        #[arg(long, num_args = 0..)]
        peers: Vec<String>,
    }

    fn settled(written: &str, typed: &[&str]) -> Sample {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, written).unwrap();
        let flags = Flags::of(<Sample as clap::CommandFactory>::command());
        let words = [&["sample", "-c", file.path().to_str().unwrap()], typed].concat();
        let given = flags.command.clone().try_get_matches_from(words).unwrap();
        Sample::try_parse_from(flags.merge(&given).unwrap()).unwrap()
    }

    #[test]
    fn a_switch_is_turned_on_and_off_by_the_file_and_the_command_line() {
        for (written, typed, quick) in [
            ("", &[][..], false),
            ("quick = true", &[], true),
            ("quick = false", &[], false),
            ("quick = 'yes'", &[], true),
            ("quick = 0", &[], false),
            ("quick = false", &["--quick"], true),
            ("quick = true", &["--quick=false"], false),
        ] {
            assert_eq!(settled(written, typed).quick, quick, "{written} {typed:?}");
        }
    }

    #[test]
    fn a_list_is_replaced_whole_and_its_values_are_never_flags() {
        let written = "peers = ['--quick', 1.10]";
        assert_eq!(settled(written, &[]).peers, ["--quick", "1.10"]);
        assert_eq!(settled(written, &["--peers", "a", "b"]).peers, ["a", "b"]);
        assert!(settled(written, &["--peers"]).peers.is_empty());
    }
}
