//! `jdbc:databricks://HOST[:PORT][/SCHEMA];PROPERTIES`, as a warehouse's "Connection details" give it.

use lakeferry_common::location::property_value;
use lakeferry_common::{Error, Result};

use super::credentials::{no_browser, no_passwords, unsupported};
use super::options::Options;
use super::{Credentials, Host, Proxy, Written, catalog, max_statements, warehouse};

/// They tune the driver, or name a default schema, which no statement of ours relies on.
const IGNORED: &[&str] = &[
    "transportMode",
    "ConnSchema",
    "schema",
    "EnableArrow",
    "EnableQueryResultDownload",
    "EnableTelemetry",
    "IgnoreTransactions",
    "LogLevel",
    "LogPath",
    "RowsFetchedPerBlock",
    "SocketTimeout",
    "UseNativeQuery",
    "UserAgentEntry",
    "UseSystemProxy",
    "UseThriftClient",
];

/// `rest` follows the scheme.
pub(super) fn parse(rest: &str) -> Result<Written> {
    let (place, properties) = rest.split_once(';').unwrap_or((rest, ""));
    if place.contains(['?', '=']) {
        return Err(Error::usage("the properties of a JDBC URL each follow a ';'"));
    }
    let mut options = Options::parse(properties, ';', property_value)?;
    for name in IGNORED {
        options.take(name);
    }

    let encrypted = options.switch("ssl")?.unwrap_or(true);
    let (warehouse, workspace_id) = options.take("httpPath").as_deref().map(warehouse).transpose()?.unzip();
    let except = options.take("ProxyIgnoreList").unwrap_or_default();
    let written = Written {
        host: Some(Host::new(place.split('/').next().unwrap_or(place), encrypted)?),
        catalog: options.take("ConnCatalog").or(options.take("catalog")).as_deref().map(catalog).transpose()?,
        warehouse,
        workspace_id: workspace_id.flatten(),
        credentials: credentials(&mut options)?,
        profile: options.take("profile"),
        max_statements: options.take("max_statements").as_deref().map(max_statements).transpose()?,
        proxy: proxy(&mut options, "Proxy", &except)?,
        download_proxy: proxy(&mut options, "CFProxy", &except)?,
    };
    options.refuse_the_rest("Lakeferry does not use the JDBC driver, so take it out")?;
    Ok(written)
}

/// A URL that has none leaves them to the variables and profiles.
fn credentials(options: &mut Options) -> Result<Option<Credentials>> {
    let (user, password) =
        (options.take("UID").or(options.take("user")), options.take("PWD").or(options.take("password")));
    let (id, secret) = (options.take("OAuth2ClientId"), options.take("OAuth2Secret"));
    let access_token = options.take("Auth_AccessToken");
    let is_person = user.as_ref().is_some_and(|user| !user.eq_ignore_ascii_case("token"));
    match (options.take("AuthMech").as_deref(), options.take("Auth_Flow").as_deref()) {
        (Some("11") | None, Some("2")) => Err(no_browser()),
        (Some("3") | None, _) if is_person => Err(no_passwords()),
        (Some("3"), _) => Credentials::one_of(password, None, None),
        (Some("11"), Some("0")) => Credentials::one_of(access_token, None, None),
        (Some("11"), Some("1")) => Credentials::one_of(None, id.or(user.filter(|_| is_person)), secret.or(password)),
        (Some("11") | None, None) | (None, Some("0" | "1")) => {
            Credentials::one_of(access_token.or(password), id, secret)
        }
        _ => Err(unsupported("that AuthMech and Auth_Flow")),
    }
}

fn proxy(options: &mut Options, prefix: &str, except: &str) -> Result<Option<Proxy>> {
    let is_used = options.switch(&format!("Use{prefix}"))?;
    let [host, port, auth, user, password] =
        ["Host", "Port", "Auth", "UID", "PWD"].map(|name| options.take(&format!("{prefix}{name}")));
    if is_used != Some(true) {
        return Ok(None);
    }
    let (Some(host), Some(port)) = (host, port) else {
        return Err(Error::usage(format!("Use{prefix}=1 needs {prefix}Host and {prefix}Port")));
    };
    let (user, password) = match auth.as_deref() {
        Some("0") => (None, None),
        Some("1") | None => (user, password),
        Some(_) => return Err(Error::usage(format!("{prefix}Auth must be 0, or 1 for a user and password"))),
    };
    Proxy::new(&format!("{host}:{port}"), user, password, except).map(Some)
}
