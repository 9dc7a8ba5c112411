//! Reading a job file.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::settings::{Settings, TablesItem, TablesRule};
use crate::location::redact;
use crate::rows::OnUnfit;
use crate::{Context, Error, Result};

const MAX_BYTES: usize = 1 << 20;

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        let doing = format!("job file {}", path.display());
        let mut bytes = Vec::new();
        let file = std::fs::File::open(path).or_usage(&doing)?;
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).or_usage(&doing)?;
        parse(&bytes).map_err(|error| error.context(doing))
    }
}

fn parse(bytes: &[u8]) -> Result<Settings> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::usage("it is over the limit of 1 MiB"));
    }
    // A snippet could show a line with a password in it.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    serde_saphyr::from_reader_with_options(bytes, options).map_err(|error| match error {
        serde_saphyr::Error::SerdeUnknownField { field, expected, location, .. } => {
            let distance = |key: &&&str| strsim::damerau_levenshtein(key, &field);
            let nearest = crate::names::nearest(&field, expected.iter().copied());
            let nearest = nearest.first().or(expected.iter().min_by_key(distance)).copied().unwrap_or_default();
            let line = location.line();
            Error::usage(format!("line {line}: unknown key '{}'; the nearest valid key is '{nearest}'", redact(&field)))
        }
        error => Error::usage(redact(&error.to_string())),
    })
}

/// YAML reads a bare `null` as no value, and an empty value the same way. Only the first is the rule.
pub(super) fn on_unfit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<OnUnfit>, D::Error> {
    let rule = Spanned::<Option<OnUnfit>>::deserialize(deserializer)?;
    let spelled_out = rule.defined.span().len() == "null".len() as u64;
    Ok(rule.value.or(spelled_out.then_some(OnUnfit::Null)))
}

impl<'de> Deserialize<'de> for TablesItem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Item;

        impl<'de> Visitor<'de> for Item {
            type Value = TablesItem;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a pattern (in quotes if it looks like a number), or a map with the key 'match'")
            }

            fn visit_str<E: de::Error>(self, pattern: &str) -> Result<TablesItem, E> {
                Ok(pattern.to_owned().into())
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<TablesItem, A::Error> {
                let rule = TablesRule::deserialize(MapAccessDeserializer::new(map))?;
                rule.into_item().ok_or_else(|| de::Error::missing_field("match"))
            }
        }

        deserializer.deserialize_any(Item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Ends, JobSpec, Mode};
    use crate::schema::{ColumnType, TableName};

    fn spec(yaml: &str) -> JobSpec {
        let file = parse(yaml.as_bytes()).unwrap();
        let ends = Ends::nowhere("j".parse().unwrap());
        Settings::default().or(&file).to_spec(&file, ends).unwrap()
    }

    fn error(yaml: &str) -> String {
        parse(yaml.as_bytes()).unwrap_err().message
    }

    #[test]
    fn rules_layer_over_defaults() {
        let spec = spec(
            "mode: append\nexclude_columns: ssn, card\nchunk_size: 1000\ntables:\n  - users\n  - match: ord.*\n    \
             mode: overwrite\n    exclude_columns: [note]\n    type: {total: 'decimal(12,2)'}\n",
        );
        let orders = spec.options_for(&TableName::new("public", "orders"));
        assert_eq!(orders.mode, Some(Mode::Overwrite));
        assert_eq!(orders.exclude_columns, ["note", "ssn", "card"]);
        assert_eq!(orders.types["total"], ColumnType::Decimal { precision: 12, scale: 2 });
        assert_eq!(orders.chunk_size, Some(1000));
        assert_eq!(spec.options_for(&TableName::new("public", "users")).mode, Some(Mode::Append));
    }

    #[test]
    fn null_is_a_rule_only_when_spelled_out() {
        assert_eq!(spec("on_unfit: null").defaults.on_unfit, Some(OnUnfit::Null));
        assert_eq!(spec("on_unfit: 'null'").defaults.on_unfit, Some(OnUnfit::Null));
        assert_eq!(spec("on_unfit:\nlimit: 1").defaults.on_unfit, None);
        assert_eq!(spec("on_unfit: stop").defaults.on_unfit, Some(OnUnfit::Stop));
        assert_eq!(spec("tables:\n- match: a\n  on_unfit: null").rules[0].options.on_unfit, Some(OnUnfit::Null));
    }

    #[test]
    fn names_that_look_like_other_types_stay_as_written() {
        let spec = spec("tables: [no, on]\ncolumns: [y, 007, 1.50]\ntarget_schema: 2024");
        assert_eq!(spec.tables[0].as_str(), "no");
        assert_eq!(spec.defaults.columns, ["y", "007", "1.50"]);
        assert_eq!(spec.defaults.target_schema.unwrap(), "2024");
    }

    #[test]
    fn an_unknown_key_has_its_line_and_nearest_key() {
        assert_eq!(
            error("name: a\ntarget-schema: b"),
            "line 2: unknown key 'target-schema'; the nearest valid key is 'target_schema'"
        );
        assert_eq!(
            error("tables:\n- match: a\n  wher: b"),
            "line 3: unknown key 'wher'; the nearest valid key is 'where'"
        );
    }

    #[test]
    fn errors_show_no_password() {
        for yaml in
            ["source: postgres://u:hunter2@h/d\nlimit: x", "postgres://u:hunter2@h/d", "limit: postgres://u:hunter2@h"]
        {
            assert!(!error(yaml).contains("hunter2"), "{}", error(yaml));
        }
    }

    #[test]
    fn oversized_and_deep_files_are_refused() {
        assert!(error(&"#".repeat(MAX_BYTES + 1)).contains("1 MiB"));
        assert!(error(&format!("tables: {}", "[".repeat(100_000))).contains("line 1"));
    }
}
