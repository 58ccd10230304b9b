//! Checks the dependencies between the jobs of a workflow.

use std::collections::BTreeMap;

use tolvo_model::{FieldError, JobId, JobSpec, validation::nearest};

/// Jobs are identified by their position in the workflow.
pub(super) struct DependencyGraph<'a> {
    specs: Vec<&'a JobSpec>,
    /// The position of the first job with each name.
    positions: BTreeMap<&'a str, usize>,
}

impl<'a> DependencyGraph<'a> {
    pub(super) fn new(specs: Vec<&'a JobSpec>) -> Self {
        let mut positions = BTreeMap::new();
        for (position, spec) in specs.iter().enumerate() {
            if let Some(name) = spec.name.as_deref() {
                positions.entry(name).or_insert(position);
            }
        }
        Self { specs, positions }
    }

    /// Finds duplicate names, unknown dependencies and a cycle. Each error comes with the position of its job.
    pub(super) fn check(&self) -> Vec<(usize, FieldError)> {
        let mut errors = Vec::new();
        for (position, spec) in self.specs.iter().enumerate() {
            if let Some(name) = spec.name.as_deref()
                && self.positions.get(name) != Some(&position)
            {
                errors.push((
                    position,
                    FieldError::new("name", format_args!("an earlier job is called `{name}` too")),
                ));
            }
            for (index, input) in spec.inputs.iter().enumerate() {
                if let Some(Err(message)) = input.from.job().map(|job| self.check_source(job)) {
                    errors.push((position, FieldError::new(format!("inputs[{index}].from"), message)));
                }
            }
            for (index, dependency) in spec
                .after
                .iter()
                .enumerate()
                .filter(|(_, dependency)| !spec.reads_outputs_of(&dependency.job))
            {
                if let Err(message) = self.check_dependency(dependency.job.as_str()) {
                    errors.push((position, FieldError::new(format!("after[{index}].job"), message)));
                }
            }
        }

        if let Some(cycle) = self.find_cycle() {
            let names: Vec<&str> = cycle.iter().filter_map(|job| self.specs[*job].name.as_deref()).collect();
            let message = format!("this is a cycle: {}", names.join(" waits for "));
            errors.push((cycle[0], FieldError::new("after", message)));
        }
        errors
    }

    fn check_source(&self, job: &str) -> Result<(), String> {
        match self.positions.get(job) {
            Some(position) if self.specs[*position].outputs.is_empty() => {
                Err(format!("the job `{job}` has no `outputs` to read"))
            }
            _ => self.check_dependency(job),
        }
    }

    fn check_dependency(&self, job: &str) -> Result<(), String> {
        if self.positions.contains_key(job) || job.parse::<JobId>().is_ok() {
            return Ok(());
        }
        let suggestion = nearest(job, self.positions.keys().copied());
        let hint = suggestion.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        Err(format!("`{job}` is neither a job of this workflow nor a job's id{hint}"))
    }

    fn dependencies_of(&self, job: usize) -> impl Iterator<Item = usize> {
        self.specs[job]
            .after
            .iter()
            .filter_map(|dependency| self.positions.get(dependency.job.as_str()).copied())
    }

    /// Returns the jobs of one cycle, with the first repeated at the end.
    fn find_cycle(&self) -> Option<Vec<usize>> {
        let mut blocked: Vec<usize> = (0..self.specs.len()).collect();
        while let Some(runnable) =
            blocked.iter().position(|job| self.dependencies_of(*job).all(|other| !blocked.contains(&other)))
        {
            blocked.remove(runnable);
        }

        // Every remaining job waits for another remaining job, so any path among them reaches a job twice.
        let mut path = vec![*blocked.first()?];
        loop {
            let next = self.dependencies_of(*path.last()?).find(|job| blocked.contains(job))?;
            let earlier_visit = path.iter().position(|job| *job == next);
            path.push(next);
            if let Some(start) = earlier_visit {
                return Some(path.split_off(start));
            }
        }
    }
}
