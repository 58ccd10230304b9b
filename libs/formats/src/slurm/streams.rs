//! The files that `--input`, `--output` and `--error` name.

use tolvo_model::{ClusterKind, JobSpec, OptionValue};

use crate::streams::{PathPattern, PathSegment, Streams};

/// The value of `%a` in a job that is not an array.
const NO_ARRAY_INDEX: u32 = 4_294_967_294;
/// The largest width to which Slurm pads a number.
const MAX_WIDTH: usize = 10;

pub(super) fn streams(spec: &JobSpec, array_index: Option<u32>) -> Streams {
    let option = |name| spec.native.option(ClusterKind::Slurm, name).map(OptionValue::to_string);
    let parse = |text: String| file_pattern(&text, array_index);

    let default_output = if array_index.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let is_imported = spec.imported_from == Some(ClusterKind::Slurm);
    let output = option("output").or_else(|| is_imported.then(|| default_output.to_owned())).map(parse);
    Streams {
        input: option("input").map(parse),
        error: option("error").map(parse).filter(|error| Some(error) != output.as_ref()),
        output,
        append: option("open-mode").is_some_and(|mode| mode.starts_with(['a', 'A'])),
    }
}

/// Parses a file name such as `%x-%j.out`. A backslash anywhere in it makes every `%` literal.
fn file_pattern(text: &str, array_index: Option<u32>) -> PathPattern {
    if text.contains('\\') {
        return vec![PathSegment::Text(text.replace('\\', ""))];
    }

    let mut pattern = PathPattern::new();
    let mut rest = text;
    if text.starts_with("~/") {
        pattern.push(PathSegment::Home);
        rest = &text[1..];
    }

    while let Some((literal, after_percent)) = rest.split_once('%') {
        pattern.push(PathSegment::Text(literal.to_owned()));

        let after_width = after_percent.trim_start_matches(|character: char| character.is_ascii_digit());
        let digits = &after_percent[..after_percent.len() - after_width.len()];
        let width = digits.parse().map_or(0, |width: usize| width.min(MAX_WIDTH));
        match after_width.chars().next().and_then(|letter| placeholder(letter, width, array_index)) {
            Some(segment) => {
                pattern.push(segment);
                rest = &after_width[1..];
            }
            None => {
                pattern.push(PathSegment::Text("%".to_owned()));
                rest = after_percent;
            }
        }
    }

    pattern.push(PathSegment::Text(rest.to_owned()));
    pattern.retain(|segment| *segment != PathSegment::Text(String::new()));
    pattern
}

/// Returns what the letter after a `%` stands for.
fn placeholder(letter: char, width: usize, array_index: Option<u32>) -> Option<PathSegment> {
    Some(match letter {
        'A' if array_index.is_some() => PathSegment::ArrayId(width),
        'j' | 'J' | 'A' => PathSegment::Number(width),
        'x' => PathSegment::Name,
        'u' => PathSegment::User,
        'N' => PathSegment::Host,
        'r' => PathSegment::Restarts(width),
        'n' | 't' => PathSegment::Text("0".repeat(width.max(1))),
        'a' => PathSegment::Text(format!("{:0width$}", array_index.unwrap_or(NO_ARRAY_INDEX))),
        's' => PathSegment::Text("batch".to_owned()),
        '%' => PathSegment::Text("%".to_owned()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_not_a_placeholder_stays_literal() {
        let text = |text: &str| PathSegment::Text(text.to_owned());
        assert_eq!(
            file_pattern("~/%x-%4j%%%é%", None),
            [
                PathSegment::Home,
                text("/"),
                PathSegment::Name,
                text("-"),
                PathSegment::Number(4),
                text("%"),
                text("%"),
                text("é"),
                text("%")
            ]
        );
        assert_eq!(file_pattern(r"a\%j", None), [text("a%j")]);
    }
}
