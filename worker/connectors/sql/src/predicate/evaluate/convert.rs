//! From one kind to another: reading a column, reading a literal, and CAST.

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, Float64Array, Int64Array, StringArray,
};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use lakeferry_common::source::SourceColumn;
use lakeferry_common::{Error, Result};
use uuid::Uuid;

use super::kind::Kind;
use super::values::Values;
use super::{kernel_failed, numeric, refused, text, times};
use crate::predicate::expr::CastType;
use crate::predicate::lower::from_hex;
use crate::predicate::time::{DAY_MICROS, Interval, TimeType, Unit};

/// Gives a column's stored values the kind that they have at the source.
pub(super) fn read(column: &SourceColumn, array: ArrayRef) -> Result<Values> {
    let kind = Kind::of_column(column);
    let stored = Kind::of_array(array.data_type());
    let held = match &stored {
        _ if matches!(kind, Kind::Opaque(_)) => return Ok(Values { kind, array }),
        Kind::Text => return parse(array.as_string(), &kind),
        Kind::Numeric(_) => Values::new(stored.clone(), numeric::from_decimals(array.as_primitive())),
        Kind::Time(TimeType::Date) => {
            let days: &Date32Array = array.as_primitive();
            Values::new(stored.clone(), days.unary::<_, Int64Type>(|days| i64::from(days).saturating_mul(DAY_MICROS)))
        }
        Kind::Integer | Kind::Time(_) => Values { kind: stored.clone(), array: retyped(&array, &DataType::Int64)? },
        Kind::Real | Kind::Double => Values { kind: stored.clone(), array: retyped(&array, &DataType::Float64)? },
        _ => Values { kind: stored.clone(), array },
    };
    match (&stored, &kind) {
        (Kind::Numeric(_), Kind::Integer) | (Kind::Time(_), Kind::Time(TimeType::Date)) => {
            let narrowed = held.clone().to(&kind)?;
            let [held, restored] = match stored {
                Kind::Numeric(_) => numeric::at_one_scale([held, narrowed.clone().to(&stored)?])?,
                _ => [held, narrowed.clone()],
            };
            let changed = cmp::distinct(&held.array, &restored.array).map_err(kernel_failed)?;
            if changed.true_count() > 0 { Err(unreadable(&kind)) } else { Ok(narrowed) }
        }
        (Kind::Integer | Kind::Numeric(_), _) if kind.is_number() => held.to(&kind),
        (Kind::Real | Kind::Double, Kind::Real) | (Kind::Time(_), Kind::Time(_)) => held.to(&kind),
        _ if stored == kind => Ok(held),
        _ => Err(refused(format_args!("storing {kind} as {stored}"))),
    }
}

pub(super) fn cast(values: Values, to: CastType) -> Result<Values> {
    let kind = match to {
        CastType::Boolean => Kind::Boolean,
        CastType::Integer(_) => Kind::Integer,
        CastType::Float("real") => Kind::Real,
        CastType::Float(_) => Kind::Double,
        CastType::Numeric(None) => match values.kind {
            Kind::Integer => Kind::Numeric(Some(0)),
            Kind::Numeric(scale) => Kind::Numeric(scale),
            _ => Kind::Numeric(None),
        },
        CastType::Numeric(Some((_, scale))) => {
            return numeric::round(&values.to(&Kind::Numeric(None))?, scale.into(), numeric::Rounding::Nearest);
        }
        CastType::Text("text") => Kind::Text,
        CastType::Text("uuid") => Kind::Uuid,
        CastType::Text("time") => Kind::TimeOfDay,
        CastType::Text(name) => return Err(refused(format_args!("a cast to {name}"))),
        CastType::Time(TimeType::Date) if values.kind.is_text() => {
            return values.to(&Kind::Time(TimeType::Timestamp))?.to(&Kind::Time(TimeType::Date));
        }
        CastType::Time(ty) => Kind::Time(ty),
        CastType::Interval => return Err(refused("a cast to interval")),
    };
    values.to(&kind)
}

