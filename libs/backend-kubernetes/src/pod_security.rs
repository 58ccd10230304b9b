//! Finds out whether a namespace enforces the `restricted` Pod Security Standard.
//!
//! The gateway may neither read the namespace's labels nor create pods, so it sends a plain Job as a dry run. The reply
//! has a warning if its pod violates the level that the namespace *warns* about, which is by default the enforced one.
//! Many sites warn about `restricted` and still allow root. After a warning, the gateway therefore creates the Job, and
//! sees whether it gets a pod. No scheduler is responsible for that pod, so it never runs.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};
use kube::{Client, Resource, api::PostParams, client::Body, core::Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tolvo_model::{
    Timestamp,
    pod_defaults::{PodDefaults, SecurityLevel},
};

use crate::{error::ApiError, manifest::SiteRules, namespace::Namespace};

const PROBE_LABEL: &str = "tolvo/probe";
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the result of creating the Job is reused, as long as the dry run still warns.
const PROBE_TTL: Duration = Duration::from_secs(600);

/// How the gateway has learned a namespace's level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LevelEvidence {
    NoWarning,
    PodAdmitted,
    PodRefused,
    /// The dry run warned, and the Job got no answer from Pod Security, for example because Kueue suspended it.
    OnlyWarning,
}

impl LevelEvidence {
    /// Returns the level to build pods for. Pods are the same for `baseline` and `privileged`.
    pub(crate) fn level(self) -> SecurityLevel {
        match self {
            Self::NoWarning | Self::PodAdmitted => SecurityLevel::Baseline,
            Self::PodRefused | Self::OnlyWarning => SecurityLevel::Restricted,
        }
    }
}

/// What was last learned about each namespace, and when.
#[derive(Default)]
pub(crate) struct SecurityLevels(Mutex<HashMap<String, (LevelEvidence, Instant)>>);

impl SecurityLevels {
    pub(crate) fn last_known(&self, namespace: &str) -> Option<SecurityLevel> {
        self.0.lock().get(namespace).map(|(evidence, _)| evidence.level())
    }

    /// Asks the cluster. The Job has the site's `defaults`, so that the site's other policies let it pass.
    pub(crate) async fn learn(
        &self,
        namespace: &Namespace,
        defaults: &PodDefaults,
        image: &str,
    ) -> Result<LevelEvidence, ApiError> {
        let name = format!("tolvo-probe-{:x}", Timestamp::now().as_nanosecond());
        let defaults = PodDefaults { security_level: None, ..defaults.clone() };
        let job = SiteRules { defaults, ..SiteRules::default() }.apply(probe_job(&name, image));

        let evidence = if warns_about_restricted(namespace, &job).await? {
            let earlier = self.0.lock().get(&namespace.name).copied();
            if let Some((evidence, learned_at)) = earlier
                && evidence != LevelEvidence::NoWarning
                && learned_at.elapsed() < PROBE_TTL
            {
                return Ok(evidence);
            }
            probe(namespace, &name, job).await?
        } else {
            LevelEvidence::NoWarning
        };
        self.0.lock().insert(namespace.name.clone(), (evidence, Instant::now()));
        Ok(evidence)
    }
}

/// A Job whose pod meets `baseline`, and not `restricted`. Kubernetes deletes it if the gateway fails to.
fn probe_job(name: &str, image: &str) -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "tolvo", PROBE_LABEL: name});
    let pod = json!({
        "restartPolicy": "Never",
        "schedulerName": "tolvo-no-scheduler",
        "automountServiceAccountToken": false,
        "containers": [{"name": "probe", "image": image, "command": ["true"]}],
    });
    let spec = json!({
        "backoffLimit": 0,
        "activeDeadlineSeconds": 3 * PROBE_TIMEOUT.as_secs(),
        "ttlSecondsAfterFinished": 0,
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": spec})
}

fn names_restricted_level(message: &str) -> bool {
    message.contains("PodSecurity") && message.contains("restricted:")
}

/// Sends the Job as a dry run. If the reply is a refusal, a real Job gets the same one, and reports it to its owner.
async fn warns_about_restricted(namespace: &Namespace, job: &Value) -> Result<bool, ApiError> {
    // The typed API of `kube` does not show a reply's headers.
    let send = async |client: Client| {
        let request = Request::new(Job::url_path(&(), Some(&namespace.name)))
            .create(&PostParams { dry_run: true, ..PostParams::default() }, job.to_string().into_bytes())
            .map_err(kube::Error::BuildRequest)?;
        let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
        body.collect_bytes().await?;
        Ok(head)
    };
    let head = namespace.connection.call(send).await?;

    let code = head.status.as_u16();
    if matches!(code, 401 | 429 | 500..) {
        return Err(ApiError::Status {
            code,
            message: format!("Kubernetes answered a dry run with {}", head.status),
        });
    }
    Ok(head
        .headers
        .get_all("warning")
        .iter()
        .filter_map(|header| header.to_str().ok())
        .any(names_restricted_level))
}

async fn probe(namespace: &Namespace, name: &str, job: Value) -> Result<LevelEvidence, ApiError> {
    match namespace.create::<Job>(job).await {
        Err(error) if matches!(error.status_code(), Some(400 | 403 | 422)) => {
            return Ok(LevelEvidence::OnlyWarning);
        }
        created => created?,
    };
    let evidence = wait_for_pod_or_refusal(namespace, name).await;
    namespace.delete::<Job>(name).await?;
    evidence
}

async fn wait_for_pod_or_refusal(namespace: &Namespace, name: &str) -> Result<LevelEvidence, ApiError> {
    let deadline = Instant::now() + PROBE_TIMEOUT;
    while Instant::now() < deadline {
        sleep(PROBE_POLL_INTERVAL).await;
        if !namespace.list_by_labels::<Pod>(&format!("{PROBE_LABEL}={name}")).await?.is_empty() {
            return Ok(LevelEvidence::PodAdmitted);
        }
        let selector = format!("involvedObject.kind=Job,involvedObject.name={name},reason=FailedCreate");
        let refusals: Vec<Event> = namespace.list_by_fields(&selector).await?;
        if let Some(message) = refusals.into_iter().find_map(|event| event.message) {
            return Ok(evidence_in_refusal(&message));
        }
    }
    Ok(LevelEvidence::OnlyWarning)
}

fn evidence_in_refusal(message: &str) -> LevelEvidence {
    if names_restricted_level(message) {
        LevelEvidence::PodRefused
    } else if message.contains("quota") || message.contains("denied") {
        // Quotas and validating policies see a pod only after Pod Security has let it pass.
        LevelEvidence::PodAdmitted
    } else {
        LevelEvidence::OnlyWarning
    }
}
