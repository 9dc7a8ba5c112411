//! PostgreSQL's `numeric` in 76 digits. An array's scale is whatever its values need.
//!
//! Arrow's own kernels know no NaN or infinity, and round a quotient differently.

use arrow::array::{Array, AsArray, Decimal128Array, Decimal256Array, Int64Array, StringArray};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, DecimalType, i256};
use lakeferry_common::{Error, Result};

use super::convert::unreadable;
use super::kind::Kind;
use super::refused;
use super::values::{Values, aligned};
use crate::predicate::expr::Operator;

// Beyond every number of 76 digits, and in PostgreSQL's order.
const MINUS_INFINITY: i256 = i256::MIN;
const INFINITY: i256 = i256::from_parts(u128::MAX - 1, i128::MAX);
const NAN: i256 = i256::MAX;
/// As PostgreSQL spells them, then as Rust does.
const SPECIAL: [(&str, i256); 5] =
    [("-Infinity", MINUS_INFINITY), ("Infinity", INFINITY), ("NaN", NAN), ("-inf", MINUS_INFINITY), ("inf", INFINITY)];

fn is_special(digits: i256) -> bool {
    digits == MINUS_INFINITY || digits >= INFINITY
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// Halves go away from zero.
    Nearest,
    Down,
    Up,
}

/// `digits` times ten to the power of minus `scale`.
#[derive(Clone, Copy)]
struct Number {
    digits: i256,
    scale: i32,
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        if let Some((_, digits)) = SPECIAL.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            return Some(Self { digits, scale: 0 });
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse::<i16>().ok()?.into())?;
        Some(Self { digits: i256::from_string(&format!("{whole}{fraction}"))?, scale })
    }

    /// Its digits at another scale.
    fn at(self, scale: i32, rounding: Rounding) -> Result<i256> {
        match scale - self.scale {
            _ if scale == self.scale || is_special(self.digits) => Ok(self.digits),
            places @ 1.. => self.digits.checked_mul(power_of_ten(places)?).ok_or_else(too_long),
            places => Ok(quotient(self.digits, power_of_ten(-places)?, rounding)),
        }
    }

    /// The power of 10,000 of its first group of four digits, and that group: how PostgreSQL stores it.
    fn leading_group(self) -> Result<(i32, i256)> {
        if self.digits == i256::ZERO {
            return Ok((0, i256::ZERO));
        }
        let size = Self { digits: self.digits.wrapping_abs(), ..self };
        let weight = (size.digits.to_string().len() as i32 - 1 - self.scale).div_euclid(4);
        Ok((weight, size.at(-4 * weight, Rounding::Down)?))
    }

    /// PostgreSQL gives a quotient at least 16 significant digits, and no fewer places than an operand shows.
    fn divided(self, divisor: Self, shown_places: i32) -> Result<Self> {
        let ((weight, group), (divisor_weight, divisor_group)) = (self.leading_group()?, divisor.leading_group()?);
        let scale = (16 - 4 * (weight - divisor_weight - i32::from(group <= divisor_group))).max(shown_places);
        let shift = (scale + divisor.scale).max(self.scale);
        let (dividend, divisor) = (self.at(shift, Rounding::Nearest)?, divisor.at(shift - scale, Rounding::Nearest)?);
        Ok(Self { digits: quotient(dividend, divisor, Rounding::Nearest), scale })
    }
}

fn power_of_ten(exponent: i32) -> Result<i256> {
    i256::from_i128(10).checked_pow(exponent.unsigned_abs()).ok_or_else(too_long)
}

fn quotient(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let (towards_zero, remainder) = (dividend / divisor, dividend % divisor);
    let sign = remainder.signum() * divisor.signum();
    let goes_away_from_zero = match rounding {
        Rounding::Nearest => remainder.wrapping_abs() >= divisor.wrapping_abs() - remainder.wrapping_abs(),
        Rounding::Down => sign.is_negative(),
        Rounding::Up => sign.is_positive(),
    };
    if goes_away_from_zero { towards_zero + sign } else { towards_zero }
}

fn too_long() -> Error {
    refused(format_args!("a number of more than {DECIMAL256_MAX_PRECISION} digits"))
}

fn numbers(values: &Values) -> impl Iterator<Item = Option<Number>> {
    let array = values.array.as_primitive::<Decimal256Type>();
    array.iter().map(|digits| Some(Number { digits: digits?, scale: array.scale().into() }))
}

fn with_scale(digits: Decimal256Array, scale: i8) -> Decimal256Array {
    digits.with_data_type(DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale))
}

fn gathered(numbers: &[Option<Number>], least_scale: i8) -> Result<Decimal256Array> {
    let scale = numbers.iter().flatten().map(|number| number.scale).fold(least_scale.into(), i32::max);
    let digits = numbers.iter().map(|number| number.map(|number| number.at(scale, Rounding::Nearest)).transpose());
    let scale = i8::try_from(scale).ok().filter(|scale| *scale <= Decimal256Type::MAX_SCALE).ok_or_else(too_long)?;
    Ok(with_scale(digits.collect::<Result<_>>()?, scale))
}

