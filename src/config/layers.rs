//! Merges the configuration sources and tracks the origin of each value.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use config::{FileFormat, Format};

use super::{DEFAULTS_TOML, Error};

const ENVIRONMENT_PREFIX: &str = "NIRMATCH_";

/// `NIRMATCH_*` variables that the CLI reads directly.
const NON_SETTING_VARIABLES: &[&str] =
    &["config", "key", "server", "server_ca", "client_cert", "client_key", "source", "webhook"];

/// The sources that override the defaults, in order of increasing precedence.
#[derive(Clone, Default)]
pub struct ConfigSources {
    /// A TOML file, which must exist.
    pub file: Option<PathBuf>,
    /// The environment. Only `NIRMATCH_*` is read, and an empty variable counts as unset.
    pub environment: Vec<(OsString, OsString)>,
    /// Command-line overrides, as setting name and value.
    pub flags: Vec<(&'static str, String)>,
}

/// One source's value for one setting.
struct SettingEntry {
    key: String,
    text: String,
    /// The name as written by the user, with its file if any, for error messages.
    origin: String,
    /// The base of a relative path.
    base_directory: PathBuf,
}

impl SettingEntry {
    fn format_error(&self, message: impl Display) -> String {
        match &*self.key {
            // The value may contain a password.
            "database_url" => format!("{} is not valid: {message}", self.origin),
            _ => format!("{} is {:?}: {message}", self.origin, self.text),
        }
    }
}

/// The entries of all sources in order of increasing precedence, and the errors found so far.
#[derive(Default)]
pub struct ConfigLayers {
    entries: Vec<SettingEntry>,
    known_keys: Vec<&'static str>,
    errors: Vec<String>,
}

impl ConfigLayers {
    pub fn read(sources: &ConfigSources) -> Self {
        let mut layers = Self::default();
        layers.add_toml(DEFAULTS_TOML, Path::new("defaults.toml"));
        if let Some(file) = &sources.file {
            match fs::read_to_string(file) {
                Ok(text) => layers.add_toml(&text, file),
                Err(error) => layers.record_read_error(file.display(), error),
            }
        }
        for (name, value) in &sources.environment {
            layers.add_variable(&name.to_string_lossy(), value);
        }
        for (key, text) in &sources.flags {
            layers.add_entry(key, text, format!("--{}", key.replace('_', "-")), None);
        }
        layers
    }

    /// Returns the valid value of `key` with the highest precedence. Overridden values are
    /// validated too, so that an error does not stay hidden until its override is removed.
    pub fn parse_value<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> T {
        self.known_keys.push(key);
        let mut effective_value = None;
        for entry in self.entries.iter().filter(|entry| entry.key == key) {
            match parse(entry.text.trim()) {
                Ok(value) => effective_value = Some(value),
                Err(expected) => self.errors.push(entry.format_error(expected)),
            }
        }
        effective_value.expect("defaults.toml has a valid value for every setting")
    }

    /// Returns the path in `key` with `~` expanded, or `None` if it is empty.
    pub fn resolve_path(&mut self, key: &'static str) -> Option<PathBuf> {
        self.known_keys.push(key);
        let entry = self.get_effective_entry(key);
        let path = Path::new(entry.text.trim());
        match (path.strip_prefix("~"), dirs::home_dir()) {
            (Ok(rest), Some(home)) => Some(home.join(rest)),
            _ => (path != Path::new("")).then(|| entry.base_directory.join(path)),
        }
    }

    /// Returns the path in `key`, or `parent/nirmatch` if it is empty.
    pub fn resolve_directory(&mut self, key: &'static str, parent: Option<PathBuf>) -> PathBuf {
        let directory = self.resolve_path(key).or_else(|| Some(parent?.join("nirmatch")));
        directory.unwrap_or_else(|| {
            self.reject_value(key, "the user has no home directory, so this setting is required");
            PathBuf::new()
        })
    }

    /// Records an error for the effective value of `key`.
    pub fn reject_value(&mut self, key: &str, message: &str) {
        self.errors.push(self.get_effective_entry(key).format_error(message));
    }

    /// Returns all recorded errors, plus one for each unknown key.
    pub fn finish(mut self) -> Result<(), Error> {
        for SettingEntry { key, origin, .. } in &self.entries {
            if self.known_keys.contains(&key.as_str()) {
                continue;
            }
            // The value is omitted, because a misspelled NIRMATCH_KEY contains a secret.
            let hint = match self.suggest_key(key) {
                Some(known_key) => format!("did you mean {known_key}?"),
                None => "`nirmatch defaults` lists them".to_owned(),
            };
            self.errors.push(format!("{origin} is not a setting; {hint}"));
        }
        if self.errors.is_empty() { Ok(()) } else { Err(Error { messages: self.errors }) }
    }

    fn suggest_key(&self, key: &str) -> Option<&'static str> {
        let key = key.to_lowercase();
        let compute_distance = |known_key: &&str| strsim::damerau_levenshtein(known_key, &key);
        let nearest = self.known_keys.iter().copied().min_by_key(compute_distance);
        nearest.filter(|known_key| compute_distance(known_key) <= 2)
    }

    fn get_effective_entry(&self, key: &str) -> &SettingEntry {
        let entry = self.entries.iter().rfind(|entry| entry.key == key);
        entry.expect("defaults.toml has every setting")
    }

    fn add_toml(&mut self, text: &str, file: &Path) {
        let mut table: Vec<_> = match FileFormat::Toml.parse(None, text) {
            Ok(table) => table.into_iter().collect(),
            Err(error) => {
                return self.record_read_error(file.display(), strip_source_excerpt(error));
            }
        };
        table.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (key, value) in table {
            let origin = format!("{key} in {}", file.display());
            match value.into_string() {
                Ok(text) => self.add_entry(&key, &text, origin, file.parent()),
                Err(_) => self.errors.push(format!(
                    "{origin} is a section or a list; every setting is one value at the top level"
                )),
            }
        }
    }

    fn add_variable(&mut self, name: &str, value: &OsString) {
        let Some(key) = name.strip_prefix(ENVIRONMENT_PREFIX).map(str::to_lowercase) else {
            return;
        };
        if value.is_empty() || NON_SETTING_VARIABLES.contains(&key.as_str()) {
            return;
        }
        match value.to_str() {
            Some(text) => self.add_entry(&key, text, name.to_owned(), None),
            None => self.record_read_error(name, "the value is not UTF-8"),
        }
    }

    fn add_entry(&mut self, key: &str, text: &str, origin: String, base: Option<&Path>) {
        self.entries.push(SettingEntry {
            key: key.to_owned(),
            text: text.to_owned(),
            origin,
            base_directory: base.map(Path::to_owned).unwrap_or_default(),
        });
    }

    fn record_read_error(&mut self, source: impl Display, cause: impl Display) {
        self.errors.push(format!("cannot read {source}: {cause}"));
    }
}

/// Formats a TOML error without the quoted source line, which may contain a password.
fn strip_source_excerpt(error: impl Display) -> String {
    let text = error.to_string();
    let lines = text.lines().filter(|line| {
        let content = line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit());
        !content.starts_with('|')
    });
    lines.collect::<Vec<_>>().join(": ")
}
