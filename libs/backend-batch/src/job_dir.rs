//! Interprets the `job_dir` key. The login host fills in `{user}`; see `transport/shell/job_directory.sh`.

use tolvo_model::FieldError;

const DEFAULT_JOB_DIR: &str = ".tolvo/jobs";
pub(crate) const USER_PLACEHOLDER: &str = "{user}";

/// Returns a path that gives each account a directory of its own: one from the home, or an absolute one with `{user}`.
pub(crate) fn for_each_account(job_dir: Option<&str>) -> String {
    let job_dir = job_dir.unwrap_or(DEFAULT_JOB_DIR).trim_start_matches("~/");
    if !job_dir.starts_with('/') {
        return job_dir.to_owned();
    }

    let job_dir = job_dir.trim_end_matches('/');
    if job_dir.contains(USER_PLACEHOLDER) {
        job_dir.to_owned()
    } else {
        format!("{job_dir}/{USER_PLACEHOLDER}")
    }
}

/// Refuses a misspelt placeholder or a shell variable, which would otherwise become part of a directory's name.
pub(crate) fn check(job_dir: &str) -> Option<FieldError> {
    let is_misspelt = job_dir.replace(USER_PLACEHOLDER, "").contains(['{', '}', '$']);
    let message = "takes no variable or placeholder other than `{user}`, as in `/scratch/{user}/tolvo`";
    is_misspelt.then(|| FieldError::new("job_dir", message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_accounts_get_the_same_directory() {
        for (job_dir, expected) in [
            (None, ".tolvo/jobs"),
            (Some("~/jobs"), "jobs"),
            (Some("/scratch/{user}/tolvo"), "/scratch/{user}/tolvo"),
            (Some("/scratch/tolvo-{user}/"), "/scratch/tolvo-{user}"),
            (Some("/scratch/tolvo/"), "/scratch/tolvo/{user}"),
        ] {
            assert_eq!(for_each_account(job_dir), expected);
        }
    }

    #[test]
    fn only_the_user_placeholder_is_accepted() {
        assert!(check("/work/{user}/jobs-{user}").is_none());
        for job_dir in ["/work/{username}", "/work/${user}", "$SCRATCH/tolvo", "/work/{user"] {
            assert!(check(job_dir).is_some(), "{job_dir}");
        }
    }
}
