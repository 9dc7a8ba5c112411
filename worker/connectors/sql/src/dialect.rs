//! Quoting, so that a user's names and values stay text.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
    Databricks,
}

impl Dialect {
    pub fn identifier(self, name: &str) -> String {
        match self {
            Self::Postgres | Self::Sqlite => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::Databricks => format!("`{}`", name.replace('`', "``")),
        }
    }

    pub fn literal(self, text: &str) -> String {
        let quoted = || format!("'{}'", text.replace('\'', "''"));
        match self {
            // An E string means the same whatever `standard_conforming_strings` says.
            Self::Postgres if text.contains('\\') => format!("E{}", quoted().replace('\\', "\\\\")),
            Self::Postgres | Self::Sqlite => quoted(),
            Self::Databricks => backslashed(text),
        }
    }
}

/// Some Databricks runtimes read a doubled quote as the end of one literal and the start of another.
fn backslashed(text: &str) -> String {
    let mut quoted = String::from('\'');
    for next in text.chars() {
        match next {
            '\'' | '\\' => quoted.extend(['\\', next]),
            // The server fills in `${name}` before it parses, even between quotes.
            '{' if quoted.ends_with('$') => quoted.push_str("\\u007B"),
            _ if next.is_ascii_control() => quoted.push_str(&format!("\\u{:04X}", u32::from(next))),
            _ => quoted.push(next),
        }
    }
    quoted + "'"
}
