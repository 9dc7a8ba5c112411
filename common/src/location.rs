//! Where a source or target is. Its secrets stay out until a worker connects.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Text that may hold `${VAR}` and `${file:PATH}` references, but never a secret itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Location(String);

/// Secrets that were typed into a location, by the reference that took their place.
pub type TypedSecrets = BTreeMap<String, String>;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"\$\{([^}]*)\}"));
const SECRET_NAME: &str =
    r"[a-z0-9_.]*(?:password|passwd|passphrase|pwd|secret|token|sig|(?:access|account|master|sas)_?key)(?:_?key)?";
static SECRET_OPTION: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"(?i-u)[?&; ]{SECRET_NAME}=((?u:[^&])+)")));
static SECRET_PROPERTY: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"(?i-u);\s*{SECRET_NAME}\s*=((?u:[^;])+)")));
static JDBC_ADDRESS: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i-u)jdbc:[a-z]+://(?u:[^;?@])*;"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

impl Location {
    /// Swaps each literal secret in `text` for a reference whose name starts with `label`.
    pub fn without_secrets(text: &str, label: &str) -> (Self, TypedSecrets) {
        let mut secrets = TypedSecrets::new();
        let is_jdbc = properties_start(text).is_some();
        let location = replace_secrets(text, |secret| {
            let reference = format!("typed:{label}-{}", secrets.len() + 1);
            let value = if is_jdbc { secret.into() } else { percent_decode_str(secret).decode_utf8_lossy() };
            secrets.insert(reference.clone(), value.into_owned());
            format!("${{{reference}}}")
        });
        (Self(location), secrets)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its text, with each reference written as `rewrite` has it.
    pub fn with_references(&self, rewrite: impl Fn(&str) -> String) -> String {
        REFERENCE.replace_all(&self.0, |found: &regex::Captures<'_>| rewrite(&found[1])).into_owned()
    }

    /// Fills in each reference that `lookup` has a value for. A value that stands for a URL's user,
    /// password or option is percent-encoded, so any password works as it is. In a JDBC property only
    /// `%` and `;` are, and [`property_value`] undoes that.
    pub fn resolve(&self, mut lookup: impl FnMut(&str) -> Result<Option<String>>) -> Result<String> {
        let text = &self.0;
        let credentials = credentials(text).unwrap_or_default();
        let options_start = text.find("://").and(text[credentials.end..].find('?')).map(|at| at + credentials.end);
        let properties_start = properties_start(text);
        let (mut resolved, mut copied) = (String::new(), 0);
        for found in REFERENCE.captures_iter(text) {
            let at = found.get_match().range();
            let Some(value) = lookup(&found[1])? else { continue };
            resolved.push_str(&text[copied..at.start]);
            if properties_start.is_some_and(|start| at.start > start) {
                resolved.push_str(&value.replace('%', "%25").replace(';', "%3B"));
            } else if credentials.contains(&at.start) || options_start.is_some_and(|start| at.start > start) {
                resolved.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
            } else {
                resolved.push_str(&value);
            }
            copied = at.end;
        }
        Ok(resolved + &text[copied..])
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Hides the secrets of a location that `text` may quote.
pub fn redact(text: &str) -> String {
    replace_secrets(text, |_| "***".to_owned())
}

/// What a property of a resolved JDBC URL says. Drivers take any other `%` as it is.
pub fn property_value(written: &str) -> String {
    written.replace("%3B", ";").replace("%25", "%")
}

/// The `;` at which a JDBC URL's properties start. Each ends at the next, and may hold `&`, `?` and `@`.
fn properties_start(text: &str) -> Option<usize> {
    JDBC_ADDRESS.find(&mask_references(text)).map(|address| address.end() - 1)
}

/// Rewrites each literal secret. References among or in place of them stay as they are.
fn replace_secrets(text: &str, mut replace: impl FnMut(&str) -> String) -> String {
    let masked = mask_references(text);
    let password = credentials(text).and_then(|at| Some(at.start + masked[at.clone()].find(':')? + 1..at.end));
    let rest = password.as_ref().map_or(0, |password| password.end);
    let properties = properties_start(text).unwrap_or(text.len()).max(rest);
    let values = |pattern: &Regex, within: Range<usize>| -> Vec<_> {
        let found = pattern.captures_iter(&masked[within.clone()]).filter_map(|found| found.get(1));
        found.map(|value| within.start + value.start()..within.start + value.end()).collect()
    };
    let options = [values(&SECRET_OPTION, rest..properties), values(&SECRET_PROPERTY, properties..text.len())];
    let (mut result, mut copied) = (String::new(), 0);
    for secret in password.into_iter().chain(options.concat()) {
        let references = REFERENCE.find_iter(&text[secret.clone()]).map(|found| found.range());
        let mut start = secret.start;
        for reference in references.chain(std::iter::once(secret.len()..secret.len())) {
            let literal = start..secret.start + reference.start;
            start = secret.start + reference.end;
            if !literal.is_empty() {
                result = result + &text[copied..literal.start] + &replace(&text[literal.clone()]);
                copied = literal.end;
            }
        }
    }
    result + &text[copied..]
}

/// A URL's `user:password`. People paste passwords with `@`, `/` and `?` in them, so this errs
/// towards taking too much.
fn credentials(text: &str) -> Option<Range<usize>> {
    let masked = mask_references(&text[..properties_start(text).unwrap_or(text.len())]);
    let start = masked.find("://")? + 3;
    let rest = &masked[start..];
    let before_options = rest.split('?').next().unwrap_or(rest);
    let authority = before_options.split('/').next().unwrap_or(rest);
    let is_port = |port: &str| port.ends_with(']') || port.bytes().all(|byte| byte.is_ascii_digit() || byte == b'$');
    let has_only_hosts = authority.split(',').all(|host| host.rsplit_once(':').is_none_or(|(_, port)| is_port(port)));
    let end = match before_options.rfind('@') {
        Some(end) if authority.contains([':', '@']) => end,
        // Before any path, `u:12?x@host` has a password and not a port.
        _ if has_only_hosts && !(authority.contains(':') && authority == before_options) => return None,
        _ => rest.find('@')?,
    };
    Some(start..start + end)
}

/// The same text with each reference blanked out, so that its punctuation is not read as the URL's.
fn mask_references(text: &str) -> String {
    REFERENCE.replace_all(text, |found: &regex::Captures<'_>| "$".repeat(found[0].len())).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn stored(text: &str) -> String {
        Location::without_secrets(text, "s").0.0
    }

    #[test]
    fn literal_secrets_become_references() {
        assert_eq!(stored("postgres://u:p%40ss@h:5/d"), "postgres://u:${typed:s-1}@h:5/d");
        assert_eq!(stored("postgres://u:p@s/s@h/d"), "postgres://u:${typed:s-1}@h/d");
        assert_eq!(stored("postgres://u:what?@h/d"), "postgres://u:${typed:s-1}@h/d");
        assert_eq!(stored("postgres://h/d?sslkey=k&password=x"), "postgres://h/d?sslkey=k&password=${typed:s-1}");
        assert_eq!(stored("s3://b/p?aws_secret_access_key=x"), "s3://b/p?aws_secret_access_key=${typed:s-1}");
        assert_eq!(stored("postgres://u:a${B}c@h"), "postgres://u:${typed:s-1}${B}${typed:s-2}@h");
    }

    #[test]
    fn a_secret_in_a_jdbc_url_ends_at_a_semicolon() {
        for name in ["PWD", "OAuth2Secret", "Auth_AccessToken", "ProxyPWD", " cfproxypwd "] {
            let url = |secret: &str| format!("jdbc:databricks://h:443/d;UID=a@b;{name}={secret};httpPath=/sql?o=1");
            assert_eq!(stored(&url("x&y@z")), url("${typed:s-1}"));
        }
    }

    #[test]
    fn other_locations_stay_as_they_are() {
        for text in [
            "postgres://u:${PW}@h/d",
            "postgres://${file:/a}:${file:/run/pw}@h:${PORT}/d?password=${X}",
            "postgres://h:5432/d?user=a@b",
            "postgres://[::1]/d?user=a@b",
            "abfss://container@account.dfs.core.windows.net/a:b",
            "s3://bucket/a:b@c",
            "/data/a:b@c",
        ] {
            assert_eq!(stored(text), text);
        }
    }

    #[test]
    fn values_are_encoded_only_where_a_url_needs_it() {
        let resolve = |text: &str| Location(text.into()).resolve(|_| Ok(Some("a/b:c".into()))).unwrap();
        assert_eq!(resolve("postgres://u:${P}@${H}/d?x=${X}"), "postgres://u:a%2Fb%3Ac@a/b:c/d?x=a%2Fb%3Ac");
        assert_eq!(resolve("${URL}"), "a/b:c");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_pasted_password_is_taken_out_and_comes_back(password in "(x|[0-9]{1,3}\\?)[ -#&-?A-~]{0,12}") {
            let (location, secrets) = Location::without_secrets(&format!("postgres://u:{password}@h/d"), "s");
            prop_assert_eq!(location.as_str(), "postgres://u:${typed:s-1}@h/d");
            let resolved = location.resolve(|name| Ok(secrets.get(name).cloned())).unwrap();
            prop_assert_eq!(resolved, format!("postgres://u:{}@h/d", utf8_percent_encode(&password, NON_ALPHANUMERIC)));
        }

        #[test]
        fn a_jdbc_property_comes_back_as_it_was(typed in "([a&@?=]|%|25|3B){1,8}", set in "([a;&]|%|25|3B){1,8}") {
            let (location, secrets) = Location::without_secrets(&format!("jdbc:x://h:1;PWD={typed};UID=${{U}}"), "s");
            let resolved = location.resolve(|name| Ok(Some(secrets.get(name).unwrap_or(&set).clone()))).unwrap();
            let properties: Vec<_> = resolved.split(';').skip(1).map(property_value).collect();
            prop_assert_eq!(properties, [format!("PWD={typed}"), format!("UID={set}")]);
        }

        #[test]
        fn any_text_can_be_redacted(text in "([:/@?&=é${}]|://|password=|a){0,20}") {
            let redacted = redact(&format!("x://u:hunter2@h{text}"));
            prop_assert!(!redacted.contains("hunter2"));
        }
    }
}
