//! A Job whose pod reaches the cache on a claim, and the working directories there after their own pods are gone.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tolvo_backend::CACHE_FUNCTIONS;
use tolvo_files::UPLOAD_MANIFEST_FUNCTIONS;
use tolvo_formats::kubernetes::QUEUE_LABEL;
use tolvo_model::{
    AttemptName,
    record::{Assignment, WorkClaim},
};

use super::{
    devices::add_tolerations,
    helpers::{CLAIM_DIRECTORY, STATE_VOLUME, StagingConfig, helper_container},
    user_fields::escape_dollars,
};
use crate::names::{CLAIM_CONTAINER, CLAIM_JOB_LABEL, job_directory, queue_of};

const CLAIM_SCRIPT: &str = concat!(include_str!("../frames.sh"), include_str!("../claim.sh"));
/// The pod exits when it has not been used for this long.
const IDLE_SECONDS: &str = "60";
/// This removes a Job whose pod never starts, or that an injected sidecar keeps running.
const DEADLINE_SECONDS: u64 = 24 * 3600;

/// How much of the claim a pod sees.
#[derive(Clone, Copy)]
pub(crate) enum ClaimScope<'a> {
    /// The directories of the job that this attempt belongs to. Files are read in such a pod, so that a link which the
    /// job has left cannot lead to the files of another job.
    JobOf(&'a AttemptName),
    /// The whole claim. Finding and removing a directory follow no link, so one pod does that for all jobs.
    Whole,
}

pub(crate) struct ClaimJob {
    /// The name follows from the manifest, so all calls and replicas that need the same pod share one.
    pub(crate) name: String,
    pub(crate) manifest: Value,
}

impl ClaimJob {
    pub(crate) fn new(
        assignment: &Assignment,
        claim: &WorkClaim,
        scope: ClaimScope,
        staging: &StagingConfig,
    ) -> Self {
        let mut mount = json!({"name": "claim", "mountPath": CLAIM_DIRECTORY});
        if let ClaimScope::JobOf(attempt) = scope {
            mount["subPath"] = json!(job_directory(attempt));
        }
        let mut container = helper_container(CLAIM_CONTAINER, &["serve", IDLE_SECONDS], &mount, staging);
        let script =
            escape_dollars(&[UPLOAD_MANIFEST_FUNCTIONS, CACHE_FUNCTIONS, CLAIM_SCRIPT].concat(), &[]);
        container["env"] = json!([{"name": "TOLVO_HELPER", "value": script}]);
        if let Some(user) = claim.run_as_user {
            container["securityContext"] = json!({"runAsUser": user});
        }

        let pull_secrets: Vec<Value> =
            assignment.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        let mut pod = json!({
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": pull_secrets,
            "containers": [container],
            "volumes": [
                {"name": "claim", "persistentVolumeClaim": {"claimName": claim.name}},
                {"name": STATE_VOLUME, "emptyDir": {}},
            ],
        });
        // The claim may be bound to the node on which the job ran.
        add_tolerations(&mut pod, assignment);

        let queue = queue_of(&assignment.access);
        let name =
            format!("tolvo-files-{}", hex::encode(&Sha256::digest(json!([pod, queue]).to_string())[..8]));
        let labels = json!({"app.kubernetes.io/managed-by": "tolvo", CLAIM_JOB_LABEL: name});
        let spec = json!({
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        });
        let mut manifest = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": spec});
        if let Some(queue) = queue {
            manifest["metadata"]["labels"][QUEUE_LABEL] = json!(queue);
        }
        Self { name, manifest }
    }
}
