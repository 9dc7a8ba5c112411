//! The source's types, as far as they decide what an operation means.

use std::fmt::{self, Display};

use arrow::datatypes::DataType;
use lakeferry_common::Result;
use lakeferry_common::schema::ColumnType;
use lakeferry_common::source::SourceColumn;

use super::refused;
use crate::predicate::expr::CastType;
use crate::predicate::postgres::type_name;
use crate::predicate::time::TimeType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Quoted text or NULL, which takes the kind of what it meets.
    Unknown,
    Boolean,
    Integer,
    /// With the digits that the source keeps after the point, if every value has as many.
    Numeric(Option<i8>),
    Real,
    Double,
    /// In microseconds since 1970, a date too. The two infinities are the ends of `i64`.
    Time(TimeType),
    /// In microseconds since midnight.
    TimeOfDay,
    /// In microseconds, besides these months.
    Interval {
        months: i32,
    },
    Text,
    /// `char(n)`: spaces at the end do not count.
    Padded,
    /// `citext`.
    Caseless,
    /// An enum: its labels' order is unknown.
    Label,
    /// In the usual form, which sorts as the values do.
    Uuid,
    Bytes,
    /// A type, by its declared name, of which nothing but NULL is understood.
    Opaque(String),
}

impl Kind {
    pub fn of_column(column: &SourceColumn) -> Self {
        let declared = column.declared.split_once(" (domain over ").map_or(&*column.declared, |(_, base)| base);
        let declared = declared.trim_end_matches(')');
        let scale = match (&column.ty, declared.split_once('(')) {
            (_, None) if declared == "numeric" => None,
            (_, Some(("numeric", digits))) => digits.split_once(',').and_then(|(_, scale)| scale.parse().ok()),
            (ColumnType::Decimal { scale, .. }, _) => Some(*scale as i8),
            _ => None,
        };
        let name = declared.split('(').next().unwrap_or_default().trim_end();
        match name {
            _ if matches!(column.ty, ColumnType::List(_))
                || declared.contains('[')
                || declared.contains(" COLLATE ") =>
            {
                Self::Opaque(column.declared.clone())
            }
            _ if declared.ends_with(" (enum") => Self::Label,
            // As PostgreSQL spells them.
            "boolean" => Self::Boolean,
            "smallint" | "integer" | "bigint" => Self::Integer,
            "numeric" => Self::Numeric(scale.map(|scale: i8| scale.max(0))),
            "real" => Self::Real,
            "double precision" => Self::Double,
            "date" => Self::Time(TimeType::Date),
            _ if name.starts_with("timestamp") && declared.ends_with("without time zone") => {
                Self::Time(TimeType::Timestamp)
            }
            _ if name.starts_with("timestamp") && declared.ends_with("with time zone") => {
                Self::Time(TimeType::TimestampTz)
            }
            _ if name.starts_with("time") && declared.ends_with("without time zone") => Self::TimeOfDay,
            "character" | "bpchar" => Self::Padded,
            _ if name.rsplit('.').next() == Some("citext") => Self::Caseless,
            "uuid" => Self::Uuid,
            "bytea" => Self::Bytes,
            "money" => Self::Opaque(column.declared.clone()),
            _ => match (name.to_lowercase().as_str(), &column.ty) {
                ("text" | "character varying" | "name" | "varchar" | "nvarchar" | "char" | "nchar" | "clob", _) => {
                    Self::Text
                }
                ("numeric" | "decimal", ColumnType::Text) => Self::Numeric(None),
                (_, ColumnType::Text) => Self::Opaque(column.declared.clone()),
                (_, ty) => Self::of_array(&ty.to_arrow()),
            },
        }
    }

    pub fn of_array(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean,
            _ if data_type.is_integer() => Self::Integer,
            DataType::Decimal128(_, scale) => Self::Numeric(Some(*scale)),
            DataType::Float32 => Self::Real,
            DataType::Float64 => Self::Double,
            DataType::Date32 => Self::Time(TimeType::Date),
            DataType::Timestamp(_, None) => Self::Time(TimeType::Timestamp),
            DataType::Timestamp(_, Some(_)) => Self::Time(TimeType::TimestampTz),
            DataType::Utf8 => Self::Text,
            DataType::Binary => Self::Bytes,
            other => Self::Opaque(other.to_string()),
        }
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    pub fn is_number(&self) -> bool {
        self.is_float() || matches!(self, Self::Integer | Self::Numeric(_))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Unknown | Self::Text | Self::Padded | Self::Caseless)
    }

    /// The kind that both take as results of one CASE, or in one list.
    pub fn common(&self, other: &Self) -> Result<Self> {
        use Kind::*;
        Ok(match (self, other) {
            (Unknown | Integer | Numeric(_), Numeric(_)) | (Numeric(_), Unknown | Integer) if self != other => {
                Numeric(None)
            }
            (Unknown, kind) | (kind, Unknown) => kind.clone(),
            _ if self == other => self.clone(),
            (Double, number) | (number, Double) if number.is_number() => Double,
            (Real, number) | (number, Real) if number.is_number() => Real,
            (Time(one), Time(other)) => Time(*one.max(other)),
            _ => return Err(refused(format_args!("mixing {self} with {other}"))),
        })
    }

    /// The kind that both take on the two sides of an operator.
    pub fn operand(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Real, number) | (number, Self::Real) if number.is_number() && self != other => Self::Double,
            (Self::Unknown, Self::Unknown) => Self::Text,
            // PostgreSQL compares intervals as if every month had 30 days.
            (Self::Interval { .. } | Self::Unknown, Self::Interval { .. }) | (Self::Interval { .. }, Self::Unknown) => {
                Self::Interval { months: 0 }
            }
            _ => self.common(other)?,
        })
    }

    /// The kind that this takes when it is compared with `other`, which is what `nullif` returns.
    pub fn as_left_operand(&self, other: &Self) -> Result<Self> {
        match (self, other) {
            (Self::Integer, Self::Numeric(_)) => Ok(Self::Numeric(Some(0))),
            (Self::Unknown, _) | (Self::Integer | Self::Numeric(_), Self::Real | Self::Double) => self.operand(other),
            _ => Ok(self.clone()),
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown | Self::Text => "text",
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Numeric(_) => "numeric",
            Self::Real => "real",
            Self::Double => "double precision",
            Self::Time(ty) => return f.write_str(&type_name(CastType::Time(*ty))),
            Self::TimeOfDay => "time",
            Self::Interval { .. } => "interval",
            Self::Padded => "char(n)",
            Self::Caseless => "citext",
            Self::Label => "enum",
            Self::Uuid => "uuid",
            Self::Bytes => "bytea",
            Self::Opaque(declared) if declared.is_empty() => "untyped",
            Self::Opaque(declared) => declared,
        })
    }
}
