//! Merges an input file with the command line and checks the result, naming where a fault came from.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, FromArgMatches};

use super::foreign::{HYDRO, IGNORED, LISTS, MISSING_PROBLEMS, REFUSED};
use super::{RunOptions, ini, run_keys};
use crate::console;
use crate::problems::{PROBLEMS, Problem, ProblemKind};

/// The keys that the user set, with their values still as text.
pub struct Input {
    entries: BTreeMap<String, Entry>,
}

struct Entry {
    value: OsString,
    origin: String,
}

impl Input {
    /// Reads `file`, and overrides it with what `command_line` gives.
    pub fn gather(file: Option<&Path>, command_line: &ArgMatches) -> Result<Self> {
        let definitions = run_keys();
        let keys: Vec<_> = definitions.get_arguments().filter_map(Arg::get_long).collect();
        let mut entries = match file {
            Some(file) => read_entries(file, &keys)?,
            None => BTreeMap::new(),
        };
        for key in keys {
            if command_line.value_source(key) == Some(ValueSource::CommandLine)
                && let Some(value) = command_line.get_raw(key).and_then(Iterator::last)
            {
                let (value, origin) = (value.into(), "command line".into());
                entries.insert(key.into(), Entry { value, origin });
            }
        }
        Ok(Self { entries })
    }

    /// Checks every value, sets up the problem, and gives notice of the keys that have no effect.
    pub fn resolve(&self) -> Result<(RunOptions, Box<dyn Problem>)> {
        let kind = self.problem_kind()?;
        self.refuse_what_we_lack()?;
        let matches = self.parse_values()?;
        let options = RunOptions::from_arg_matches(&matches)?;
        self.check_combination(&options)?;
        let problem = (kind.set_up)(&matches, &options.grid.domain()?)?;
        self.note_ignored_keys();
        Ok((options, problem))
    }

    fn problem_kind(&self) -> Result<&'static ProblemKind> {
        let names: Vec<_> = PROBLEMS.iter().map(|kind| kind.name).collect();
        let choices = format!("the problems are: {}", names.join(", "));
        let Some(name) = self.text("problem") else {
            // The user may have expected it from a `config_file` or a restart.
            self.refuse_what_we_lack()?;
            bail!("no problem is set: give an input file with a line problem=NAME; {choices}");
        };
        let name = name.to_ascii_lowercase();
        if let Some(kind) = PROBLEMS.iter().find(|kind| kind.name == name) {
            return Ok(kind);
        }
        match MISSING_PROBLEMS.iter().find(|(missing, _)| *missing == name) {
            Some((_, needs)) => bail!("{}; {choices}", self.lacking("problem", needs)),
            None => bail!("{} is unknown; {choices}", self.cite("problem")),
        }
    }

    fn refuse_what_we_lack(&self) -> Result<()> {
        for refused in REFUSED {
            if self.text(refused.key).is_some_and(|value| !refused.accepts(&value)) {
                bail!(self.lacking(refused.key, refused.needs));
            }
        }
        Ok(())
    }

    fn parse_values(&self) -> Result<ArgMatches> {
        let mut parser = run_keys().no_binary_name(true);
        let mut flags = Vec::new();
        for (key, entry) in &self.entries {
            let mut flag = OsString::from(format!("--{key}="));
            flag.push(&entry.value);
            // One at a time first, so that a fault can be traced to its line.
            parser
                .try_get_matches_from_mut([&flag])
                .map_err(|error| anyhow!("{}: {}", self.cite(key), expectation(&error)))?;
            flags.push(flag);
        }
        Ok(parser.try_get_matches_from(flags)?)
    }

    fn check_combination(&self, options: &RunOptions) -> Result<()> {
        ensure!(!options.hydro, "{}; set hydro=off", self.lacking("hydro", HYDRO));
        ensure!(
            options.gravity,
            "{} leaves nothing to compute, since hydro is off too",
            self.cite("gravity")
        );
        let max_level = options.grid.max_level;
        ensure!(
            options.grid.min_level <= Some(max_level),
            "{} is above max_level={max_level}",
            self.cite("min_level")
        );
        Ok(())
    }

    fn note_ignored_keys(&self) {
        for group in IGNORED {
            let keys: Vec<_> = group.keys().filter(|&key| self.entries.contains_key(key)).collect();
            if !keys.is_empty() {
                console::note(format_args!("ignoring {} ({})", keys.join(", "), group.reason));
            }
        }
    }

    fn text(&self, key: &str) -> Option<String> {
        Some(self.entries.get(key)?.value.to_string_lossy().into_owned())
    }

    /// The setting of `key` and where it was made, as the subject of a sentence.
    fn cite(&self, key: &str) -> String {
        match self.entries.get(key) {
            Some(Entry { value, origin }) => format!("{origin}: {key}={}", value.display()),
            None => format!("the default value of {key}"),
        }
    }

    fn lacking(&self, key: &str, needs: &str) -> String {
        format!("{} needs {needs}, which Tigerlily does not have", self.cite(key))
    }
}

fn read_entries(file: &Path, known: &[&str]) -> Result<BTreeMap<String, Entry>> {
    let mut entries = BTreeMap::<String, Entry>::new();
    for ini::Assignment { key, value, line } in ini::read(file)? {
        let origin = format!("{}, line {line}", file.display());
        if !known.contains(&key.as_str()) {
            bail!("{origin}: unknown key `{key:.60}`; {}", suggestion(&key, known));
        }
        if let Some(first) = entries.get(&key).filter(|_| !LISTS.contains(&key.as_str())) {
            bail!("{origin}: {key} is already set ({})", first.origin);
        }
        let value = value.into();
        entries.insert(key, Entry { value, origin });
    }
    Ok(entries)
}

fn suggestion(unknown: &str, known: &[&str]) -> String {
    const LEAST_SIMILARITY: f64 = 0.8;
    let unknown = unknown.to_lowercase();
    known
        .iter()
        .map(|key| (strsim::jaro_winkler(&unknown, &key.to_lowercase()), key))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or("`tigerlily run --help` lists the keys".into(), |(_, key)| {
            format!("did you mean `{key}`?")
        })
}

/// What clap wanted instead, without its talk of flags, which would be wrong for a line of a file.
fn expectation(error: &clap::Error) -> String {
    let choices = error.get(ContextKind::ValidValue).map(ToString::to_string);
    match (error.source(), choices) {
        (Some(cause), _) => cause.to_string(),
        (None, Some(choices)) if !choices.is_empty() => format!("expected one of {choices}"),
        _ => "expected a value".into(),
    }
}
