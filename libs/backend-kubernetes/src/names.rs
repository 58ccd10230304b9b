//! The names of Tolvo's labels, containers and directories in a cluster.
//!
//! Running jobs have these names, so a new release of the gateway must keep them.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
pub(crate) use tolvo_formats::kubernetes::CONTAINER as JOB_CONTAINER;
use tolvo_model::{AttemptName, ClusterName, identity::RunAs};

/// The label that holds the name of the attempt that an object belongs to.
pub(crate) const ATTEMPT_LABEL: &str = "tolvo/attempt";
/// The label that holds the [`Owner`] of a Job, a pod or a ticket.
pub(crate) const OWNER_LABEL: &str = "tolvo/owner";
/// The annotation in which the Job controller puts the index of each pod of an Indexed Job.
pub(crate) const INDEX_ANNOTATION: &str = "batch.kubernetes.io/job-completion-index";
/// The annotation of a pod whose user the site or Tolvo has chosen, and not the job. Its value is the user's id.
pub(crate) const ASSIGNED_USER_ANNOTATION: &str = "tolvo/assigned-user";

/// The annotation of a pod whose collector keeps it during an eviction, until its files are saved.
pub(crate) const SAVES_FILES_ANNOTATION: &str = "tolvo/saves-files";
/// The annotation of a pod whose init container takes layers. That of an earlier release takes only an upload's archive.
pub(crate) const TAKES_LAYERS_ANNOTATION: &str = "tolvo/takes-layers";
/// The label of a Job and a pod that reach a claim's working directories. It holds the Job's name.
pub(crate) const CLAIM_JOB_LABEL: &str = "tolvo/files";

/// The only container of such a pod.
pub(crate) const CLAIM_CONTAINER: &str = "tolvo-files";
/// The init container that puts a job's files in place.
pub(crate) const STAGE_CONTAINER: &str = "tolvo-stage";
/// The container that keeps a pod alive after its command has ended, until its outputs are collected.
pub(crate) const COLLECT_CONTAINER: &str = "tolvo-collect";
/// The directory that those two containers share, and that the job does not see.
pub(crate) const HELPER_STATE_DIRECTORY: &str = "/tolvo-notes";
pub(crate) const WORK_DIRECTORY: &str = "/tolvo-work";
/// The directory of a worker, which all of its pod's containers share.
pub(crate) const WORKER_DIRECTORY: &str = "/tolvo-worker";
/// Each read-only input has a subdirectory here, which is named by its position among the attempt's layers.
pub(crate) const INPUTS_DIRECTORY: &str = "/tolvo-inputs";

/// Identifies the objects that one gateway has created for one of its configured clusters.
#[derive(Clone)]
pub(crate) struct Owner(String);

impl Owner {
    pub(crate) fn new(gateway: &str, cluster: &ClusterName) -> Self {
        Self(hex::encode(&Sha256::digest(format!("{gateway} {cluster}"))[..8]))
    }

    pub(crate) fn label_value(&self) -> &str {
        &self.0
    }

    pub(crate) fn owns(&self, labels: &BTreeMap<String, String>) -> bool {
        labels.get(OWNER_LABEL) == Some(&self.0)
    }

    pub(crate) fn label_selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.0)
    }
}

pub(crate) fn namespace_of(run_as: &RunAs) -> &str {
    run_as.namespace().unwrap_or_default()
}

/// Returns the name of the ConfigMap whose existence tells an attempt's next pod to wait for the files of its last.
pub(crate) fn eviction_marker(attempt: &AttemptName) -> String {
    format!("{attempt}-evicted")
}

/// Returns the directory of a claim that holds the directories of all attempts of this attempt's job.
pub(crate) fn job_directory(attempt: &AttemptName) -> String {
    let job = attempt.job_and_task().map_or_else(|| attempt.to_string(), |(job, _)| job.to_string());
    format!("jobs/{job}")
}

/// Returns an attempt's directory on a claim. Its subdirectory `work` is the working directory.
pub(crate) fn attempt_directory(attempt: &AttemptName) -> String {
    format!("{}/{attempt}", job_directory(attempt))
}

pub(crate) fn queue_of(run_as: &RunAs) -> Option<&str> {
    if let RunAs::Namespace { queue, .. } = run_as { queue.as_deref() } else { None }
}
