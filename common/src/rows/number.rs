//! Numbers from text, exactly or not at all.

use std::str::FromStr;

use super::value::Unfit;

/// The values of one `decimal(precision, scale)`, as scaled integers.
#[derive(Clone, Copy)]
pub(super) struct DecimalRange {
    pub max: i128,
    scale: u8,
}

impl DecimalRange {
    pub fn new(precision: u8, scale: u8) -> Self {
        Self { max: 10_i128.pow(precision.into()) - 1, scale }
    }

    #[inline(always)]
    pub fn parse(&self, text: &[u8]) -> Result<i128, Unfit> {
        let (negative, digits) = match text {
            [b'-', digits @ ..] => (true, digits),
            _ => (false, text),
        };
        let magnitude = match self.parse_plain(digits) {
            Some(magnitude) => Some(magnitude.into()),
            None => self.parse_any(digits)?,
        };
        match magnitude {
            Some(magnitude) if magnitude <= self.max => Ok(if negative { -magnitude } else { magnitude }),
            _ => Err(if negative { Unfit::TooLow } else { Unfit::TooHigh }),
        }
    }

    /// The common case: short, and with exactly the column's scale.
    #[inline(always)]
    fn parse_plain(&self, digits: &[u8]) -> Option<u64> {
        let scale = usize::from(self.scale);
        if digits.len() > 19 || digits.len() <= scale {
            return None;
        }
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let whole = if scale == 0 { whole } else { whole.strip_suffix(b".")? };
        if let (Some(head), Some(tail), ..=8) = (digits.first_chunk(), digits.last_chunk(), digits.len()) {
            return parse_word(*head, *tail, digits.len(), scale);
        }
        let append = |sum: u64, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0'));
        fraction.iter().try_fold(whole.iter().try_fold(0, append)?, append)
    }

    /// `None` means too large for any decimal.
    #[inline(never)]
    fn parse_any(&self, text: &[u8]) -> Result<Option<i128>, Unfit> {
        let text = str::from_utf8(text).map_err(|_| Unfit::OtherType)?;
        match text {
            "NaN" => return Err(Unfit::NotANumber),
            "Infinity" => return Ok(None),
            _ => {}
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i32 = exponent.parse().map_err(|_| Unfit::OtherType)?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(Unfit::OtherType);
        }
        let kept = (whole.len() as i64 + i64::from(exponent) + i64::from(self.scale)).max(0) as usize;
        if digits().skip(kept).any(|byte| byte != b'0') {
            return Err(Unfit::TooPrecise);
        }
        let padding = kept.saturating_sub(whole.len() + fraction.len());
        let mut scaled = digits().take(kept).chain(std::iter::repeat_n(b'0', padding.min(40)));
        Ok(scaled.try_fold(0_i128, |sum, byte| sum.checked_mul(10)?.checked_add((byte - b'0').into())))
    }
}

/// Four to eight characters, given as the first and last four. A loop would mispredict their number.
#[inline(always)]
fn parse_word(head: [u8; 4], tail: [u8; 4], length: usize, scale: usize) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = |four| u64::from(u32::from_le_bytes(four) ^ 0x3030_3030);
    // The last character is the highest byte, and the bytes below the first are zeros.
    let mut word = digits(head) << (64 - 8 * length) | digits(tail) << 32;
    if scale > 0 {
        let fraction = u64::MAX << (64 - 8 * scale);
        word = word & fraction | (word << 8) & !fraction;
    }
    if (word.wrapping_add(0x76 * EACH) | word) & (0x80 * EACH) != 0 {
        return None;
    }
    let pairs = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((fours & 0xFFFF) * 10_000 + (fours >> 32))
}

#[inline]
pub(super) fn narrow<T: TryFrom<i128>>(int: i128) -> Result<T, Unfit> {
    T::try_from(int).map_err(|_| if int < 0 { Unfit::TooLow } else { Unfit::TooHigh })
}

pub(super) fn parse_int<T: TryFrom<i128>>(text: &[u8]) -> Result<T, Unfit> {
    narrow(DecimalRange { max: i128::MAX, scale: 0 }.parse(text)?)
}

