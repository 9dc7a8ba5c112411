//! From a column's declared type to ours. SQLite enforces none of them, so a value may still be unfit.

use lakeferry_common::schema::ColumnType;

pub(crate) fn column_type(declared: &str) -> ColumnType {
    let declared = declared.to_ascii_uppercase();
    let words: Vec<_> = declared.split(|c: char| c.is_whitespace() || "(,)".contains(c)).collect();
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match words[..] {
        // Others' names for values that applications store as text.
        _ if has(&["[", "POINT", "INTERVAL"]) => ColumnType::Text,
        ["BOOLEAN" | "BOOL", ..] => ColumnType::Boolean,
        ["DATE"] => ColumnType::Date,
        ["TIMESTAMPTZ" | "DATETIMEOFFSET", ..] | ["TIMESTAMP", .., "WITH", "TIME", "ZONE"] => ColumnType::TimestampTz,
        ["DATETIME" | "DATETIME2" | "SMALLDATETIME" | "TIMESTAMP", ..] => ColumnType::Timestamp,
        ["NUMERIC" | "DECIMAL" | "NUMBER", precision] => decimal(precision, "0"),
        ["NUMERIC" | "DECIMAL" | "NUMBER", precision, scale] => decimal(precision, scale),
        // SQLite's own rules of affinity, in their order.
        _ if has(&["INT"]) => ColumnType::BigInt,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => ColumnType::Text,
        _ if has(&["BLOB", "BINARY", "BYTEA"]) => ColumnType::Binary,
        _ if has(&["REAL", "FLOA", "DOUB"]) => ColumnType::Double,
        _ => ColumnType::Text,
    }
}

fn decimal(precision: &str, scale: &str) -> ColumnType {
    let digits = precision.parse().ok().zip(scale.parse().ok());
    digits.and_then(|(precision, scale)| ColumnType::decimal(precision, scale)).unwrap_or(ColumnType::Text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_types_map_to_the_closest_exact_type() {
        for (expected, declared) in [
            ("bigint", "INTEGER;tinyint(1);UNSIGNED BIG INT"),
            ("double", "REAL;float;DOUBLE PRECISION"),
            ("decimal(10,2)", "NUMERIC(10,2);decimal ( 10 , 2 )"),
            ("decimal(5,0)", "NUMERIC(5)"),
            ("boolean", "Boolean"),
            ("date", "DATE"),
            ("timestamp", "DATETIME;timestamp(6);timestamp without time zone"),
            ("timestamptz", "timestamptz;TIMESTAMP WITH TIME ZONE"),
            ("binary", "BLOB;varbinary(16)"),
            ("text", ";ANY;NVARCHAR(40);NUMERIC;NUMERIC(39,2);TIME;JSON;POINT;INTERVAL;int[]"),
        ] {
            for declared in declared.split(';') {
                assert_eq!(column_type(declared).to_string(), expected, "{declared}");
            }
        }
    }
}
