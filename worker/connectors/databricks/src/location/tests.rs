use std::io;
use std::path::Path;

use lakeferry_common::testing::seeded;
use proptest::prelude::*;

use super::*;

/// Variables, and the text of the file of profiles.
struct Given(&'static [(&'static str, &'static str)], &'static str);

const NOTHING: Given = Given(&[], "");
const PROFILES: &str = "[DEFAULT]\nhost = https://a.test/?o=1\ntoken = of-a\n[b]\nhost=b.test\ntoken=of-b\n";

impl Surroundings for Given {
    fn variable(&self, name: &str) -> Option<String> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
    }

    fn file(&self, _: &Path) -> io::Result<String> {
        Ok(self.1.to_owned())
    }
}

fn token(location: &str, given: &Given) -> Option<String> {
    match Settings::gather(location, given).ok()?.credentials {
        Credentials::Token(token) => Some(token),
        Credentials::Client { .. } => None,
    }
}

#[test]
fn a_place_has_one_spelling() {
    for location in [
        "databricks://A.test:443/Main/?warehouse=w&token=t",
        "databricks:///main",
        "jdbc:databricks://a.test:443/default;transportMode=http;ssl=1;httpPath=/sql/1.0/warehouses/w;ConnCatalog=MAIN;",
    ] {
        assert_eq!(identify(location, &Given(&[], PROFILES)).unwrap(), "databricks://a.test/main");
    }
}

#[test]
fn credentials_go_only_to_their_own_host() {
    let both = Given(&[("DATABRICKS_HOST", "c.test"), ("DATABRICKS_TOKEN", "of-c")], PROFILES);
    let hostless = Given(&[("DATABRICKS_TOKEN", "any")], "");
    for (place, given, expected) in [
        ("c.test?", &both, Some("of-c")),
        ("?", &both, Some("of-c")),
        ("a.test?", &both, Some("of-a")),
        ("?profile=b", &both, Some("of-b")),
        ("c.test?token=own", &both, Some("own")),
        ("c.test:8443?", &both, None),
        ("c.test?profile=b", &both, None),
        ("d.test?", &both, None),
        ("x.cloud.databricks.com?", &hostless, Some("any")),
        ("x.databricks.com.test?", &hostless, None),
    ] {
        assert_eq!(token(&format!("databricks://{place}&warehouse=w"), given).as_deref(), expected, "{place}");
    }
}

#[test]
fn mistakes_are_named_without_their_secrets() {
    for (location, words) in [
        ("databricks://me:hunter2@h", "no longer takes"),
        ("databricks://h.test?ssl=0&token=hunter2", "loopback only"),
        ("databricks://h?tokn=hunter2", "'tokn' is unknown"),
        ("databricks://h?token=a&hunter2", "number 2"),
        ("databricks://h?token=a&token=hunter2", "twice"),
        ("databricks://h?client_secret=hunter2", "both a client id"),
        ("databricks://h?max_statements=0", "from 1 up"),
        ("databricks://h/a/b", "only a catalog"),
        ("databricks://h?proxy=http://u:hunter2@p", "proxy_password"),
        ("databricks://localhost?ssl=0&token=hunter2&warehouse=w&proxy=p.test:1", "loopback too"),
        ("jdbc:databricks://h;AuthMech=11;Auth_Flow=2", "browser"),
        ("jdbc:databricks://h;UseProxy=1", "ProxyHost"),
    ] {
        let message = Settings::gather(location, &NOTHING).err().expect(location).message;
        assert!(message.contains(words) && !message.contains("hunter2"), "{location}: {message}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_secret_survives_either_form(secret in "[!-~]{1,20}", is_jdbc: bool) {
        let text = match is_jdbc {
            true => "jdbc:databricks://h:443;PWD=${T};httpPath=/sql/1.0/warehouses/w?o=1",
            false => "databricks://h?token=${T}&warehouse=w",
        };
        let (location, _) = lakeferry_common::location::Location::without_secrets(text, "s");
        let resolved = location.resolve(|_| Ok(Some(secret.clone()))).unwrap();
        prop_assert_eq!(token(&resolved, &NOTHING), Some(secret));
    }

    #[test]
    fn no_location_shows_its_secret(rest in "([:/@?&=;%é]|ssl=0|a|1){0,12}") {
        for start in ["databricks://h?token=hunter2", "jdbc:databricks://h;PWD=hunter2"] {
            let shown = identify(&format!("{start}{rest}"), &NOTHING).unwrap_or_else(|error| error.message);
            prop_assert!(!shown.contains("hunter2"));
        }
    }
}
