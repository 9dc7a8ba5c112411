//! The type that PostgreSQL would give each expression, on which its spelling rests.

use std::fmt::{self, Display};

use lakeferry_common::Result;
use lakeferry_common::schema::ColumnType;
use lakeferry_common::source::SourceColumn;

use super::{refused, times, whole_literal};
use crate::predicate::expr::{CastType, Expr, Field, Function, Literal, Operator};
use crate::predicate::render::Renderer;
use crate::predicate::time::{TimeType, Unit};

const MOST_DIGITS: u16 = ColumnType::MAX_PRECISION as u16;
/// Databricks rounds a result of more than 38 digits, but never to fewer places than these.
const KEPT_PLACES: u16 = 6;
/// PostgreSQL keeps at least these of a quotient.
const QUOTIENT_DIGITS: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// NULL or quoted text, which takes the type of what it meets.
    Unknown,
    Boolean,
    /// With the digits that Databricks counts for it where it meets a decimal.
    Integer(u16),
    /// With its digits before and after the point.
    Decimal(u16, u16),
    Real,
    Double,
    Time(TimeType),
    Interval,
    Text,
    Binary,
    /// It can only be tested for NULL.
    Opaque,
}

impl Kind {
    pub const INT: Self = Self::Integer(10);
    pub const BIGINT: Self = Self::Integer(20);

    fn digits(self) -> Option<(u16, u16)> {
        match self {
            Self::Integer(whole) => Some((whole, 0)),
            Self::Decimal(whole, places) => Some((whole, places)),
            _ => None,
        }
    }

    pub fn is_exact(self) -> bool {
        self.digits().is_some()
    }

    pub fn is_number(self) -> bool {
        self.is_exact() || matches!(self, Self::Real | Self::Double)
    }

    /// The kind that holds both, if they can meet.
    pub fn with(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Opaque | Self::Interval, _) | (_, Self::Opaque | Self::Interval) => return None,
            (Self::Unknown, known) | (known, Self::Unknown) => known,
            (Self::Time(left), Self::Time(right)) => Self::Time(left.max(right)),
            (Self::Integer(left), Self::Integer(right)) => Self::Integer(left.max(right)),
            (Self::Double, number) | (number, Self::Double) if number.is_number() => Self::Double,
            (Self::Real, number) | (number, Self::Real) if number.is_number() => Self::Real,
            _ => match self.digits().zip(other.digits()) {
                Some((left, right)) => Self::Decimal(left.0.max(right.0), left.1.max(right.1)),
                None => return (self == other).then_some(self),
            },
        })
    }

    /// The name of a number's type.
    pub fn sql(self) -> String {
        match self {
            Self::Integer(..=5) => "SMALLINT".into(),
            Self::Integer(..=10) => "INT".into(),
            Self::Integer(_) => "BIGINT".into(),
            Self::Decimal(whole, places) => format!("DECIMAL({},{places})", whole + places),
            Self::Real => "FLOAT".into(),
            _ => "DOUBLE".into(),
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown | Self::Text => "text",
            Self::Boolean => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Decimal(..) => "a decimal",
            Self::Real | Self::Double => "a float",
            Self::Time(TimeType::Date) => "a date",
            Self::Time(_) => "a timestamp",
            Self::Interval => "an interval",
            Self::Binary => "binary",
            Self::Opaque => "an array, map, struct, variant or interval column",
        })
    }
}

