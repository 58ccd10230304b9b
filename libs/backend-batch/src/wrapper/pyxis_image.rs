//! Writes an image's name in the form that Pyxis takes.

/// Docker's names for its own registry, which is the default of Enroot too. Old releases of Enroot cannot pull from them.
const DOCKER_HUB_NAMES: [&str; 2] = ["docker.io", "index.docker.io"];

/// Converts `[REGISTRY/]IMAGE[:TAG][@DIGEST]` to `[REGISTRY#]IMAGE[:TAG]`. Enroot 3 understands only that form, and
/// takes a digest in the place of the tag.
pub(super) fn from_registry_name(name: &str) -> String {
    let name = name.trim_start_matches("docker://");
    let is_registry =
        |first: &str| !first.contains('#') && (first.contains(['.', ':']) || first == "localhost");
    let (registry, image) = match name.split_once('/') {
        Some((first, image)) if DOCKER_HUB_NAMES.contains(&first) => (String::new(), image),
        Some((first, image)) if is_registry(first) => (format!("{first}#"), image),
        _ => (String::new(), name),
    };

    match image.split_once("@sha256:") {
        Some((tagged, digest)) => {
            let untagged = tagged.split_once(':').map_or(tagged, |(untagged, _)| untagged);
            format!("{registry}{untagged}:sha256:{digest}")
        }
        None => format!("{registry}{image}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registry_is_set_apart_and_a_digest_replaces_the_tag() {
        for (name, expected) in [
            ("python:3.12", "python:3.12"),
            ("pytorch/pytorch", "pytorch/pytorch"),
            ("docker.io/library/python:3.12", "library/python:3.12"),
            ("docker://nvcr.io/nvidia/pytorch:24.01-py3", "nvcr.io#nvidia/pytorch:24.01-py3"),
            ("nvcr.io#nvidia/pytorch", "nvcr.io#nvidia/pytorch"),
            ("localhost/work", "localhost#work"),
            ("registry:5000/work:1@sha256:0abc", "registry:5000#work:sha256:0abc"),
        ] {
            assert_eq!(from_registry_name(name), expected);
        }
    }
}
