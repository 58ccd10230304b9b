//! The files that `-o`, `-e` and `-j` name.

use tolvo_model::{ClusterKind, JobSpec, OptionValue};

use crate::streams::{PathPattern, PathSegment, Streams};

/// OpenPBS replaces this text with the task's index.
const INDEX_PLACEHOLDER: &str = "^array_index^";

pub(super) fn streams(spec: &JobSpec, array_index: Option<u32>) -> Streams {
    let option = |name| spec.native.option(ClusterKind::Pbs, name).map(OptionValue::to_string);
    let is_imported = spec.imported_from == Some(ClusterKind::Pbs);
    let file = |name, stream_letter| {
        let path = option(name).or_else(|| is_imported.then(String::new))?;
        Some(file_pattern(&path, stream_letter, array_index))
    };

    let output = file("output", 'o');
    let error = file("error", 'e');
    match option("join").as_deref() {
        Some("oe") => Streams { output, ..Streams::default() },
        Some("eo") => Streams { output: error, ..Streams::default() },
        _ => Streams { output, error, ..Streams::default() },
    }
}

/// Whether `path` uses a variable that Torque does not expand.
pub(super) fn has_unknown_variables(path: &str) -> bool {
    file_pattern(path, 'o', None).contains(&PathSegment::Text("$".to_owned()))
}

/// Parses `[HOST:]PATH`.
///
/// If the path is empty or a directory, the file is called `NAME.oNUMBER` or `NAME.eNUMBER`, as `stream_letter` says.
/// Each task of an array gets a file of its own.
fn file_pattern(text: &str, stream_letter: char, array_index: Option<u32>) -> PathPattern {
    let mut default_name = vec![PathSegment::Name, PathSegment::Text(format!(".{stream_letter}"))];
    match array_index {
        Some(index) => default_name.extend([PathSegment::ArrayId(0), PathSegment::Text(format!("-{index}"))]),
        None => default_name.push(PathSegment::Number(0)),
    }

    let index = array_index.map(|index| index.to_string()).unwrap_or_default();
    let with_index = text.replace(INDEX_PLACEHOLDER, &index);
    let path = match with_index.split_once(':') {
        Some((host, path)) if !host.contains('/') => path,
        _ => &with_index,
    };
    if path.is_empty() {
        return default_name;
    }

    let mut pattern = expand_variables(path, &index);
    let differs_by_task =
        [INDEX_PLACEHOLDER, "PBS_JOBID", "PBS_ARRAYID"].iter().any(|name| text.contains(name));
    if array_index.is_some() && !differs_by_task && path != "/dev/null" {
        pattern.push(PathSegment::UnlessDirectory(format!("-{index}")));
    }
    pattern.push(PathSegment::InDirectory);
    pattern.extend(default_name);
    pattern
}

/// Replaces `~/` and the variables that Torque expands. The `$` of any other variable stays literal.
fn expand_variables(path: &str, array_index: &str) -> PathPattern {
    let variables = [
        ("PBS_JOBID", PathSegment::Id),
        ("PBS_ARRAYID", PathSegment::Text(array_index.to_owned())),
        ("PBS_JOBNAME", PathSegment::Name),
        ("PBS_O_WORKDIR", PathSegment::Text(".".to_owned())),
        ("HOME", PathSegment::Home),
        ("USER", PathSegment::User),
    ];
    let path = path.strip_prefix("~/").map_or_else(|| path.to_owned(), |rest| format!("$HOME/{rest}"));

    let mut parts = path.split('$');
    let mut pattern = vec![PathSegment::Text(parts.next().unwrap_or_default().to_owned())];
    for part in parts {
        let known = variables.iter().find_map(|(name, segment)| {
            let rest = part.strip_prefix(name).or_else(|| part.strip_prefix(&format!("{{{name}}}")))?;
            Some((segment.clone(), rest))
        });
        let (segment, rest) = known.unwrap_or((PathSegment::Text("$".to_owned()), part));
        pattern.extend([segment, PathSegment::Text(rest.to_owned())]);
    }
    pattern
}