pub(super) fn kind(renderer: &Renderer<'_>, expr: &Expr) -> Result<Kind> {
    Ok(match expr {
        Expr::Column(name) => of_column(renderer.column(name)?),
        Expr::Literal(Literal::Null | Literal::Text(_)) => Kind::Unknown,
        Expr::Literal(Literal::Number(digits)) => of_number(digits),
        Expr::Literal(Literal::Bytes(_)) => Kind::Binary,
        Expr::Literal(Literal::Time(_, ty)) => Kind::Time(*ty),
        Expr::Literal(Literal::Interval(_)) => Kind::Interval,
        Expr::Negate(value) => match kind(renderer, value)? {
            Kind::Integer(_) => Kind::BIGINT,
            number if number.is_number() => number,
            other => return Err(refused(format_args!("negating {other}"))),
        },
        Expr::Binary(_, Operator::Concat, _) => Kind::Text,
        Expr::Binary(_, operator @ (Operator::Json | Operator::JsonText), _) => {
            return Err(refused(format_args!("the operator {}", operator.sql())));
        }
        Expr::Binary(left, operator, right) => {
            of_arithmetic(kind(renderer, left)?, *operator, kind(renderer, right)?, reciprocal(right))?
        }
        Expr::Case { branches, otherwise, .. } => {
            common(renderer, branches.iter().map(|(_, then)| then).chain([&**otherwise]))?
        }
        Expr::Cast(value, to) => of_cast(kind(renderer, value)?, *to)?,
        Expr::Extract(Field::Epoch, _) => Kind::Decimal(14, 6),
        Expr::Extract(Field::Unit(Unit::Second), _) => Kind::Decimal(2, 6),
        Expr::Extract(..) => Kind::Decimal(10, 0),
        Expr::Truncate(_, value) => match kind(renderer, value)? {
            Kind::Time(TimeType::Timestamp) => Kind::Time(TimeType::Timestamp),
            _ => Kind::Time(TimeType::TimestampTz),
        },
        Expr::Call(Function("coalesce" | "nullif" | "greatest" | "least"), values) => common(renderer, values)?,
        Expr::Call(Function(name @ ("abs" | "ceil" | "floor" | "round")), values) => {
            match (*name, kind(renderer, &values[0])?, values.get(1)) {
                (_, other, _) if !other.is_number() => return Err(refused(format_args!("{name}() of {other}"))),
                ("abs", Kind::Integer(_), _) => Kind::BIGINT,
                ("abs", number, _) => number,
                (_, Kind::Decimal(whole, _), None) => Kind::Decimal((whole + 1).min(MOST_DIGITS), 0),
                (_, _, None) => Kind::Double,
                (_, number, Some(places)) => match number.digits().zip(whole_literal(places)) {
                    Some(((whole, own), places)) => {
                        let places = places.clamp(0, own.into()) as u16;
                        Kind::Decimal((whole + 1).min(MOST_DIGITS.saturating_sub(places)), places)
                    }
                    None => return Err(refused("round() of a float to some places, or to places that vary,")),
                },
            }
        }
        Expr::Call(Function("length" | "strpos"), _) => Kind::INT,
        Expr::Call(Function(name), _) if *name != "starts_with" => Kind::Text,
        _ => Kind::Boolean,
    })
}

/// The kind in which these are compared, or of which one is chosen.
pub(super) fn common<'e>(renderer: &Renderer<'_>, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Kind> {
    let mut all = Kind::Unknown;
    for expr in exprs {
        all = match (all, kind(renderer, expr)?) {
            (_, Kind::Interval) => return Err(times::arithmetic()),
            (_, next @ Kind::Opaque) => return Err(refused(format_args!("anything but IS NULL on {next}"))),
            (_, next) => all.with(next).ok_or_else(|| refused(format_args!("mixing {all} with {next}")))?,
        };
    }
    match all {
        Kind::Unknown => Ok(Kind::Text),
        Kind::Decimal(whole, places) if whole + places > MOST_DIGITS => {
            Err(refused("mixing decimals that need more than 38 digits between them"))
        }
        _ => Ok(all),
    }
}

fn of_column(column: &SourceColumn) -> Kind {
    let declared = column.declared.to_lowercase();
    let is_opaque =
        ["array<", "map<", "struct<", "variant", "interval", "geo"].iter().any(|word| declared.starts_with(word));
    match column.ty {
        ColumnType::Boolean => Kind::Boolean,
        ColumnType::SmallInt => Kind::Integer(5),
        ColumnType::Int => Kind::INT,
        ColumnType::BigInt => Kind::BIGINT,
        ColumnType::Float => Kind::Real,
        ColumnType::Double => Kind::Double,
        ColumnType::Decimal { precision, scale } => Kind::Decimal((precision - scale).into(), scale.into()),
        ColumnType::Date => Kind::Time(TimeType::Date),
        ColumnType::Timestamp => Kind::Time(TimeType::Timestamp),
        ColumnType::TimestampTz => Kind::Time(TimeType::TimestampTz),
        ColumnType::Binary => Kind::Binary,
        ColumnType::Text if !is_opaque => Kind::Text,
        ColumnType::Text | ColumnType::List(_) => Kind::Opaque,
    }
}

fn of_number(digits: &str) -> Kind {
    let Some(plain) = plain_digits(digits) else { return Kind::Decimal(MOST_DIGITS + 1, 0) };
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    let whole = whole.trim_start_matches(['-', '0']).len() as u16;
    if digits.parse::<i64>().is_ok() { Kind::Integer(whole) } else { Kind::Decimal(whole, fraction.len() as u16) }
}

