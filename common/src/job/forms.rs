//! The forms that option values take, the same on the command line and in a job file.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::schema::TableName;
use crate::{Context, Error, Result};

/// A regular expression that must match all of `table` or of `schema.table`.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// Compiled on first use: a job travels with every task, and few tasks match names.
    regex: Arc<OnceLock<Option<Regex>>>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A name also matches itself, whatever its characters mean in a regular expression.
    pub fn matches(&self, table: &TableName) -> bool {
        let regex = self.regex.get_or_init(|| compile(&format!("^(?:{})$", self.text)).ok());
        let matches = |name: &str| name == self.text || regex.as_ref().is_some_and(|regex| regex.is_match(name));
        matches(&table.table) || matches(&table.to_string())
    }

    pub fn check(&self) -> Result<()> {
        let doing = format_args!("'{}' is not a regular expression (write .* for any text)", self.text);
        compile(&self.text).map(drop).or_usage(doing)
    }
}

fn compile(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).dot_matches_new_line(true).build()
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self { text, regex: Arc::default() }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

/// A number of bytes, such as `256MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|bytes| *bytes > 0);
        bytes.map(Self).ok_or_else(|| Error::usage(format!("'{text}' is not a size such as 64MB or 1GiB")))
    }
}

/// A length of time, such as `15m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
        let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= LONGEST);
        let problem = || Error::usage(format!("'{text}' is not a time of up to a year, such as 500ms, 30s or 15m"));
        duration.map(Self).ok_or_else(problem)
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

/// `COLUMN=VALUE`.
#[derive(Clone, Debug)]
pub struct Pair<T>(pub String, pub T);

impl<T: FromStr<Err: Display>> FromStr for Pair<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (column, value) = text.rsplit_once('=').ok_or_else(|| Error::usage("expected COLUMN=VALUE"))?;
        Ok(Self(column.to_owned(), value.parse().map_err(Error::usage)?))
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Pair<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

/// A list, or one item alone.
pub(super) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_any(List { separator: None, item: PhantomData })
}

/// A list, or its items joined by commas.
pub(super) fn comma_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    deserializer.deserialize_any(List { separator: Some(','), item: PhantomData })
}

struct List<T> {
    separator: Option<char>,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        let items = text.split(|c| Some(c) == self.separator);
        items.map(|item| T::deserialize(item.trim().into_deserializer())).collect()
    }

    /// An empty list is refused: as `columns` or `tables` it would mean all of them.
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        let items = Vec::deserialize(SeqAccessDeserializer::new(items))?;
        if items.is_empty() {
            Err(de::Error::custom("the list is empty: fill it or remove its key"))
        } else {
            Ok(items)
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        Ok(vec![T::deserialize(MapAccessDeserializer::new(map))?])
    }
}

/// A map, or `COLUMN=VALUE` items as on the command line.
pub(super) fn pairs<'de, D, T>(deserializer: D) -> Result<Vec<Pair<T>>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + FromStr<Err: Display>,
{
    struct Pairs<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de> + FromStr<Err: Display>> Visitor<'de> for Pairs<T> {
        type Value = Vec<Pair<T>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map with columns as its keys")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![text.parse().map_err(E::custom)?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).map(|entry| entry.map(|(k, v)| Pair(k, v))).collect()
        }
    }

    deserializer.deserialize_any(Pairs(PhantomData))
}
