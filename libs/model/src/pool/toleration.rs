//! The taints that a pod may ignore on Kubernetes.

use std::{fmt, str::FromStr};

use crate::{label_syntax, text_type, validation::ParseError};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// A toleration, written as `kubectl taint` writes a taint: `KEY=VALUE:EFFECT`. A part that is left out matches anything.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: Option<String>,
}

text_type!(Toleration, "A taint to tolerate, as KEY[=VALUE][:EFFECT].", "team=vision:NoSchedule");

impl FromStr for Toleration {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (taint, effect) = split_off(text, ':');
        let (key, value) = split_off(taint, '=');
        if !label_syntax::is_key(key) || !value.is_none_or(label_syntax::is_value) {
            return Err(ParseError::new("expected a taint as KEY[=VALUE][:EFFECT], such as `team=vision`"));
        }
        if let Some(unknown) = effect.filter(|effect| !EFFECTS.contains(effect)) {
            return Err(ParseError::unknown_value(unknown, &EFFECTS));
        }
        Ok(Self { key: key.to_owned(), value: value.map(String::from), effect: effect.map(String::from) })
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)?;
        if let Some(value) = &self.value {
            write!(f, "={value}")?;
        }
        if let Some(effect) = &self.effect {
            write!(f, ":{effect}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toleration_is_written_as_a_taint() {
        for text in ["team", "team=", "nvidia.com/gpu:NoExecute", "sku=gpu:NoSchedule"] {
            assert_eq!(text.parse::<Toleration>().unwrap().to_string(), text);
        }
        for text in ["", "=a", ":NoSchedule", "a b", "a=b=c", "A.com/b", "a/b/c", "a:", "a:Never"] {
            assert!(text.parse::<Toleration>().is_err(), "{text}");
        }
    }
}
