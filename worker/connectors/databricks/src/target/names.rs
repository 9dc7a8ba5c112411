//! The names that tables get. They are stored, so the rules never change.

use std::fmt::{self, Display};

use lakeferry_common::ids::Digest;
use lakeferry_common::schema::TableName;
use lakeferry_sql::Dialect;

use crate::catalog::HIVE;

/// Unity Catalog allows 255.
const MOST_CHARACTERS: usize = 240;

/// Displays as it is written in SQL.
#[derive(Clone, Debug)]
pub struct FullName {
    pub catalog: String,
    pub schema: String,
    pub table: String,
}

impl FullName {
    pub fn new(catalog: &str, name: &TableName) -> Self {
        let [schema, table] = [&name.schema, &name.table].map(|name| stored_name(catalog, name));
        Self { catalog: catalog.to_owned(), schema, table }
    }

    pub fn schema_sql(&self) -> String {
        format!("{}.{}", quoted(&self.catalog), quoted(&self.schema))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&(&self.catalog, &self.schema, &self.table))
    }
}

impl Display for FullName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema_sql(), quoted(&self.table))
    }
}

/// Of a schema or a table. Databricks keeps only lower case.
pub fn stored_name(catalog: &str, name: &str) -> String {
    let is_unsafe = |c: char| match catalog {
        HIVE => !c.is_ascii_alphanumeric() && c != '_',
        _ => c.is_control() || ". /".contains(c),
    };
    let lower = name.to_lowercase();
    let cleaned: String =
        without_variables(&lower).chars().take(MOST_CHARACTERS).map(|c| if is_unsafe(c) { '_' } else { c }).collect();
    if cleaned == lower && !name.is_empty() { lower } else { format!("{cleaned}_{}", Digest::of(name).short()) }
}

/// Databricks fills in `${...}` even between backticks.
pub fn without_variables(name: &str) -> String {
    name.replace("${", "$_{")
}

pub fn quoted(name: &str) -> String {
    Dialect::Databricks.identifier(name)
}

pub fn literal(text: &str) -> String {
    Dialect::Databricks.literal(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_change_only_where_they_must() {
        assert_eq!(stored_name("main", "Orders"), "orders");
        assert_eq!(stored_name("main", "it's-`é`"), "it's-`é`");
        assert_eq!(stored_name("main", "a/b"), "a_b_bb951b44");
        assert_eq!(stored_name(HIVE, "a/b"), "a_b_bb951b44");
        assert!(stored_name("main", "${env:x}").starts_with("$_{env:x}_"));
        assert_ne!(stored_name(HIVE, "a-b"), stored_name(HIVE, "a+b"));
        assert!(stored_name("main", &"é".repeat(300)).chars().count() <= 255);
    }
}
