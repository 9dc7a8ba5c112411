//! Which workspace a location names, and how to reach it. A location may hold secrets, so no
//! message quotes a value of it.

mod credentials;
mod host;
mod jdbc;
mod native;
mod options;
mod profile;
mod proxy;
mod settings;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;

use lakeferry_common::{Error, Result};

pub use credentials::Credentials;
pub use host::Host;
pub use profile::{Machine, Surroundings};
pub use proxy::Proxy;
pub use settings::Settings;

/// What a location says by itself.
#[derive(Default)]
struct Written {
    host: Option<Host>,
    catalog: Option<String>,
    warehouse: Option<String>,
    workspace_id: Option<String>,
    credentials: Option<Credentials>,
    profile: Option<String>,
    max_statements: Option<NonZeroUsize>,
    proxy: Option<Proxy>,
    download_proxy: Option<Proxy>,
}

impl Written {
    fn parse(location: &str) -> Result<Self> {
        let location = location.trim();
        if let Some(rest) = after(location, "databricks://") {
            native::parse(rest)
        } else if let Some(rest) = after(location, "jdbc:databricks://").or(after(location, "jdbc:spark://")) {
            jdbc::parse(rest)
        } else {
            Err(Error::usage(
                "a Databricks location is databricks://HOST/CATALOG?warehouse=ID, or starts with jdbc:databricks://",
            ))
        }
    }
}

pub fn identify(location: &str, surroundings: &dyn Surroundings) -> Result<String> {
    let written = match Written::parse(location) {
        // Only a worker knows what a reference stands for, and it parses the location again.
        Err(_) if location.contains("${") => {
            let place = location.split(['?', ';']).next().unwrap_or_default();
            let place = place.split_once("://").map_or(place, |(_, place)| place);
            return Ok(format!("databricks://{}", place.rsplit('@').next().unwrap_or(place)));
        }
        written => written?,
    };
    // In a cluster, the variables and profiles may be on the workers alone.
    let host = settings::find_host(&written, surroundings).map(|host| host.to_string()).unwrap_or_default();
    let catalog = written.catalog.map(|catalog| format!("/{catalog}")).unwrap_or_default();
    Ok(format!("databricks://{host}{catalog}"))
}

fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Takes an id, or the HTTP path that a warehouse's "Connection details" show. Gives the workspace's
/// id too, where the path has it.
fn warehouse(text: &str) -> Result<(String, Option<String>)> {
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    let workspace_id = query.split('&').find_map(|option| option.strip_prefix("o=")).map(str::to_owned);
    match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        [.., "protocolv1", "o", _, _] => Err(Error::usage(
            "the HTTP path is an all-purpose cluster's, and Lakeferry needs a SQL warehouse: take the path from \
             SQL Warehouses > Connection details, which looks like /sql/1.0/warehouses/ID",
        )),
        [id] | [.., "warehouses" | "endpoints", id] if is_word(id) => Ok((id.to_owned(), workspace_id)),
        _ => Err(Error::usage("the warehouse is neither an id nor an HTTP path like /sql/1.0/warehouses/ID")),
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Databricks keeps the names of catalogs in lower case.
fn catalog(name: &str) -> Result<String> {
    if name.contains(['/', '.', ' ']) || name.contains(char::is_control) {
        return Err(Error::usage(
            "a Databricks location names only a catalog, as in databricks://HOST/CATALOG: schemas go with the tables",
        ));
    }
    Ok(name.to_lowercase())
}

fn max_statements(value: &str) -> Result<NonZeroUsize> {
    value.parse().map_err(|_| Error::usage("the Databricks location's max_statements must be a number from 1 up"))
}
