//! Sizes in bytes, and quantities that are either a size or a count.

use std::{fmt, str::FromStr};

use crate::{text_type, validation::ParseError};

const MIB: u64 = 1 << 20;

/// Each unit with its size in bytes. Printing uses the first unit that divides the size, so the largest comes first.
const UNITS: [(&str, u64); 10] = [
    ("Pi", 1 << 50),
    ("P", 1_000_000_000_000_000),
    ("Ti", 1 << 40),
    ("T", 1_000_000_000_000),
    ("Gi", 1 << 30),
    ("G", 1_000_000_000),
    ("Mi", MIB),
    ("M", 1_000_000),
    ("Ki", 1 << 10),
    ("k", 1_000),
];

/// An amount of memory or storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(u64);

impl ByteSize {
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    pub const fn from_mib(mib: u64) -> Self {
        Self(mib.saturating_mul(MIB))
    }

    pub const fn from_gib(gib: u64) -> Self {
        Self(gib.saturating_mul(1 << 30))
    }

    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// Formats the size for people. A size of up to three digits prints exactly. Any other is rounded to one decimal of
    /// the largest binary unit that fits, up to `Gi`.
    pub fn roughly(self) -> String {
        const MAX_EXACT_DIGITS: usize = 3;

        let units = [(1_u32 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")];
        let Some((factor, unit)) = units.into_iter().find(|(factor, _)| self.0 >= u64::from(*factor)) else {
            return format!("{}B", self.0);
        };

        let exact = self.to_string();
        if exact.bytes().filter(u8::is_ascii_digit).count() <= MAX_EXACT_DIGITS {
            return exact;
        }
        format!("{:.1}{unit}", self.0 as f64 / f64::from(factor)).replace(".0", "")
    }

    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// The size in MiB. It is rounded up, so that a job never gets less than it asked for.
    pub const fn whole_mib(self) -> u64 {
        self.0.div_ceil(MIB)
    }
}

impl FromStr for ByteSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |problem: &str| ParseError::new(format!("`{text}` {problem}"));

        let (number, unit) = split_number(text.trim());
        if number.is_empty() {
            return Err(invalid("is not a size; write one such as `16Gi` or `4G`"));
        }

        let factor = match unit.trim_start() {
            "" => return Err(invalid(&format!("has no unit; write `{number}Gi` or `{number}Mi`"))),
            "m" => {
                return Err(invalid(&format!("is ambiguous, as `m` also means milli; write `{number}Mi`")));
            }
            "B" | "b" => 1,
            unit => {
                let prefix = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
                let known = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(prefix));
                let (_, factor) =
                    known.ok_or_else(|| invalid("has an unknown unit; use Ki, Mi, Gi, Ti or k, M, G, T"))?;
                *factor
            }
        };

        scale(number, factor).map(Self).ok_or_else(|| invalid("is malformed or too large"))
    }
}

/// Splits `text` into its leading decimal number and the rest.
fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// Multiplies `decimal` by `factor` and rounds up, without floating-point error. Returns `None` if `decimal` is
/// malformed or the result overflows.
fn scale(decimal: &str, factor: u64) -> Option<u64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(factor.into())?.div_ceil(divisor).try_into().ok()
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, factor)| self.0 >= *factor && self.0.is_multiple_of(*factor)) {
            Some((unit, factor)) => write!(f, "{}{unit}", self.0 / factor),
            None => write!(f, "{}B", self.0),
        }
    }
}

text_type!(ByteSize, "A size with a unit, such as `16Gi` (powers of 1024) or `4G` (powers of 1000).");

/// An amount of a resource other than CPUs, memory and accelerators, such as network devices or huge pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Count(u64),
    Size(ByteSize),
}

impl Quantity {
    /// The count, or the size in bytes.
    pub const fn amount(self) -> u64 {
        match self {
            Self::Count(count) => count,
            Self::Size(size) => size.bytes(),
        }
    }

    /// A quantity of the same variant with another amount.
    pub const fn with_amount(self, amount: u64) -> Self {
        match self {
            Self::Count(_) => Self::Count(amount),
            Self::Size(_) => Self::Size(ByteSize(amount)),
        }
    }
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self::Count).or_else(|_| text.parse().map(Self::Size))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Size(size) => size.fmt(f),
        }
    }
}

text_type!(Quantity, "A whole number such as `4`, or a size such as `42000Mi`.");

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn bytes(text: &str) -> u64 {
        text.parse::<ByteSize>().unwrap().bytes()
    }

    #[test]
    fn decimal_and_binary_units_differ() {
        assert_eq!(bytes("4G"), 4_000_000_000);
        assert_eq!(bytes("4 gb"), 4_000_000_000);
        assert_eq!(bytes("4GiB"), 4 << 30);
        assert_eq!(bytes("1.5Gi"), 1536 << 20);
        assert_eq!(bytes("0.1k"), 100);
    }

    #[test]
    fn mebibytes_round_up() {
        assert_eq!("24GB".parse::<ByteSize>().unwrap().whole_mib(), 22_889);
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, cause) in [
            ("16", "write `16Gi`"),
            ("512m", "write `512Mi`"),
            ("4X", "unknown unit"),
            ("-1G", "not a size"),
            ("1.2.3G", "malformed or too large"),
            ("99999999Pi", "malformed or too large"),
        ] {
            let message = text.parse::<ByteSize>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn only_sizes_with_many_digits_are_rounded() {
        let sizes = ["512Mi", "9358Mi", "690Gi", "1500Gi", "4G"];
        let rounded = sizes.map(|text| text.parse::<ByteSize>().unwrap().roughly());
        assert_eq!(rounded, ["512Mi", "9.1Gi", "690Gi", "1500Gi", "4G"]);
    }

    #[test]
    fn prints_as_typed() {
        for text in ["42000Mi", "690Gi", "4G", "1500M", "7B"] {
            assert_eq!(text.parse::<ByteSize>().unwrap().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn round_trips(mantissa: u32, shift in 0..32) {
            let size = ByteSize(u64::from(mantissa) << shift);
            prop_assert_eq!(size.to_string().parse(), Ok(size));
        }
    }
}
