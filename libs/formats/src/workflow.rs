//! Reads a workflow: several jobs that may depend on one another by name.
//!
//! A workflow is written as several YAML documents, as a list under the key `jobs`, or as manifests of several Jobs.

mod graph;

use serde_json::Value;
use tolvo_model::FieldError;

use self::graph::DependencyGraph;
use crate::{
    import::{self, Import, Imported},
    kubernetes,
    spec::{self, JOBS_KEY},
    strict, text,
    yaml::{self, Document},
};

const MAX_JOBS: usize = 100;

/// Reads a workflow in the form `{"jobs": [SPEC, ...]}`.
pub fn read(mut tree: Value) -> Result<Vec<Imported>, Vec<FieldError>> {
    let root = tree.as_object_mut().filter(|root| root.len() == 1);
    let jobs = root.and_then(|root| root.get_mut(JOBS_KEY)?.as_array_mut()).ok_or_else(not_a_job_list)?;
    read_jobs(jobs.drain(..), |job| {
        Ok(Imported { spec: spec::read_spec(job, |_| Vec::new())?, ..Imported::default() })
    })
}

/// Prefixes the field of an error in one job with that job's position, as in `jobs[2].name`.
pub fn error_in_job(position: usize, error: FieldError) -> FieldError {
    let field = strict::join(&format!("{JOBS_KEY}[{position}]"), &error.field);
    FieldError { field: field.trim_end_matches('.').to_owned(), ..error }
}

impl Import<'_> {
    /// Whether the file holds a workflow, and must be read with [`Self::read_workflow`].
    pub fn is_workflow(&self) -> bool {
        let text = text::normalize(self.content);
        if !import::starts_as_yaml(&text) {
            return false;
        }

        let documents = yaml::parse(&text).unwrap_or_default();
        let trees: Vec<_> = documents.iter().map(Document::to_tree).collect();
        if trees.iter().any(|(tree, _)| kubernetes::is_object(tree)) {
            return kubernetes::count_jobs(&trees) > 1;
        }
        trees.len() > 1 || trees.iter().any(|(tree, _)| spec::is_job_list(tree))
    }

    /// Reads the file as a workflow, and applies the overrides to every job.
    ///
    /// The overrides' `after` is added to each job's own. Replacing it would take the workflow apart.
    pub fn read_workflow(mut self) -> Result<Vec<Imported>, Vec<FieldError>> {
        text::check_size(self.content.len()).map_err(|error| vec![error])?;
        let text = text::normalize(self.content);
        let shared_dependencies = std::mem::take(&mut self.overrides.after);

        let documents = self.parse_documents(&text)?;
        let trees: Vec<_> = documents.iter().map(Document::to_tree).collect();
        if trees.iter().any(|(tree, _)| kubernetes::is_object(tree)) {
            check_job_count(kubernetes::count_jobs(&trees).max(1))?;
            return read_jobs(kubernetes::read(&trees)?.into_iter(), |mut parsed| {
                parsed.spec.after.extend(shared_dependencies.iter().cloned());
                self.finish(parsed, |_| Vec::new())
            });
        }

        let mut jobs = Vec::new();
        for mut document in documents {
            match document.take_list(JOBS_KEY) {
                Some(listed) => jobs.extend(listed),
                None if spec::is_job_list(&document.to_tree().0) => return Err(not_a_job_list()),
                None => jobs.push(document),
            }
        }

        read_jobs(jobs.into_iter(), |document| {
            let mut parsed = spec::read_document(&document)?;
            parsed.spec.after.extend(shared_dependencies.iter().cloned());
            self.finish(parsed, |_| Vec::new()).map_err(|mut errors| {
                for error in &mut errors {
                    error.line.get_or_insert(document.line());
                }
                errors
            })
        })
    }
}

/// Reads each job with `read_job`. If all are valid, their dependencies are checked too.
fn read_jobs<T>(
    sources: impl ExactSizeIterator<Item = T>,
    read_job: impl Fn(T) -> Result<Imported, Vec<FieldError>>,
) -> Result<Vec<Imported>, Vec<FieldError>> {
    check_job_count(sources.len())?;

    let mut jobs = Vec::new();
    let mut errors = Vec::new();
    for (position, source) in sources.enumerate() {
        match read_job(source) {
            Ok(job) => jobs.push(job),
            Err(job_errors) => {
                errors.extend(job_errors.into_iter().map(|error| error_in_job(position, error)))
            }
        }
    }

    if errors.is_empty() {
        let graph = DependencyGraph::new(jobs.iter().map(|job| &job.spec).collect());
        for (position, error) in graph.check() {
            let line = jobs[position].lines.of(&error.field);
            errors.push(error_in_job(position, FieldError { line, ..error }));
        }
    }

    errors.truncate(strict::MAX_ERRORS);
    if errors.is_empty() { Ok(jobs) } else { Err(errors) }
}