fn mapped(values: &Values, kind: Kind, least_scale: i8, map: impl Fn(Number) -> Result<Number>) -> Result<Values> {
    let numbers = numbers(values).map(|number| number.map(&map).transpose()).collect::<Result<Vec<_>>>()?;
    Ok(Values::new(kind, gathered(&numbers, least_scale)?))
}

pub(super) fn parse(texts: &StringArray) -> Result<Decimal256Array> {
    let parse = |text: &str| Number::parse(text.trim()).ok_or_else(|| unreadable(&Kind::Numeric(None)));
    gathered(&texts.iter().map(|text| text.map(parse).transpose()).collect::<Result<Vec<_>>>()?, 0)
}

pub(super) fn from_decimals(decimals: &Decimal128Array) -> Decimal256Array {
    with_scale(decimals.unary(i256::from_i128), decimals.scale())
}

pub(super) fn from_integers(digits: &Int64Array, scale: i8) -> Decimal256Array {
    with_scale(digits.unary(i256::from), scale)
}

pub(super) fn to_integers(values: &Values) -> Result<Values> {
    let whole = round(values, 0, Rounding::Nearest)?;
    let integers = numbers(&whole).map(|number| i64::try_from(number?.digits.to_i128()?).ok());
    Ok(Values::new(Kind::Integer, integers.collect::<Int64Array>()))
}

pub(super) fn to_text(values: &Values) -> StringArray {
    let text = |Number { digits, scale }| match SPECIAL.iter().find(|(_, special)| *special == digits) {
        Some((name, _)) => name.to_string(),
        None => Decimal256Type::format_decimal(digits, DECIMAL256_MAX_PRECISION, scale as i8),
    };
    numbers(values).map(|number| number.map(text)).collect()
}

pub(super) fn widest_scale(operands: &[Values]) -> i8 {
    let decimals = operands.iter().filter_map(|values| values.array.as_primitive_opt::<Decimal256Type>());
    decimals.map(Decimal256Array::scale).max().unwrap_or(0)
}

pub(super) fn rescaled(values: &Values, scale: i8) -> Result<Values> {
    if values.array.data_type() == &DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale) {
        return Ok(values.clone());
    }
    mapped(values, values.kind.clone(), scale, Ok)
}

pub(super) fn at_one_scale(operands: [Values; 2]) -> Result<[Values; 2]> {
    let scale = widest_scale(&operands);
    Ok([rescaled(&operands[0], scale)?, rescaled(&operands[1], scale)?])
}

/// A negative number of places rounds to tens, hundreds and so on.
pub(super) fn round(values: &Values, places: i32, rounding: Rounding) -> Result<Values> {
    let shown = i8::try_from(places.max(0)).map_err(|_| too_long())?;
    mapped(values, Kind::Numeric(Some(shown)), shown, |number| {
        Ok(Number { digits: number.at(places, rounding)?, scale: places })
    })
}

pub(super) fn abs(values: &Values) -> Result<Values> {
    mapped(values, values.kind.clone(), 0, |number| {
        Ok(Number {
            digits: if number.digits == MINUS_INFINITY { INFINITY } else { number.digits.wrapping_abs() },
            ..number
        })
    })
}

pub(super) fn binary(left: Values, operator: Operator, right: Values) -> Result<Values> {
    let shown = |values: &Values| match values.kind {
        Kind::Integer => Some(0),
        Kind::Numeric(scale) => scale,
        _ => None,
    };
    let places = shown(&left).zip(shown(&right));
    let most_places = places.map(|(left, right)| left.max(right));
    let kind = Kind::Numeric(match operator {
        Operator::Divide if places.is_none() => return Err(refused("dividing a numeric that has no fixed scale")),
        Operator::Divide => None,
        Operator::Multiply => places.and_then(|(left, right)| left.checked_add(right)),
        _ => most_places,
    });
    let apply = |left: Number, right: Number| {
        if left.digits == NAN || right.digits == NAN {
            return Ok(Some(Number { digits: NAN, scale: 0 }));
        }
        if is_special(left.digits) || is_special(right.digits) {
            return Err(refused("arithmetic on an infinite numeric"));
        }
        let scale = left.scale.max(right.scale);
        let (one, other) = (left.at(scale, Rounding::Nearest)?, right.at(scale, Rounding::Nearest)?);
        let (digits, scale) = match operator {
            Operator::Add => (one.checked_add(other), scale),
            Operator::Subtract => (one.checked_sub(other), scale),
            Operator::Multiply => (left.digits.checked_mul(right.digits), left.scale + right.scale),
            _ if other == i256::ZERO => return Ok(None),
            Operator::Divide => return left.divided(right, most_places.unwrap_or(0).into()).map(Some),
            _ => (one.checked_rem(other), scale),
        };
        Ok(Some(Number { digits: digits.ok_or_else(too_long)?, scale }))
    };
    let [left, right] = aligned([left.to(&kind)?, right.to(&kind)?])?;
    let pairs = numbers(&left).zip(numbers(&right)).map(|(left, right)| left.zip(right));
    let results = pairs.map(|pair| pair.map_or(Ok(None), |(left, right)| apply(left, right)));
    Ok(Values::new(kind, gathered(&results.collect::<Result<Vec<_>>>()?, 0)?))
}
