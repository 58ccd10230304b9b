//! The names of Tolvo's labels, containers and directories in a cluster.
//!
//! Running jobs have these names, so a new release of the gateway must keep them.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
pub(crate) use tolvo_formats::kubernetes::CONTAINER as JOB_CONTAINER;
use tolvo_model::{ClusterName, identity::RunAs};

/// The label that holds the name of the attempt that an object belongs to.
pub(crate) const ATTEMPT_LABEL: &str = "tolvo/attempt";
/// The label that holds the [`Owner`] of a Job, a pod or a ticket.
pub(crate) const OWNER_LABEL: &str = "tolvo/owner";
/// The annotation in which the Job controller puts the index of each pod of an Indexed Job.
pub(crate) const INDEX_ANNOTATION: &str = "batch.kubernetes.io/job-completion-index";
/// The annotation of a pod whose user the site or Tolvo has chosen, and not the job. Its value is the user's id.
pub(crate) const ASSIGNED_USER_ANNOTATION: &str = "tolvo/assigned-user";

/// The init container that receives and unpacks a job's upload.
pub(crate) const STAGE_CONTAINER: &str = "tolvo-stage";
/// The container that keeps a pod alive after its command has ended, until its outputs are collected.
pub(crate) const COLLECT_CONTAINER: &str = "tolvo-collect";
/// The directory that those two containers share, and that the job does not see.
pub(crate) const HELPER_STATE_DIRECTORY: &str = "/tolvo-notes";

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
