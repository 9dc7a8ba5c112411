//! Splits a URL as libpq does. It allows several hosts, or none, so it is not a URL of RFC 3986.
//!
//! An error never quotes the text, because any part of a malformed URL may be part of a password.

use lakeferry_common::{Error, Result};
use percent_encoding::percent_decode_str;

/// The URL's parts under their libpq keywords. A later pair overrides an earlier one.
pub fn parse(url: &str) -> Result<Vec<(String, String)>> {
    let (_, rest) = url.split_once("://").ok_or_else(|| malformed("does not start with postgres://"))?;
    let (credentials, rest) = split_credentials(rest);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err(malformed("has an '@' after its first '/'"));
    }
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let options = query.split('&').filter(|pair| !pair.is_empty());
    let options = options.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    parts.chain(options).map(|(key, value)| Ok((decode(key)?, decode(value)?))).collect()
}

fn split_credentials(text: &str) -> (&str, &str) {
    let before_path = text.split('/').next().unwrap_or(text);
    // In `host?user=me@example.com` the '@' belongs to an option.
    let is_option = |before: &str| before.split_once('?').is_some_and(|(_, query)| query.contains('='));
    match before_path.rmatch_indices('@').find(|(at, _)| !is_option(&text[..*at])) {
        Some((at, _)) => (&text[..at], &text[at + 1..]),
        None => ("", text),
    }
}

fn split_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, port)) => (ipv6, port.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(String::from).ok_or_else(|| malformed("has a %-escape that is not text"))
}

pub fn malformed(fault: &str) -> Error {
    Error::usage(format!(
        "the PostgreSQL URL {fault}: write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with any \
         of @ / ? & % inside a part as %40 %2F %3F %26 %25"
    ))
}

#[cfg(test)]
mod tests {
    use lakeferry_common::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn parts(url: &str) -> String {
        parse(url).unwrap().iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_part_is_optional() {
        assert_eq!(parts("postgres://"), "");
        assert_eq!(parts("postgres:///shop?host=/tmp"), "dbname=shop host=/tmp");
        assert_eq!(parts("postgresql://me@%2Frun%2Fpg:5433"), "user=me host=/run/pg port=5433");
        assert_eq!(parts("postgres://a:1,[::1]:2,c/d"), "host=a,::1,c port=1,2, dbname=d");
    }

    #[test]
    fn a_password_may_hold_delimiters() {
        assert_eq!(parts("postgres://me:p@s?s:%2F#@h/d"), "user=me password=p@s?s:/# host=h dbname=d");
        assert_eq!(parts("postgres://h?password=a@b"), "host=h password=a@b");
        assert!(!parse("postgres://me:12/secret@h/d").unwrap_err().message.contains("secret"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_part_holds_a_nul(text in r"[a0é:/@?&=%,\[\]]{0,24}") {
            let pairs = parse(&format!("postgres://{text}")).unwrap_or_default();
            prop_assert!(pairs.iter().all(|(_, value)| !value.contains('\0')));
        }
    }
}
