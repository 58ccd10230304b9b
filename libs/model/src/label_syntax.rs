//! The syntax of the keys and values of Kubernetes labels. Taints and the keys of annotations have the same syntax.

const MAX_NAME_LENGTH: usize = 63;
const MAX_DOMAIN_LENGTH: usize = 253;

/// Whether `key` is a name with an optional domain before it, as in `nvidia.com/gpu`.
pub fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_name(name),
        None => is_name(key),
    }
}

pub fn is_value(value: &str) -> bool {
    value.is_empty() || is_name(value)
}

/// Whether `text` is a lower-case DNS name. The names of most Kubernetes objects must be one.
pub fn is_domain(text: &str) -> bool {
    let is_part =
        |part: &str| is_name(part) && !part.contains(|letter: char| letter == '_' || letter.is_uppercase());
    text.len() <= MAX_DOMAIN_LENGTH && text.split('.').all(is_part)
}

fn is_name(name: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    name.len() <= MAX_NAME_LENGTH
        && name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
        && name.chars().all(|character| is_alphanumeric(character) || "-_.".contains(character))
}
