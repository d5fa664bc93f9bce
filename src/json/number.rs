//! A JSON number as it was written.

use smol_str::{SmolStr, ToSmolStr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Number(pub(super) SmolStr);

impl Number {
    pub(super) fn from_integer(integer: impl Into<i128>) -> Number {
        Number(integer.into().to_smolstr())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The number times ten to the power `places`, if that is exactly a 64-bit integer.
    pub fn scaled(&self, places: u32) -> Option<i64> {
        if let Ok(whole) = self.0.parse::<i64>() {
            return whole.checked_mul(10_i64.checked_pow(places)?);
        }
        let (digits, exponent) = self.scientific()?;
        let factor = 10_i128.checked_pow(u32::try_from(exponent + i64::from(places)).ok()?)?;
        i64::try_from(digits.parse::<i128>().ok()?.checked_mul(factor)?).ok()
    }

    /// One spelling for each value: `7` for `7.0` and `7e0`.
    pub fn canonical(&self) -> SmolStr {
        if self.0.parse::<u64>().is_ok() {
            return self.0.clone();
        }
        match self.scientific() {
            Some((digits, zeros @ 0..=40)) => (digits + &"0".repeat(zeros.unsigned_abs() as usize)).into(),
            Some((digits, exponent)) => format!("{digits}e{exponent}").into(),
            None => self.0.clone(),
        }
    }

    /// The signed digits without zeros at either end, and their power of ten.
    fn scientific(&self) -> Option<(String, i64)> {
        let (mantissa, exponent) = self.0.split_once(['e', 'E']).unwrap_or((&self.0, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole.trim_start_matches('-'), fraction].concat();
        let significant = digits.trim_end_matches('0');
        if significant.is_empty() {
            return Some(("0".into(), 0));
        }
        let trailing_zeros = i64::try_from(digits.len() - significant.len()).ok()?;
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) + trailing_zeros - i64::try_from(fraction.len()).ok()?;
        let sign = if whole.starts_with('-') { "-" } else { "" };
        Some(([sign, significant.trim_start_matches('0')].concat(), exponent))
    }

    /// `units` ten-thousandths, without needless zeros.
    pub fn from_ten_thousandths(units: i64) -> Number {
        let (sign, size) = (if units < 0 { "-" } else { "" }, units.unsigned_abs());
        let text = format!("{sign}{}.{:04}", size / 10_000, size % 10_000);
        Number(text.trim_end_matches('0').trim_end_matches('.').into())
    }

    /// The nearest number that `serde_json` can hold.
    pub(super) fn rounded(&self) -> serde_json::Number {
        // serde_json accepted this text once already.
        self.0.parse().unwrap_or_else(|_| 0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::Number;

    fn scaled(text: &str, places: u32) -> Option<i64> {
        Number(text.into()).scaled(places)
    }

    #[test]
    fn spellings_of_one_integer_agree() {
        for text in ["700", "700.0", "7e2", "7.00E+2", "70000e-2", "0.007e5"] {
            assert_eq!(scaled(text, 0), Some(700), "{text}");
            assert_eq!(Number(text.into()).canonical(), "700");
        }
        assert_eq!(scaled("-0.0e99999999999", 0), Some(0));
        assert_eq!(scaled("-9223372036854775808", 0), Some(i64::MIN));
    }

    #[test]
    fn nothing_is_rounded() {
        for text in ["0.5", "1.00000000000000000000001", "9223372036854775808", "1e19", "1e-400"] {
            assert_eq!(scaled(text, 0), None, "{text}");
        }
        assert_eq!(scaled("499.9999", 4), Some(4_999_999));
        assert_eq!(scaled("499.99999", 4), None);
    }
}