fn check_job_count(count: usize) -> Result<(), Vec<FieldError>> {
    if (1..=MAX_JOBS).contains(&count) {
        return Ok(());
    }
    Err(vec![FieldError::new(JOBS_KEY, format!("has {count} entries; a workflow has 1 to {MAX_JOBS}"))])
}

fn not_a_job_list() -> Vec<FieldError> {
    vec![FieldError::new(
        JOBS_KEY,
        "a workflow is a list of jobs under this key, with no other key beside it than `upload`",
    )]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn import(content: &str) -> Import<'_> {
        Import { content, ..Import::default() }
    }

    fn errors(content: &str) -> Vec<String> {
        import(content).read_workflow().unwrap_err().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn yaml_documents_a_yaml_list_and_json_give_the_same_jobs() {
        let json = r#"{"jobs": [{"name": "a", "command": ["x"]}, {"command": ["y"], "after": [{"job": "a", "when": "failed"}]}]}"#;
        let specs = |jobs: Vec<Imported>| jobs.into_iter().map(|job| job.spec).collect::<Vec<_>>();
        let expected = specs(read(serde_json::from_str(json).unwrap()).unwrap());
        for text in [
            json,
            "\u{feff}---\r\nname: a\r\ncommand: [x]\r\n---\r\ncommand: [y]\r\nafter: ['a:failed']\r\n---\r\n",
            "jobs:\n- {name: a, command: [x]}\n- command: [y]\n  after:\n  - job: a\n    when: failed",
        ] {
            assert!(import(text).is_workflow() && import(text).read(|_| Vec::new()).is_err());
            assert_eq!(specs(import(text).read_workflow().unwrap()), expected);
        }
        for text in [
            "command: [x]\n---\n",
            "#!/bin/sh\njobs: 1\n",
            "kind: ConfigMap\napiVersion: v1\n---\nkind: Job\napiVersion: batch/v1",
        ] {
            assert!(!import(text).is_workflow(), "{text}");
        }
    }

    #[test]
    fn an_input_must_name_a_job_that_has_outputs() {
        let text = "jobs:\n- {name: prepare, command: [x]}\n- {command: [y], inputs: ['job:prepare=a', 'job:prepar=b']}";
        assert_eq!(
            errors(text),
            [
                "line 3: jobs[1].inputs[0].from: the job `prepare` has no `outputs` to read",
                "line 3: jobs[1].inputs[1].from: `prepar` is neither a job of this workflow nor a job's id; did you mean `prepare`?",
            ]
        );
    }

    #[test]
    fn a_file_that_names_its_upload_needs_a_bundle_for_all_its_jobs() {
        for text in [
            "upload: src\njobs: [{command: [x]}, {command: [y]}]",
            "upload: src\n---\ncommand: [x]\n---\ncommand: [y]",
        ] {
            assert_eq!(import(text).upload_directory().as_deref(), Some("src"));
            assert!(errors(text)[0].starts_with("line 1: upload: names a directory on your machine"));

            let mut uploaded = import(text);
            uploaded.overrides.bundle = Some("0".repeat(64).parse().unwrap());
            let jobs = uploaded.read_workflow().unwrap();
            assert_eq!(jobs.iter().filter(|job| job.spec.bundle.is_some()).count(), 2);
        }
        let conflicting = "upload: a\ncommand: [x]\n---\nupload: b\ncommand: [y]";
        assert_eq!(errors(conflicting), ["line 4: upload: must be the same for all jobs of a file"]);
    }

    #[test]
    fn cycles_unknown_jobs_and_duplicate_names_are_reported_with_their_lines() {
        let job = |name, after| format!("- {{name: {name}, command: [x], after: [{after}]}}\n");
        let jobs = [job("plot", "train"), job("train", "tune"), job("tune", "train"), job("plot", "trian")];
        assert_eq!(
            errors(&format!("jobs:\n{}", jobs.concat())),
            [
                "line 5: jobs[3].name: an earlier job is called `plot` too",
                "line 5: jobs[3].after[0].job: `trian` is neither a job of this workflow nor a job's id; did you mean `train`?",
                "line 3: jobs[1].after: this is a cycle: train waits for tune waits for train",
            ]
        );
        assert_eq!(
            errors(&format!("jobs:\n{}", job("a", "a"))),
            ["line 2: jobs[0].after: this is a cycle: a waits for a"]
        );
        assert_eq!(errors("jobs: []"), ["jobs: has 0 entries; a workflow has 1 to 100"]);
    }
}
