//! Names and types that every connector shares.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Both parts are plain text: a dot in either is not nesting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// Dates and timestamps hold the years 1 to 9999, timestamps to the microsecond.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ColumnType {
    Boolean,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    /// `1 <= precision <= 38` and `scale <= precision`.
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// A wall-clock time with no zone.
    Timestamp,
    /// An instant, kept in UTC.
    TimestampTz,
    Text,
    Binary,
    /// Its elements may be NULL, and are not lists.
    List(Box<ColumnType>),
}

impl ColumnType {
    pub const MAX_PRECISION: u8 = 38;

    /// The decimal that holds every value of SQL's `numeric(precision, scale)`, if one does.
    /// The scale may be negative or exceed the precision.
    pub fn decimal(precision: i32, scale: i32) -> Option<Self> {
        let whole_digits = precision.checked_sub(scale)?.max(0);
        let scale = scale.max(0);
        let precision = u8::try_from(whole_digits.checked_add(scale)?).ok()?;
        (1..=Self::MAX_PRECISION).contains(&precision).then_some(Self::Decimal { precision, scale: scale as u8 })
    }

    /// Whether every value of `other` has an exact form in this type.
    pub fn holds(&self, other: &Self) -> bool {
        use ColumnType::*;
        match (self, other) {
            (Text, _) | (Int | BigInt, SmallInt) | (BigInt, Int) => true,
            (Double, Float | SmallInt | Int) | (Timestamp, Date) => true,
            (Decimal { precision, scale }, _) => {
                other.digits().is_some_and(|(whole, fraction)| whole <= precision - scale && fraction <= *scale)
            }
            (List(element), List(other)) => element.holds(other),
            _ => self == other,
        }
    }

    /// This type if it holds `other`'s values, else the narrowest that holds both. At worst that is text.
    pub fn widened_for(&self, other: &Self) -> Self {
        let decimal = || {
            let ((whole, fraction), (other_whole, other_fraction)) = self.digits().zip(other.digits())?;
            let scale = i32::from(fraction.max(other_fraction));
            Self::decimal(i32::from(whole.max(other_whole)) + scale, scale)
        };
        match (self, other) {
            _ if self.holds(other) => self.clone(),
            _ if other.holds(self) => other.clone(),
            (Self::List(element), Self::List(other)) => Self::List(Box::new(element.widened_for(other))),
            _ if Self::Double.holds(self) && Self::Double.holds(other) => Self::Double,
            _ => decimal().unwrap_or(Self::Text),
        }
    }

    /// Whether its values are whole steps on one scale: integers, decimals, dates and timestamps.
    pub fn is_exact_scale(&self) -> bool {
        self.digits().is_some() || matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    /// The most digits before and after the point.
    fn digits(&self) -> Option<(u8, u8)> {
        match self {
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((precision - scale, *scale)),
            _ => None,
        }
    }

    pub fn to_arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Text => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::List(element) => DataType::List(element.element_field()),
        }
    }

    /// The Arrow field of a list of this type.
    pub fn element_field(&self) -> FieldRef {
        Arc::new(Field::new("element", self.to_arrow(), true))
    }
}

impl Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Text => "text",
            Self::Binary => "binary",
            Self::List(element) => return write!(f, "{element}[]"),
        })
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_lowercase().replace(' ', "");
        let parsed = match name.strip_suffix("[]") {
            Some(element) => parse_scalar(element).map(|element| Self::List(Box::new(element))),
            None => parse_scalar(&name),
        };
        parsed.ok_or_else(|| {
            Error::usage(format!(
                "'{text}' is not a type: use boolean, smallint, int, bigint, float, double, decimal(P,S) of up to \
                 38 digits, date, timestamp, timestamptz, text or binary, with [] after it for a list"
            ))
        })
    }
}

fn parse_scalar(name: &str) -> Option<ColumnType> {
    Some(match name {
        "boolean" | "bool" => ColumnType::Boolean,
        "smallint" | "short" => ColumnType::SmallInt,
        "int" | "integer" => ColumnType::Int,
        "bigint" | "long" => ColumnType::BigInt,
        "float" | "real" => ColumnType::Float,
        "double" | "doubleprecision" => ColumnType::Double,
        "date" => ColumnType::Date,
        "timestamp" | "timestamp_ntz" => ColumnType::Timestamp,
        "timestamptz" => ColumnType::TimestampTz,
        "text" | "string" | "varchar" => ColumnType::Text,
        "binary" | "bytea" => ColumnType::Binary,
        _ => {
            let arguments = name.strip_prefix("decimal(").or(name.strip_prefix("numeric("))?.strip_suffix(')')?;
            let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
            ColumnType::decimal(precision.parse().ok()?, scale.parse().ok()?)?
        }
    })
}

impl TryFrom<String> for ColumnType {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<ColumnType> for String {
    fn from(column_type: ColumnType) -> Self {
        column_type.to_string()
    }
}

/// Every column may hold NULL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: ColumnType,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: ColumnType) -> Self {
        Self { name: name.into(), ty }
    }
}

pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    let fields = columns.iter().map(|column| Field::new(&column.name, column.ty.to_arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_widened_type_is_the_narrowest_that_holds_both() {
        for line in [
            "smallint int int",
            "bigint int bigint",
            "bigint decimal(4,2) decimal(21,2)",
            "decimal(10,2) decimal(6,4) decimal(12,4)",
            "decimal(38,0) decimal(2,1) text",
            "float int double",
            "bigint double text",
            "date timestamp timestamp",
            "timestamp timestamptz text",
            "int[] bigint[] bigint[]",
            "int[] date[] text[]",
            "int[] int text",
        ] {
            let types: Vec<ColumnType> = line.split(' ').map(|name| name.parse().unwrap()).collect();
            assert_eq!(
                [types[0].widened_for(&types[1]), types[1].widened_for(&types[0])],
                [types[2].clone(), types[2].clone()]
            );
            assert!(types[2].holds(&types[0]) && types[2].holds(&types[1]), "{line}");
        }
    }
}
