//! Kubernetes quantities, read exactly: floating point would put `0.1Ti` a byte out.

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const LARGEST: u64 = i64::MAX as u64;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a size such as 10Gi, 1.5T, 1e9 or 1073741824")]
pub struct NotAQuantity(String);

/// Parses a quantity into bytes, rounded up and capped at 2^63 - 1 as Kubernetes does.
pub fn parse(text: &str) -> Result<u64, NotAQuantity> {
    parse_scaled(text, 0)
}

/// Parses a quantity into thousandths, as CPU is counted.
pub fn parse_thousandths(text: &str) -> Result<u64, NotAQuantity> {
    parse_scaled(text, 3)
}

fn parse_scaled(text: &str, exponent: i64) -> Result<u64, NotAQuantity> {
    let trimmed = text.trim();
    let bytes = evaluate(trimmed.strip_prefix('+').unwrap_or(trimmed), exponent);
    bytes.ok_or_else(|| NotAQuantity(text.chars().take(40).collect()))
}

/// The value of an unsigned quantity times 10^`exponent`, rounded up. It works on decimal digits, to stay exact.
fn evaluate(text: &str, mut exponent: i64) -> Option<u64> {
    let (number, suffix) =
        text.split_at_checked(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.chars().chain(fraction.chars()).rev().map(|digit| digit.to_digit(10));
    // Least significant first.
    let mut digits = digits.collect::<Option<Vec<u32>>>().filter(|digits| !digits.is_empty())?;
    exponent -= fraction.len() as i64;
    if let Some(power) = BINARY.iter().position(|unit| *unit == suffix) {
        for _ in 0..=power {
            multiply(&mut digits, 1024);
        }
    } else if let Some((_, power)) = DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
        exponent += power;
    } else {
        exponent += i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?);
    }
    let (below_one, whole) = digits.split_at(usize::try_from(-exponent).unwrap_or(0).min(digits.len()));
    let value = whole.iter().rev().fold(0_u64, |value, digit| value.saturating_mul(10).saturating_add((*digit).into()));
    let scale = 10_u64.saturating_pow(exponent.clamp(0, 20) as u32);
    Some(value.saturating_mul(scale).saturating_add(below_one.iter().any(|digit| *digit != 0).into()).min(LARGEST))
}

/// Multiplies a number in place. Its decimal digits come least significant first.
fn multiply(digits: &mut Vec<u32>, factor: u32) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        carry += *digit * factor;
        *digit = carry % 10;
        carry /= 10;
    }
    while carry > 0 {
        digits.push(carry % 10);
        carry /= 10;
    }
}

/// Formats bytes for people: in the largest binary unit, with at most two decimals.
pub fn human(bytes: i128) -> String {
    let power = (1..=BINARY.len()).rev().find(|power| bytes.unsigned_abs() >> (10 * power) > 0);
    let Some((power, unit)) = power.and_then(|power| Some((power, BINARY.get(power - 1)?))) else {
        return bytes.to_string();
    };
    let number = format!("{:.2}", bytes as f64 / (1_u64 << (10 * power)) as f64);
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

/// Formats bytes without rounding, in the largest binary unit that divides them.
pub fn exact(bytes: u64) -> String {
    if bytes == 0 {
        return bytes.to_string();
    }
    let power = (bytes.trailing_zeros() as usize / 10).min(BINARY.len());
    let unit = power.checked_sub(1).and_then(|index| BINARY.get(index));
    unit.map_or_else(|| bytes.to_string(), |unit| format!("{}{unit}", bytes >> (10 * power)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tests::seeded;

    #[test]
    fn reads_every_spelling_exactly() {
        for (text, bytes) in [
            ("1.5Gi", 1_610_612_736),
            ("1G", 1_000_000_000),
            ("1e9", 1_000_000_000),
            ("1E+3", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("1500m", 2),
            ("12e-1", 2),
            ("+.5Ki", 512),
            ("5.", 5),
            ("0.1Ti", 109_951_162_778),
            ("9007199254740993", 9_007_199_254_740_993),
            ("0e999999", 0),
            ("1e-999999", 1),
            ("99Ei", LARGEST),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn reads_cpus_in_thousandths() {
        assert_eq!(["250m", "1.5", "4", "0.0001"].map(|text| parse_thousandths(text).unwrap()), [250, 1500, 4000, 1]);
    }

    #[test]
    fn refuses_what_kubernetes_refuses_and_negative_sizes() {
        for text in ["", ".", "Gi", "10GB", "10gi", "1K", "1 Gi", "1.2.3", "1e", "1e1.5", "-1Gi", "１"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn prints_short_sizes() {
        assert_eq!([0, 1023, 100 << 30, 3 << 29, -(10 << 20)].map(human), ["0", "1023", "100Gi", "1.5Gi", "-10Mi"]);
        assert_eq!([0, 1025, 3 << 29].map(exact), ["0", "1025", "1536Mi"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn agrees_with_integer_arithmetic(thousandths in 0_u64..1 << 40, power in 0_usize..6) {
            let text = format!("{}.{:03}{}", thousandths / 1000, thousandths % 1000, BINARY[power]);
            let exact = (u128::from(thousandths) << (10 * (power + 1))).div_ceil(1000).min(LARGEST.into());
            prop_assert_eq!(parse(&text).map(u128::from), Ok(exact));
        }
    }
}
