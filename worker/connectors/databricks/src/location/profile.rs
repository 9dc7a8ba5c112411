//! The `DATABRICKS_*` variables and `~/.databrickscfg`, as Databricks' own tools read them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use lakeferry_common::{Context, Error, Result};

/// Settings by their names in a profile.
pub type Values = BTreeMap<String, String>;

const VARIABLES: &[&str] =
    &["host", "token", "client_id", "client_secret", "password", "auth_type", "warehouse_id", "workspace_id"];

/// Where a location's gaps are filled from.
pub trait Surroundings {
    fn variable(&self, name: &str) -> Option<String>;
    fn file(&self, path: &Path) -> io::Result<String>;
}

pub struct Machine;

impl Surroundings for Machine {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn file(&self, path: &Path) -> io::Result<String> {
        std::fs::read_to_string(path)
    }
}

pub fn variables(surroundings: &dyn Surroundings) -> Values {
    let value = |name: &str| surroundings.variable(&format!("DATABRICKS_{}", name.to_ascii_uppercase()));
    VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), value(name)?))).collect()
}

/// A profile and its name: the one asked for, which must exist, or else the default one, if there is one.
pub fn find(named: Option<&str>, surroundings: &dyn Surroundings) -> Result<Option<(String, Values)>> {
    let path = path(surroundings);
    let text = match surroundings.file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => return Ok(None),
        text => text.or_usage(format_args!("reading Databricks profiles from {}", path.display()))?,
    };
    let mut profiles = parse(&text);
    let chosen = profiles.remove("__settings__").and_then(|mut settings| settings.remove("default_profile"));
    let name = named.or(chosen.as_deref()).unwrap_or("DEFAULT");
    match profiles.remove_entry(name) {
        None if named.is_some() => Err(Error::usage(format!(
            "{} has no profile '{name}': it has [{}]",
            path.display(),
            profiles.into_keys().collect::<Vec<_>>().join(", ")
        ))),
        found => Ok(found),
    }
}

fn path(surroundings: &dyn Surroundings) -> PathBuf {
    let path = surroundings.variable("DATABRICKS_CONFIG_FILE").unwrap_or_else(|| "~/.databrickscfg".to_owned());
    let home = surroundings.variable("HOME").or_else(|| surroundings.variable("USERPROFILE"));
    match (path.strip_prefix("~/"), home) {
        (Some(rest), Some(home)) => Path::new(&home).join(rest),
        _ => path.into(),
    }
}

/// A named profile inherits nothing from `[DEFAULT]`.
fn parse(text: &str) -> BTreeMap<String, Values> {
    let (mut profiles, mut current) = (BTreeMap::<String, Values>::new(), None);
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
    {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            current = Some(profiles.entry(name.trim().to_owned()).or_default());
        } else if let (Some(profile), Some((name, value))) = (&mut current, line.split_once(['=', ':']))
            && !value.trim().is_empty()
        {
            profile.insert(name.trim().to_ascii_lowercase(), value.trim().to_owned());
        }
    }
    profiles
}
