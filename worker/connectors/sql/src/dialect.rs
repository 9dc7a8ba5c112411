//! Quoting, so that a user's names and values stay text.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    pub fn identifier(self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    pub fn literal(self, text: &str) -> String {
        let quoted = format!("'{}'", text.replace('\'', "''"));
        match self {
            // An E string means the same whatever `standard_conforming_strings` says.
            Self::Postgres if text.contains('\\') => format!("E{}", quoted.replace('\\', "\\\\")),
            Self::Postgres | Self::Sqlite => quoted,
        }
    }
}