/// The number with no exponent, which would make it a double. `None` if no decimal holds it.
pub(super) fn plain_digits(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (sign, mantissa) = mantissa.strip_prefix('-').map_or(("", mantissa), |rest| ("-", rest));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let places = fraction.len() as i64 - i64::from(exponent.parse::<i8>().ok()?);
    let (places, zeros) = (places.max(0) as usize, (-places).max(0) as usize);
    let digits = digits.trim_start_matches('0').to_owned() + &"0".repeat(zeros);
    if digits.len().max(places) > MOST_DIGITS.into() {
        return None;
    }
    let padded = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Some(format!("{sign}{whole}{}{fraction}", if places == 0 { "" } else { "." }))
}

/// One over a literal such as 2 or 100.0, if its digits end.
pub(super) fn reciprocal(divisor: &Expr) -> Option<String> {
    let Expr::Literal(Literal::Number(digits)) = divisor else { return None };
    let plain = plain_digits(digits)?;
    let places = plain.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let divisor: i128 = plain.replace('.', "").parse().ok()?;
    let power = (0..u32::from(QUOTIENT_DIGITS)).find(|power| 10_i128.pow(*power).checked_rem(divisor) == Some(0))?;
    plain_digits(&format!("{}e{}", 10_i128.pow(power) / divisor, places - power as i32))
}

fn of_arithmetic(left: Kind, operator: Operator, right: Kind, reciprocal: Option<String>) -> Result<Kind> {
    const DATE: Kind = Kind::Time(TimeType::Date);
    let both = match (left, right) {
        (DATE, DATE) => return Ok(Kind::INT),
        (DATE, Kind::Integer(_)) | (Kind::Integer(_), DATE) => return Ok(DATE),
        (Kind::Time(ty), _) | (_, Kind::Time(ty)) => return Ok(Kind::Time(ty.max(TimeType::Timestamp))),
        _ => left.with(right).filter(|both| both.is_number()),
    };
    match both.ok_or_else(|| refused(format_args!("{left} {} {right}", operator.sql())))? {
        Kind::Integer(_) => Ok(Kind::BIGINT),
        Kind::Real if !left.is_exact() && !right.is_exact() => Ok(Kind::Real),
        Kind::Decimal(whole, places) => {
            let [left, right] = [left, right].map(|side| side.digits().unwrap_or((whole, places)));
            let (whole, places) = match operator {
                // The two systems round a quotient differently, so it must need no rounding.
                Operator::Divide => reciprocal
                    .and_then(|factor| of_number(&factor).digits())
                    .map(|factor| (left.0 + factor.0 + 1, left.1 + factor.1))
                    .filter(|(whole, places)| whole + places <= QUOTIENT_DIGITS + 1)
                    .ok_or_else(|| refused("dividing a decimal that is not cast to double precision"))?,
                Operator::Multiply => (left.0 + right.0 + 1, left.1 + right.1),
                _ => (whole + 1, places),
            };
            if whole + places > MOST_DIGITS && places > KEPT_PLACES {
                return Err(refused("decimal arithmetic that needs more than 38 digits"));
            }
            Ok(Kind::Decimal(whole.min(MOST_DIGITS - places), places))
        }
        _ => Ok(Kind::Double),
    }
}

fn of_cast(from: Kind, to: CastType) -> Result<Kind> {
    Ok(match to {
        CastType::Boolean => Kind::Boolean,
        CastType::Integer("smallint") => Kind::Integer(5),
        CastType::Integer("integer") => Kind::INT,
        CastType::Integer(_) => Kind::BIGINT,
        CastType::Float("real") => Kind::Real,
        CastType::Float(_) => Kind::Double,
        CastType::Numeric(Some((precision @ 1..=MOST_DIGITS, scale))) if scale <= precision => {
            Kind::Decimal(precision - scale, scale)
        }
        CastType::Numeric(Some(_)) => return Err(refused("a cast to a numeric of more than 38 digits")),
        CastType::Numeric(None) => match from.digits() {
            Some((whole, places)) => Kind::Decimal(whole.max(1), places),
            None => return Err(refused(format_args!("a cast of {from} to numeric with no (P,S)"))),
        },
        CastType::Text("text") => Kind::Text,
        CastType::Text(name) => return Err(refused(format_args!("a cast to {name}"))),
        CastType::Time(ty) => Kind::Time(ty),
        CastType::Interval => return Err(times::arithmetic()),
    })
}
