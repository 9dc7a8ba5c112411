//! Column types as Delta and its SQL spell them.

use std::collections::BTreeMap;

use delta_kernel::schema::{ArrayType, DataType, PrimitiveType};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::{Context, Result};

pub fn to_delta(column_type: &ColumnType) -> Result<DataType> {
    Ok(match column_type {
        ColumnType::Boolean => DataType::BOOLEAN,
        ColumnType::SmallInt => DataType::SHORT,
        ColumnType::Int => DataType::INTEGER,
        ColumnType::BigInt => DataType::LONG,
        ColumnType::Float => DataType::FLOAT,
        ColumnType::Double => DataType::DOUBLE,
        ColumnType::Decimal { precision, scale } => DataType::decimal(*precision, *scale).or_failed(column_type)?,
        ColumnType::Date => DataType::DATE,
        ColumnType::Timestamp => DataType::TIMESTAMP_NTZ,
        ColumnType::TimestampTz => DataType::TIMESTAMP,
        ColumnType::Text => DataType::STRING,
        ColumnType::Binary => DataType::BINARY,
        ColumnType::List(element) => ArrayType::new(to_delta(element)?, true).into(),
    })
}

pub fn from_delta(data_type: &DataType) -> Option<ColumnType> {
    Some(match data_type {
        DataType::Primitive(primitive) => match primitive {
            PrimitiveType::Boolean => ColumnType::Boolean,
            PrimitiveType::Short => ColumnType::SmallInt,
            PrimitiveType::Integer => ColumnType::Int,
            PrimitiveType::Long => ColumnType::BigInt,
            PrimitiveType::Float => ColumnType::Float,
            PrimitiveType::Double => ColumnType::Double,
            PrimitiveType::Decimal(decimal) => {
                ColumnType::Decimal { precision: decimal.precision(), scale: decimal.scale() }
            }
            PrimitiveType::Date => ColumnType::Date,
            PrimitiveType::TimestampNtz => ColumnType::Timestamp,
            PrimitiveType::Timestamp => ColumnType::TimestampTz,
            PrimitiveType::String => ColumnType::Text,
            PrimitiveType::Binary => ColumnType::Binary,
            _ => return None,
        },
        DataType::Array(array) if matches!(array.element_type, DataType::Primitive(_)) => {
            ColumnType::List(Box::new(from_delta(&array.element_type)?))
        }
        _ => return None,
    })
}

pub fn is_timestamp_ntz(column_type: &ColumnType) -> bool {
    match column_type {
        ColumnType::List(element) => is_timestamp_ntz(element),
        other => *other == ColumnType::Timestamp,
    }
}

/// Whether it holds a struct, whose fields have names of their own.
pub fn has_fields(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(_) => true,
        DataType::Array(array) => has_fields(&array.element_type),
        DataType::Map(map) => has_fields(&map.key_type) || has_fields(&map.value_type),
        _ => false,
    }
}

/// In Spark SQL.
pub fn ddl(
    location: &str,
    columns: &[Column],
    partition_by: &[String],
    properties: &BTreeMap<String, String>,
) -> String {
    let columns: Vec<_> =
        columns.iter().map(|column| format!("  {} {}", quote(&column.name), sql(&column.ty))).collect();
    let clause = |keyword: &str, items: Vec<String>| match items.is_empty() {
        true => String::new(),
        false => format!("\n{keyword} ({})", items.join(", ")),
    };
    let literal = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
    let properties = properties.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value)));
    format!(
        "CREATE TABLE delta.{} (\n{}\n) USING DELTA{}{}",
        quote(location),
        columns.join(",\n"),
        clause("PARTITIONED BY", partition_by.iter().map(|name| quote(name)).collect()),
        clause("TBLPROPERTIES", properties.collect())
    )
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn sql(column_type: &ColumnType) -> String {
    match column_type {
        ColumnType::Timestamp => "TIMESTAMP_NTZ".to_owned(),
        ColumnType::TimestampTz => "TIMESTAMP".to_owned(),
        ColumnType::Text => "STRING".to_owned(),
        ColumnType::List(element) => format!("ARRAY<{}>", sql(element)),
        same => same.to_string().to_uppercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_reads_back_as_itself() {
        let scalars = "boolean smallint int bigint float double decimal(38,4) date timestamp timestamptz text binary";
        for name in scalars.split(' ').flat_map(|name| [name.to_owned(), format!("{name}[]")]) {
            let column_type: ColumnType = name.parse().unwrap();
            assert_eq!(from_delta(&to_delta(&column_type).unwrap()), Some(column_type));
        }
        assert_eq!(from_delta(&DataType::BYTE), None);
    }

    #[test]
    fn ddl_quotes_names() {
        let columns = [Column::new("a`b c", "timestamp[]".parse().unwrap()), Column::new("n", ColumnType::Int)];
        assert_eq!(
            ddl("/lake/s/t`", &columns, &["n".to_owned()], &[("owner".to_owned(), "it's".to_owned())].into()),
            "CREATE TABLE delta.`/lake/s/t``` (\n  `a``b c` ARRAY<TIMESTAMP_NTZ>,\n  `n` INT\n) USING DELTA\n\
             PARTITIONED BY (`n`)\nTBLPROPERTIES ('owner' = 'it\\'s')"
        );
    }
}
