//! libpq's options as text: from the URL, else the service file, else the `PG*` variables.

use std::collections::HashMap;
use std::path::PathBuf;
use std::str::FromStr;

use lakeferry_common::{Context, Error, Result};

use super::url;

/// Each keyword, and the variable that stands in for it.
const SUPPORTED: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("service", Some("PGSERVICE")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", Some("PGUSER")),
];

/// Accepted, since doing without them changes neither the rows nor who may see them.
const IGNORED: &[&str] = &["client_encoding", "load_balance_hosts", "sslcompression", "tcp_user_timeout"];

/// Variables that ask for a check which is not made here, so they cannot be passed over.
const REFUSED_VARIABLES: &[&str] = &["PGREQUIREAUTH", "PGREQUIREPEER", "PGSSLCRL", "PGSSLCRLDIR"];

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Options {
    values: HashMap<String, String>,
    home: Option<PathBuf>,
}

impl Options {
    pub fn gather(location: &str, environment: Environment<'_>) -> Result<Self> {
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        if let Some(name) = REFUSED_VARIABLES.iter().find(|name| variable(name).is_some()) {
            return Err(Error::usage(format!("{name} is set, but Lakeferry does not make that check: unset it")));
        }
        let mut options = Self { values: HashMap::new(), home: variable("HOME").map(PathBuf::from) };
        for (key, value) in url::parse(location)? {
            // libpq takes this spelling of JDBC's too.
            let (key, value) =
                if key == "ssl" && value == "true" { ("sslmode".into(), "require".into()) } else { (key, value) };
            check_keyword(&key)?;
            options.values.insert(key, value);
        }
        let service = options.get("service").map(String::from).or_else(|| variable("PGSERVICE"));
        if let Some(service) = service.filter(|service| !is_unresolved(service)) {
            let file = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| options.in_home(".pg_service.conf"));
            options.add_service(&service, file.unwrap_or_default())?;
        }
        for (key, name) in SUPPORTED {
            if let Some(value) = name.and_then(variable) {
                options.values.entry((*key).into()).or_insert(value);
            }
        }
        Ok(options)
    }

    fn add_service(&mut self, service: &str, file: PathBuf) -> Result<()> {
        let text = std::fs::read_to_string(&file).or_usage(format_args!("reading service file {}", file.display()))?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        if !lines.any(|line| line == format!("[{service}]")) {
            return Err(Error::usage(format!("{} has no service [{service}]", file.display())));
        }
        for (key, value) in lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('=')) {
            check_keyword(key)?;
            self.values.entry(key.into()).or_insert(value.into());
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| Error::usage(format!("{key} must be a whole number")));
        self.get(key).map(parse).transpose()
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.get(key) else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| *name == given).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            Error::usage(format!("{key} must be one of {}", names.join(", ")))
        })?;
        Ok(Some(chosen.1))
    }

    /// The file that the option names, else the usual one in the home directory if it is there.
    pub fn file(&self, key: &str, usual: &str) -> Option<PathBuf> {
        self.get(key).map(PathBuf::from).or_else(|| self.in_home(usual).filter(|path| path.exists()))
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(path))
    }

    pub fn user(&self) -> Result<String> {
        match self.get("user") {
            Some(user) => Ok(user.into()),
            None => whoami::username().or_usage("the PostgreSQL URL names no user, and this process has no user name"),
        }
    }

    pub fn database(&self) -> Result<String> {
        self.get("dbname").map_or_else(|| self.user(), |database| Ok(database.into()))
    }

    /// Each server's `host`, `hostaddr` and `port`. Only the first two can be empty.
    pub fn servers(&self) -> Result<Vec<[&str; 3]>> {
        let list = |key| self.get(key).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect());
        let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(addresses.len()).max(1);
        if ![hosts.len(), addresses.len()].iter().all(|given| [0, count].contains(given))
            || ![0, 1, count].contains(&ports.len())
        {
            return Err(Error::usage("the lists host, hostaddr and port must have the same length"));
        }
        let server = |index: usize| {
            let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
            [hosts.get(index).unwrap_or(&""), addresses.get(index).unwrap_or(&""), port.unwrap_or(&"5432")]
                .map(|part| *part)
        };
        Ok((0..count).map(server).collect())
    }
}

/// Whether the text still holds a `${VAR}`, as it does before a worker has filled it in.
pub fn is_unresolved(text: &str) -> bool {
    text.contains("${")
}

fn check_keyword(key: &str) -> Result<()> {
    let supported = || SUPPORTED.iter().map(|(keyword, _)| *keyword);
    if supported().any(|keyword| keyword == key) || IGNORED.contains(&key) || is_unresolved(key) {
        return Ok(());
    }
    if !key.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') {
        return Err(url::malformed("has an option with no proper name"));
    }
    let supported = supported().collect::<Vec<_>>().join(", ");
    Err(Error::usage(format!("'{key}' is not a PostgreSQL option that Lakeferry supports: those are {supported}")))
}