impl Values {
    pub fn to(self, kind: &Kind) -> Result<Self> {
        use Kind::*;
        let as_kind = |array| Ok(Self { kind: kind.clone(), array });
        match (&self.kind, kind) {
            (from, to) if from == to => Ok(self),
            (Padded, Text) => Ok(text::unpadded(&self)),
            (Unknown, _) => parse(self.texts(), kind).map_err(|error| match self.texts().iter().next().flatten() {
                Some(text) if !matches!(kind, Opaque(_)) => refused(format_args!("reading '{text}' as {kind}")),
                _ => error,
            }),
            (Text | Padded | Caseless, _) | (Label | Uuid, Text) => parse(self.texts(), kind),
            (Numeric(_), Numeric(_)) => as_kind(self.array),
            (Integer, Numeric(_)) => Ok(Self::new(kind.clone(), numeric::from_integers(self.integers(), 0))),
            (Numeric(_), Integer) => numeric::to_integers(&self),
            // Through text, so that each is rounded once.
            (Numeric(_), Real | Double) => parse(&numeric::to_text(&self), kind),
            (Numeric(Some(scale)), Text) => {
                let shown = numeric::round(&self, (*scale).into(), numeric::Rounding::Nearest)?;
                Ok(Self::new(Text, numeric::to_text(&shown)))
            }
            (Integer, Double) => as_kind(retyped(&self.array, &DataType::Float64)?),
            (Integer | Double, Real) => {
                as_kind(retyped(&retyped(&self.array, &DataType::Float32)?, &DataType::Float64)?)
            }
            (Real, Double) => as_kind(self.array),
            (Real | Double, Integer) => {
                as_kind(retyped(&self.floats().unary::<_, Float64Type>(f64::round_ties_even), &DataType::Int64)?)
            }
            (Real | Double, Numeric(_)) => {
                // PostgreSQL keeps 6 significant digits of a real, and 15 of a double.
                let places = if self.kind == Real { 5 } else { 14 };
                parse(&self.floats().iter().map(|value| Some(format!("{:.places$e}", value?))).collect(), kind)
            }
            (Integer, Boolean) => as_kind(retyped(&self.array, &DataType::Boolean)?),
            (Boolean, Integer) => as_kind(retyped(&self.array, &DataType::Int64)?),
            (Boolean | Integer, Text) => as_kind(retyped(&self.array, &DataType::Utf8)?),
            (Time(_), Time(TimeType::Date)) => as_kind(times::truncate(Unit::Day, &self)?.array),
            (Time(_), Time(_)) => as_kind(self.array),
            (Time(ty), Text) => times::to_text(&self, *ty),
            (Time(_), TimeOfDay) => times::time_of_day(&self),
            (Interval { months }, Interval { months: 0 }) => {
                let micros = i64::from(*months).saturating_mul(30 * DAY_MICROS);
                Ok(Self::new(kind.clone(), self.integers().unary::<_, Int64Type>(|rest| rest.saturating_add(micros))))
            }
            (from, to) => Err(refused(format_args!("turning {from} into {to}"))),
        }
    }
}

fn retyped(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    arrow::compute::cast(array, data_type).map_err(kernel_failed)
}

fn parse(texts: &StringArray, kind: &Kind) -> Result<Values> {
    fn each<T, A: FromIterator<Option<T>> + Array + 'static>(
        texts: &StringArray,
        kind: &Kind,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Values> {
        let parsed = texts.iter().map(|text| text.map(|text| parse(text.trim()).ok_or_else(|| unreadable(kind))));
        Ok(Values::new(kind.clone(), parsed.map(Option::transpose).collect::<Result<A>>()?))
    }
    match kind {
        Kind::Unknown | Kind::Text | Kind::Padded | Kind::Caseless | Kind::Label => {
            Ok(Values::new(kind.clone(), texts.clone()))
        }
        Kind::Boolean => each::<_, BooleanArray>(texts, kind, boolean),
        Kind::Integer => each::<i64, Int64Array>(texts, kind, |text| text.parse().ok()),
        Kind::Numeric(_) => Ok(Values::new(kind.clone(), numeric::parse(texts)?)),
        Kind::Real => each::<_, Float64Array>(texts, kind, |text| text.parse::<f32>().ok().map(f64::from)),
        Kind::Double => each::<f64, Float64Array>(texts, kind, |text| text.parse().ok()),
        Kind::Time(ty) => each::<_, Int64Array>(texts, kind, |text| times::parse(text, *ty)),
        Kind::TimeOfDay => each::<_, Int64Array>(texts, kind, times::parse_time_of_day),
        Kind::Interval { months } => each::<_, Int64Array>(texts, kind, |text| {
            Interval::parse(text).ok().filter(|parsed| parsed.months == *months).map(|parsed| parsed.micros)
        }),
        Kind::Uuid => each::<_, StringArray>(texts, kind, |text| Some(Uuid::try_parse(text).ok()?.to_string())),
        Kind::Bytes => each::<_, BinaryArray>(texts, kind, |text| from_hex(text.strip_prefix("\\x")?)),
        Kind::Opaque(_) => Err(refused(format_args!("using a value of the type {kind}"))),
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "on" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

pub(super) fn unreadable(kind: &Kind) -> Error {
    refused(format_args!("a value that cannot be read exactly as {kind}"))
}
