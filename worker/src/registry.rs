//! Which connector serves which location. No other part of the product names one.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use lakeferry_common::job::JobSpec;
use lakeferry_common::location::Location;
use lakeferry_common::source::{Filter, Source, SourceConfig};
use lakeferry_common::target::{Target, TargetConfig};
use lakeferry_common::{Context, Error, Result};

struct Connector<Open> {
    /// The empty scheme is a plain path.
    schemes: &'static [&'static str],
    /// The location without its user, password and options, in one spelling.
    identify: fn(&str) -> Result<String>,
    open: Open,
}

type OpenSource = fn(SourceConfig) -> Result<Arc<dyn Source>>;
type OpenTarget = fn(TargetConfig) -> Result<Arc<dyn Target>>;

const SOURCES: &[Connector<OpenSource>] = &[
    Connector {
        schemes: &["postgres", "postgresql"],
        identify: lakeferry_postgres::identify,
        open: lakeferry_postgres::open,
    },
    Connector { schemes: &["sqlite"], identify: |location| Ok(location.to_owned()), open: lakeferry_sqlite::open },
    Connector {
        schemes: &["databricks", "jdbc"],
        identify: lakeferry_databricks::identify,
        open: lakeferry_databricks::open_source,
    },
];

const TARGETS: &[Connector<OpenTarget>] = &[
    Connector {
        schemes: &["", "file", "s3", "az", "abfss", "gs"],
        identify: identify_lake,
        open: lakeferry_delta::open,
    },
    Connector {
        schemes: &["databricks", "jdbc"],
        identify: lakeferry_databricks::identify,
        open: lakeferry_databricks::open_target,
    },
];

pub(crate) fn open_source(config: SourceConfig) -> Result<Arc<dyn Source>> {
    (find(SOURCES, "source", &(config.location)()?)?.open)(config)
}

pub(crate) fn open_target(config: TargetConfig) -> Result<Arc<dyn Target>> {
    (find(TARGETS, "target", &(config.location)()?)?.open)(config)
}

/// Ends what connectors have set going elsewhere. It blocks, and is the last use of any of them.
pub fn wind_down() {
    lakeferry_databricks::api::wind_down();
}

pub fn identify_source(location: &str) -> Result<String> {
    identify(SOURCES, "source", location)
}

pub fn identify_target(location: &str) -> Result<String> {
    identify(TARGETS, "target", location)
}

/// Makes a path in the location absolute, since a worker has a directory of its own.
pub fn anchor(location: &str) -> Result<String> {
    let (prefix, path) = match scheme(location) {
        "" => ("", location),
        "sqlite" => ("sqlite:", &location["sqlite:".len()..]),
        _ => return Ok(location.to_owned()),
    };
    let path = path.strip_prefix("//").filter(|_| !prefix.is_empty()).unwrap_or(path);
    if path.starts_with("${") {
        return Ok(format!("{prefix}{path}"));
    }
    let absolute = std::path::absolute(path).or_usage("a location's path")?;
    // One place has one name, whichever folder it is named from.
    let plain = absolute.components().fold(PathBuf::new(), |mut plain, part| {
        plain.push(part);
        if part == Component::ParentDir { plain.canonicalize().unwrap_or(plain) } else { plain }
    });
    Ok(format!("{prefix}{}", plain.display()))
}

/// Finds what is wrong with a job's predicates without reaching its source.
pub fn check_filters(job: &JobSpec) -> Result<()> {
    let mut filters = job.all_options().filter_map(|options| options.filter.clone());
    filters.try_for_each(|text| {
        lakeferry_sql::Predicate::parse(&Filter { text, now: std::time::SystemTime::now().into() }).map(drop)
    })
}

fn identify<Open>(connectors: &[Connector<Open>], role: &str, location: &str) -> Result<String> {
    // Only the worker knows what such a location is.
    if location.starts_with("${") {
        return Ok(location.to_owned());
    }
    (find(connectors, role, location)?.identify)(location)
}

fn identify_lake(location: &str) -> Result<String> {
    if Location::without_secrets(location.split('?').next().unwrap_or(location), "").1.values().next().is_some() {
        return Err(Error::usage("a lake's URL takes no password before its host: give its keys in the environment"));
    }
    let without_options = location.split_once('?').filter(|_| !scheme(location).is_empty());
    let place = without_options.map_or(location, |(place, _)| place);
    Ok(place.strip_prefix("file://").unwrap_or(place).trim_end_matches('/').to_owned())
}

fn find<'a, Open>(connectors: &'a [Connector<Open>], role: &str, location: &str) -> Result<&'a Connector<Open>> {
    let scheme = scheme(location);
    connectors.iter().find(|connector| connector.schemes.contains(&scheme)).ok_or_else(|| {
        let spell = |scheme: &str| if scheme.is_empty() { "a plain path".to_owned() } else { format!("{scheme}:") };
        let known: Vec<_> =
            connectors.iter().flat_map(|connector| connector.schemes).map(|known| spell(known)).collect();
        Error::usage(format!("{} cannot be a {role}: use {}", spell(scheme), known.join(", ")))
    })
}

fn scheme(location: &str) -> &str {
    let is_scheme =
        |text: &&str| text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
    location.split_once(':').map(|(scheme, _)| scheme).filter(is_scheme).unwrap_or_default()
}
