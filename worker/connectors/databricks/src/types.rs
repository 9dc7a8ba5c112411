//! Databricks' types and ours.

use lakeferry_common::schema::ColumnType;

/// The type that holds the same values as Databricks' `type_text`, no more and no fewer.
pub fn column_type(type_text: &str) -> Option<ColumnType> {
    let name = type_text.trim().to_lowercase();
    match element_of(&name) {
        Some(element) => scalar(element).map(|element| ColumnType::List(Box::new(element))),
        None => scalar(&name),
    }
}

/// The narrowest type that holds every value of `type_text`. `None` if only text made from them does.
pub fn closest_type(type_text: &str) -> Option<ColumnType> {
    let closest = |name: &str| match name.split(['(', ' ']).next() {
        Some("tinyint" | "byte") => Some(ColumnType::SmallInt),
        Some("char" | "varchar" | "string") => Some(ColumnType::Text),
        _ => scalar(name),
    };
    let name = type_text.trim().to_lowercase();
    match element_of(&name) {
        Some(element) => closest(element).map(|element| ColumnType::List(Box::new(element))),
        None => closest(&name),
    }
}

pub fn sql_type(ty: &ColumnType) -> String {
    match ty {
        ColumnType::Boolean => "BOOLEAN",
        ColumnType::SmallInt => "SMALLINT",
        ColumnType::Int => "INT",
        ColumnType::BigInt => "BIGINT",
        ColumnType::Float => "FLOAT",
        ColumnType::Double => "DOUBLE",
        ColumnType::Decimal { precision, scale } => return format!("DECIMAL({precision},{scale})"),
        ColumnType::Date => "DATE",
        ColumnType::Timestamp => "TIMESTAMP_NTZ",
        ColumnType::TimestampTz => "TIMESTAMP",
        ColumnType::Text => "STRING",
        ColumnType::Binary => "BINARY",
        ColumnType::List(element) => return format!("ARRAY<{}>", sql_type(element)),
    }
    .to_owned()
}

fn element_of(name: &str) -> Option<&str> {
    name.strip_prefix("array<")?.strip_suffix('>').map(str::trim)
}

fn scalar(name: &str) -> Option<ColumnType> {
    Some(match name {
        "boolean" => ColumnType::Boolean,
        "smallint" | "short" => ColumnType::SmallInt,
        "int" | "integer" => ColumnType::Int,
        "bigint" | "long" => ColumnType::BigInt,
        "float" | "real" => ColumnType::Float,
        "double" => ColumnType::Double,
        "date" => ColumnType::Date,
        "timestamp_ntz" => ColumnType::Timestamp,
        "timestamp" | "timestamp_ltz" => ColumnType::TimestampTz,
        "string" | "string collate utf8_binary" => ColumnType::Text,
        "binary" => ColumnType::Binary,
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            ColumnType::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?)?
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_types_match_exactly() {
        for name in ["smallint", "float", "decimal(38,9)", "timestamp", "timestamptz", "text", "binary", "date[]"] {
            let ty: ColumnType = name.parse().unwrap();
            assert_eq!(column_type(&sql_type(&ty)), Some(ty));
        }
        for (text, closest) in [
            ("TINYINT", Some("smallint")),
            ("varchar(5)", Some("text")),
            ("STRING COLLATE UTF8_LCASE", Some("text")),
            ("ARRAY<TINYINT>", Some("smallint[]")),
            ("ARRAY<ARRAY<INT>>", None),
            ("STRUCT<a: STRING>", None),
            ("INTERVAL DAY", None),
        ] {
            assert_eq!((column_type(text), closest_type(text)), (None, closest.map(|name| name.parse().unwrap())));
        }
    }
}
