//! `databricks://HOST[:PORT][/CATALOG]?OPTIONS`.

use lakeferry_common::{Error, Result};
use percent_encoding::percent_decode_str;

use super::credentials::no_passwords;
use super::options::Options;
use super::{Credentials, Host, Proxy, Written, catalog, max_statements, warehouse};

const KNOWN: &str = "the options are warehouse, token, client_id, client_secret, auth_type, profile, workspace_id, \
                     max_statements, ssl, proxy, proxy_user, proxy_password, no_proxy and download_proxy, and a '&' \
                     in a value is written %26";

/// `rest` follows the scheme.
pub(super) fn parse(rest: &str) -> Result<Written> {
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    if place.contains('@') {
        return Err(no_passwords());
    }
    if place.contains([';', '&', '=']) {
        return Err(Error::usage("the options of databricks:// follow a '?', and a JDBC URL starts with jdbc:"));
    }
    let (authority, path) = place.split_once('/').unwrap_or((place, ""));
    let mut options = Options::parse(query, '&', decode)?;

    let encrypted = options.switch("ssl")?.unwrap_or(true);
    let (warehouse, workspace_id) = options.take("warehouse").as_deref().map(warehouse).transpose()?.unzip();
    let except = options.take("no_proxy").unwrap_or_default();
    let written = Written {
        host: (!authority.is_empty()).then(|| Host::new(authority, encrypted)).transpose()?,
        catalog: Some(catalog(&decode(path.trim_end_matches('/')))?).filter(|name| !name.is_empty()),
        warehouse,
        workspace_id: options.take("workspace_id").or(workspace_id.flatten()),
        credentials: Credentials::among(|name| options.take(name))?,
        profile: options.take("profile"),
        max_statements: options.take("max_statements").as_deref().map(max_statements).transpose()?,
        proxy: proxy(&mut options, "proxy", &except)?,
        download_proxy: proxy(&mut options, "download_proxy", &except)?,
    };
    options.refuse_the_rest(KNOWN)?;
    Ok(written)
}

fn proxy(options: &mut Options, name: &str, except: &str) -> Result<Option<Proxy>> {
    let (user, password) = (options.take(&format!("{name}_user")), options.take(&format!("{name}_password")));
    match options.take(name) {
        Some(address) => Proxy::new(&address, user, password, except).map(Some),
        None if user.is_none() && password.is_none() => Ok(None),
        None => Err(Error::usage(format!("{name}_user and {name}_password need {name}=http://HOST:PORT"))),
    }
}

/// Not as a form is: a '+' in a secret is not a space.
fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
