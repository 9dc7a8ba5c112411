//! Fills a location's gaps from the variables and a profile, where those are for the same host.

use lakeferry_common::{Error, Result};

use super::profile::{self, Values};
use super::{Credentials, Host, Proxy, Surroundings, Written, credentials, warehouse};

const DEFAULT_MAX_STATEMENTS: usize = 10;

pub struct Settings {
    pub host: Host,
    pub catalog: Option<String>,
    pub warehouse: String,
    pub workspace_id: Option<String>,
    pub credentials: Credentials,
    pub max_statements: usize,
    pub proxy: Option<Proxy>,
    pub download_proxy: Option<Proxy>,
}

/// The variables, or a profile.
struct Fallback {
    name: String,
    host: Option<Host>,
    values: Values,
}

impl Settings {
    pub fn gather(location: &str, surroundings: &dyn Surroundings) -> Result<Self> {
        let mut written = Written::parse(location)?;
        let host = find_host(&written, surroundings)?;
        let mut passed_over = String::new();
        let profile = written.profile.take();
        let mut fallbacks = fallbacks(profile.as_deref(), surroundings);
        // What is not needed is not read, so a broken file cannot stop a location that is complete.
        while (written.credentials.is_none() || written.warehouse.is_none())
            && let Some(fallback) = fallbacks.next().transpose()?
        {
            match fallback.objection(&host) {
                None => fallback.fill(&mut written)?,
                Some(objection) if profile.is_some() => return Err(Error::usage(objection)),
                Some(objection) => passed_over += &format!(" ({objection})"),
            }
        }

        let proxies = [&written.proxy, &written.download_proxy];
        if !host.is_encrypted() && proxies.into_iter().flatten().any(|proxy| !proxy.is_loopback()) {
            return Err(Error::usage("with ssl=0 a proxy would see the credentials, so it must be on loopback too"));
        }
        let credentials = written.credentials;
        Ok(Self {
            credentials: credentials
                .ok_or_else(|| credentials::missing(&format!("there are no credentials for {host}{passed_over}")))?,
            warehouse: written.warehouse.ok_or_else(|| {
                Error::usage(format!(
                    "no SQL warehouse is named for {host}{passed_over}: add warehouse=ID to the location, or set \
                     DATABRICKS_WAREHOUSE_ID"
                ))
            })?,
            host,
            catalog: written.catalog,
            workspace_id: written.workspace_id,
            max_statements: written.max_statements.map_or(DEFAULT_MAX_STATEMENTS, usize::from),
            download_proxy: written.download_proxy.or(written.proxy.clone()),
            proxy: written.proxy,
        })
    }
}

pub(super) fn find_host(written: &Written, surroundings: &dyn Surroundings) -> Result<Host> {
    let mut hosts = fallbacks(written.profile.as_deref(), surroundings).map(|fallback| Ok(fallback?.host));
    written.host.clone().map(Ok).or_else(|| hosts.find_map(Result::transpose)).unwrap_or_else(|| {
        Err(Error::usage(
            "no Databricks host is named: write databricks://HOST, set DATABRICKS_HOST or add profile=NAME",
        ))
    })
}

/// The first has the most say: a profile that the location names, the variables, any other profile.
fn fallbacks<'a>(
    named: Option<&'a str>,
    surroundings: &'a dyn Surroundings,
) -> impl Iterator<Item = Result<Fallback>> + 'a {
    let read = move |is_profile: bool| {
        if !is_profile {
            let values = profile::variables(surroundings);
            return (!values.is_empty()).then(|| Fallback::new("the environment".to_owned(), values));
        }
        let chosen = surroundings.variable("DATABRICKS_CONFIG_PROFILE");
        let found = profile::find(named.or(chosen.as_deref()), surroundings).transpose()?;
        Some(found.and_then(|(name, values)| Fallback::new(format!("the profile '{name}'"), values)))
    };
    [named.is_some(), named.is_none()].into_iter().filter_map(read)
}

impl Fallback {
    fn new(name: String, values: Values) -> Result<Self> {
        let host = values.get("host").map(|address| Host::from_address(address)).transpose();
        Ok(Self { host: host.map_err(|error| error.context(&name))?, name, values })
    }

    /// Why it must not be used for `host`. One that names no host is taken to be for any of Databricks' own.
    fn objection(&self, host: &Host) -> Option<String> {
        match &self.host {
            Some(own) if own == host => None,
            Some(own) => Some(format!("{} is for {}, not {}", self.name, own.url(""), host.url(""))),
            None if host.is_databricks() || host.is_loopback() => None,
            None => Some(format!("{} names no host, and {host} is not in a domain of Databricks", self.name)),
        }
    }

    fn fill(mut self, written: &mut Written) -> Result<()> {
        let within = |error: Error| error.context(&self.name);
        if written.credentials.is_none() {
            written.credentials = Credentials::among(|name| self.values.remove(name)).map_err(within)?;
        }
        if written.warehouse.is_none()
            && let Some(id) = self.values.get("warehouse_id")
        {
            written.warehouse = Some(warehouse(id).map_err(within)?.0);
        }
        written.workspace_id = written.workspace_id.take().or(self.values.remove("workspace_id"));
        Ok(())
    }
}
