//! Turns a location into connection settings by libpq's rules.

mod options;
mod passfile;
mod settings;
mod url;

use lakeferry_common::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use self::options::{Environment, Options, is_unresolved};
pub use self::settings::{ChannelBinding, Roots, Server, Settings, SslMode, TlsSettings, WantedSession};

pub fn settings(location: &str) -> Result<Settings> {
    Settings::new(&Options::gather(location, &process_variable)?)
}

/// The canonical `postgres://host:port/database`, with no user, password or options.
/// Connects to nothing, and leaves any `${VAR}` as it is.
pub fn identify(location: &str) -> Result<String> {
    identify_in(location, &process_variable)
}

fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn identify_in(location: &str, environment: Environment<'_>) -> Result<String> {
    let options = Options::gather(&escape_references(location), environment)?;
    let servers = options.servers()?.into_iter().map(|[host, address, port]| {
        match [host, address].into_iter().find(|name| !name.is_empty()).unwrap_or("localhost") {
            name if is_unresolved(name) => format!("{name}:{port}"),
            name if name.starts_with('/') => format!("{}:{port}", name.replace('/', "%2F")),
            name if name.contains(':') => format!("[{}]:{port}", name.to_lowercase()),
            name => format!("{}:{port}", name.to_lowercase()),
        }
    });
    Ok(format!("postgres://{}/{}", servers.collect::<Vec<_>>().join(","), options.database()?))
}

/// Keeps the colon and slashes of a `${file:/path}` from splitting the URL.
fn escape_references(mut location: &str) -> String {
    let mut escaped = String::new();
    while let Some((before, rest)) = location.split_once("${")
        && let Some((reference, after)) = rest.split_once('}')
    {
        escaped += &format!("{before}${{{}}}", utf8_percent_encode(reference, NON_ALPHANUMERIC));
        location = after;
    }
    escaped + location
}

#[cfg(test)]
mod tests {
    use lakeferry_common::ErrorKind;

    use super::*;

    fn variables(name: &str) -> Option<String> {
        let set = [("PGHOST", "envhost"), ("PGPORT", "6000"), ("PGUSER", "envuser")];
        set.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into())
    }

    #[test]
    fn spellings_of_one_database_have_one_identity() {
        for url in [
            "postgres://me:secret@LocalHost/shop?sslmode=require",
            "postgresql://localhost:5432/shop",
            "postgres://shop@",
            "postgres://other/other?host=localhost&dbname=shop",
        ] {
            assert_eq!(identify_in(url, &|_| None).unwrap(), "postgres://localhost:5432/shop", "{url}");
        }
    }

    #[test]
    fn variables_fill_only_what_the_url_leaves_out() {
        let identify = |url| identify_in(url, &variables).unwrap();
        assert_eq!(identify("postgres://"), "postgres://envhost:6000/envuser");
        assert_eq!(identify("postgres://h/d"), "postgres://h:6000/d");
        assert_eq!(identify("postgres://[::1]:1,b/d"), "postgres://[::1]:1,b:5432/d");
        assert_eq!(identify("postgres:///d?host=/run/pg"), "postgres://%2Frun%2Fpg:6000/d");
    }

    #[test]
    fn references_stay_as_text() {
        let url = "postgres://${USER}:${file:/run/a@b}@${file:/etc/Host}:${PORT}/${DB}?sslmode=${MODE}&${MORE}";
        assert_eq!(identify_in(url, &|_| None).unwrap(), "postgres://${file:/etc/Host}:${PORT}/${DB}");
    }

    #[test]
    fn wrong_options_are_usage_errors_that_quote_no_password() {
        for (url, cause) in [
            ("postgres://u:secret@h/d?sslmod=require", "'sslmod' is not"),
            ("postgres://u:secret@h/d?sslmode=on", "sslmode must be one of"),
            ("postgres://u:secret@h/d?sslmode=verify-full", "sslrootcert"),
            ("postgres://u:secret@h/d?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
            ("postgres://u:secret@h/d?connect_timeout=soon", "connect_timeout must be"),
            ("postgres://u:secret@h/d?gssencmode=require", "gssencmode must be"),
            ("postgres://u:secret@a,b/d?port=1,2,3", "same length"),
            ("postgres://u:secret/d", "port"),
        ] {
            let error = Options::gather(url, &variables).and_then(|options| Settings::new(&options)).err().unwrap();
            assert_eq!(error.kind, ErrorKind::Usage, "{url}");
            assert!(error.message.contains(cause) && !error.message.contains("secret"), "{url}: {error}");
        }
    }
}
