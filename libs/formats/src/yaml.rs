//! Parses YAML, which includes JSON, into documents that know the line of each field, and writes a spec as YAML.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Spanned, budget::BudgetBreach, granit_parser::Parser};
use tolvo_model::{FieldError, JobSpec};

use crate::{field_lines::FieldLines, strict::join, text::pasted_character_hint};

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 50_000;
const MAX_ALIASES: usize = 1000;
const MAX_DOCUMENTS: usize = 100;
/// The limit on the size of all values together, with aliases expanded.
const MAX_TEXT_BYTES: usize = 2 << 20;

/// Decides whether a scalar stays text. Its arguments are the path, the value as YAML reads it, and the source text.
type KeepsText = fn(&str, &Value, &str) -> bool;

/// One document of a YAML file.
pub(crate) struct Document<'a> {
    source: &'a str,
    root: Spanned<Node>,
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

/// Parses every document of a file that is not empty.
///
/// Numbers and booleans are read as `kubectl` reads them, so `0755` is octal.
pub(crate) fn parse(source: &str) -> Result<Vec<Document<'_>>, FieldError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_aliases: MAX_ALIASES,
            max_documents: MAX_DOCUMENTS,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_VALUES },
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // Errors do not quote the source, because it could hold a secret.
        with_snippet: false,
    };
    let roots: Vec<Spanned<Node>> =
        serde_saphyr::from_str_multiple_with_options(source, options).map_err(|error| {
            let line = error.location().map(|location| location.line() as u32);
            FieldError::new("", error_message(&error) + pasted_character_hint(source, line)).at(line)
        })?;
    check_tags(source)?;
    Ok(roots.into_iter().map(|root| Document { source, root }).collect())
}

/// Rejects custom tags. The parser would drop them, so the command `! grep a` would test the opposite.
fn check_tags(source: &str) -> Result<(), FieldError> {
    let mut events = Parser::new_from_str(source).map_while(Result::ok);
    match events.find(|(event, _)| event.tag().is_some_and(|tag| !tag.is_yaml_core_schema())) {
        Some((_, span)) => {
            let error =
                FieldError::new("", "a value begins with `!`, which YAML reads as a tag; put it in quotes");
            Err(error.at(span.start.line() as u32))
        }
        None => Ok(()),
    }
}

fn error_message(error: &Error) -> String {
    let depth_limit = format!("{MAX_DEPTH} levels of nesting depth");
    let value_limit = format!("{MAX_VALUES} values, with its aliases expanded");
    let limit = match error {
        Error::AliasError { error, .. } => return error_message(error),
        Error::AliasReplayLimitExceeded { .. } => value_limit,
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => depth_limit,
            BudgetBreach::Aliases { .. } => format!("{MAX_ALIASES} aliases"),
            BudgetBreach::Documents { .. } => format!("{MAX_DOCUMENTS} documents"),
            BudgetBreach::ScalarBytes { .. } => {
                format!("{} MiB of text, with its aliases expanded", MAX_TEXT_BYTES >> 20)
            }
            _ => value_limit,
        },
        // The scanner has a depth limit of its own, which it reaches before the budget's.
        _ if error.to_string().contains("recursion limit") => depth_limit,
        _ => {
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            return format!("not valid YAML or JSON: {cause}");
        }
    };
    format!("the file is over the limit of {limit}")
}

impl Document<'_> {
    /// If the document's only key is `key` and it holds a list, takes the items out as documents of their own.
    pub(crate) fn take_list(&mut self, key: &str) -> Option<Vec<Self>> {
        if let Node::Map(entries) = &mut self.root.value
            && let [(only_key, Spanned { value: Node::List(items), .. })] = &mut entries[..]
            && only_key.value == key
        {
            return Some(items.drain(..).map(|root| Self { source: self.source, root }).collect());
        }
        None
    }

    /// Removes a key from the top of the document, and returns its value.
    pub(crate) fn take(&mut self, key: &str) -> Option<Self> {
        let Node::Map(entries) = &mut self.root.value else { return None };
        let position = entries.iter().position(|(name, _)| name.value == key)?;
        Some(Self { source: self.source, root: entries.remove(position).1 })
    }

    /// The line on which the document begins.
    pub(crate) fn line(&self) -> u32 {
        self.root.referenced.line() as u32
    }

    /// Converts the document to JSON with YAML's own types, and returns the line of each field with it.
    pub(crate) fn to_tree(&self) -> (Value, FieldLines) {
        self.to_tree_with(|_, _, _| false)
    }

    /// Like [`Self::to_tree`], but the numbers and booleans that `keeps_text` selects become the text that was typed.
    pub(crate) fn to_tree_with(&self, keeps_text: KeepsText) -> (Value, FieldLines) {
        let mut lines = FieldLines::default();
        let tree = self.convert(&self.root, "", keeps_text, &mut lines);
        (tree, lines)
    }

    fn convert(
        &self,
        node: &Spanned<Node>,
        path: &str,
        keeps_text: KeepsText,
        lines: &mut FieldLines,
    ) -> Value {
        let mut convert_child = |path: String, line: u64, child| {
            let value = self.convert(child, &path, keeps_text, lines);
            lines.insert(path, line as u32);
            value
        };
        match &node.value {
            Node::Scalar(value @ (Value::Bool(_) | Value::Number(_))) => match self.source_text(node) {
                Some(text) if keeps_text(path, value, text) => text.into(),
                _ => value.clone(),
            },
            Node::Scalar(value) => value.clone(),
            Node::List(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| convert_child(format!("{path}[{index}]"), item.referenced.line(), item))
                .collect(),
            Node::Map(entries) => entries
                .iter()
                .map(|(key, child)| {
                    let value = convert_child(join(path, &key.value), key.referenced.line(), child);
                    (key.value.clone(), value)
                })
                .collect(),
        }
    }

    fn source_text(&self, node: &Spanned<Node>) -> Option<&str> {
        let span = node.defined.span();
        self.source.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    crate::json::visit_scalars!(Node::Scalar);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

/// Writes the spec as a job file that reads back unchanged.
pub fn to_yaml(spec: &JobSpec) -> Result<String, serde_saphyr::SerializeError> {
    serde_saphyr::to_string_with_options(
        spec,
        serde_saphyr::ser_options! { min_fold_chars: usize::MAX, folded_wrap_chars: usize::MAX },
    )
}