/// The nearest float, unless the number is too large or too small to have one, or is a whole
/// number that the float would change.
pub(super) fn parse_float<T: FromStr + Into<f64> + Copy>(text: &[u8]) -> Result<T, Unfit> {
    let float: T = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Unfit::OtherType)?;
    let double: f64 = float.into();
    let mut mantissa = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if (double.is_infinite() || double == 0.0) && mantissa.any(|byte| (b'1'..=b'9').contains(byte)) {
        return Err(match double {
            f64::INFINITY => Unfit::TooHigh,
            f64::NEG_INFINITY => Unfit::TooLow,
            _ => Unfit::TooPrecise,
        });
    }
    let whole = str::from_utf8(text).ok().and_then(|text| text.parse::<i128>().ok());
    if whole.is_some_and(|whole| double as i128 != whole) {
        return Err(Unfit::TooPrecise);
    }
    Ok(float)
}

pub(super) fn parse_boolean(text: &[u8]) -> Result<bool, Unfit> {
    let any_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match (any_of(["t", "true", "1"]), any_of(["f", "false", "0"])) {
        (false, false) => Err(Unfit::OtherType),
        (truth, _) => Ok(truth),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn decimals_are_exact_or_unfit() {
        let parse = |text: &str| DecimalRange::new(5, 2).parse(text.as_bytes());
        assert_eq!(parse("-999.99"), Ok(-99999));
        assert_eq!(parse("1.5"), Ok(150));
        assert_eq!(parse("100"), Ok(10000));
        assert_eq!(parse("1.2300"), Ok(123));
        assert_eq!(parse("1.5e2"), Ok(15000));
        assert_eq!(parse("0e2147483647"), Ok(0));
        assert_eq!(parse("1000.00"), Err(Unfit::TooHigh));
        assert_eq!(parse("-Infinity"), Err(Unfit::TooLow));
        assert_eq!(parse("1.234"), Err(Unfit::TooPrecise));
        assert_eq!(parse("1e-9"), Err(Unfit::TooPrecise));
        assert_eq!(parse("NaN"), Err(Unfit::NotANumber));
        for text in ["", "-", ".", "1.2.3", "1,00", "--1.00", "e1"] {
            assert_eq!(parse(text), Err(Unfit::OtherType), "{text}");
        }
    }

    #[test]
    fn floats_refuse_what_they_would_change() {
        assert_eq!(parse_float::<f64>(b"9007199254740993"), Err(Unfit::TooPrecise));
        assert_eq!(parse_float::<f32>(b"1e39"), Err(Unfit::TooHigh));
        assert_eq!(parse_float::<f32>(b"1e-50"), Err(Unfit::TooPrecise));
        assert_eq!(parse_float::<f32>(b"1e-45"), Ok(1e-45));
        assert_eq!(parse_float::<f64>(b"-Infinity"), Ok(f64::NEG_INFINITY));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_printed_decimal_parses_back(value in any::<i128>(), precision in 1..=38_u8, scale in 0..=38_u8) {
            let range = DecimalRange::new(precision, scale.min(precision));
            let value = value % (range.max + 1);
            let digits = format!("{:0width$}", value.abs(), width = usize::from(range.scale) + 1);
            let (whole, fraction) = digits.split_at(digits.len() - usize::from(range.scale));
            let text = format!("{}{whole}.{fraction}", if value < 0 { "-" } else { "" });
            prop_assert_eq!(range.parse(text.trim_end_matches('.').as_bytes()), Ok(value));
        }

        #[test]
        fn the_quick_path_agrees_with_the_full_one(text in "[0-9]{0,12}[.:/é]?[0-9]{0,7}", scale in 0..8_u8) {
            let range = DecimalRange::new(38, scale);
            if let Some(magnitude) = range.parse_plain(text.as_bytes()) {
                prop_assert_eq!(range.parse_any(text.as_bytes()), Ok(Some(magnitude.into())));
            }
        }
    }
}
