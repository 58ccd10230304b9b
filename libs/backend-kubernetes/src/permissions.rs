//! Checks the gateway's RBAC permissions in a namespace, and that the namespace has the grant's Kueue queue.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};
use tokio::time::Instant;
use tolvo_backend::{Check, ClusterError};
use tolvo_model::{software::NamespacePermission, validation::nearest};

use crate::{cache::PermissionReview, connection::Connection, error::ApiError, kueue, namespace::Namespace};

const RBAC_REMEDY: &str = "apply deploy/kubernetes/rbac.yaml in that namespace";

/// What a permission is needed for.
#[derive(Clone, Copy, PartialEq)]
enum NeededFor {
    EveryJob,
    /// An optional feature. Without the permission, jobs that use the feature are routed to other clusters.
    Feature(NamespacePermission),
    MultiNodeJobs,
    Kueue,
    /// Without the permission, the objects are listed at intervals.
    Watching,
    WatchingKueue,
}

/// An API group, a resource, the verbs on it, and what they are needed for.
type Rule = (&'static str, &'static str, &'static [&'static str], NeededFor);

/// `pods/exec` and `pods/portforward` use a WebSocket, which needs `get`, and since Kubernetes 1.35 `create` too.
const RULES: [Rule; 17] = [
    ("batch", "jobs", &["create", "list", "watch", "delete"], NeededFor::EveryJob),
    ("", "pods", &["list", "watch", "delete"], NeededFor::EveryJob),
    ("", "pods/log", &["get"], NeededFor::EveryJob),
    ("", "pods/exec", &["get", "create"], NeededFor::Feature(NamespacePermission::Exec)),
    ("", "pods/portforward", &["get", "create"], NeededFor::Feature(NamespacePermission::PortForward)),
    ("", "configmaps", &["create", "list", "delete"], NeededFor::EveryJob),
    ("", "secrets", &["create"], NeededFor::Feature(NamespacePermission::CreateSecrets)),
    ("", "services", &["create"], NeededFor::MultiNodeJobs),
    ("", "events", &["list"], NeededFor::EveryJob),
    ("", "resourcequotas", &["list"], NeededFor::EveryJob),
    ("", "configmaps", &["watch"], NeededFor::Watching),
    ("", "events", &["watch"], NeededFor::Watching),
    ("", "resourcequotas", &["watch"], NeededFor::Watching),
    ("kueue.x-k8s.io", "workloads", &["watch"], NeededFor::WatchingKueue),
    ("kueue.x-k8s.io", "workloads", &["list"], NeededFor::Kueue),
    ("kueue.x-k8s.io", "localqueues", &["list"], NeededFor::Kueue),
    ("visibility.kueue.x-k8s.io", "localqueues/pendingworkloads", &["get"], NeededFor::Kueue),
];

/// A verb on a resource that an optional feature needs.
struct FeaturePermission {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    feature: NamespacePermission,
}

fn feature_permissions() -> impl Iterator<Item = FeaturePermission> {
    RULES.into_iter().flat_map(|(group, resource, verbs, needed_for)| {
        verbs.iter().filter_map(move |verb| match needed_for {
            NeededFor::Feature(feature) => Some(FeaturePermission { verb, group, resource, feature }),
            _ => None,
        })
    })
}

/// A verb on a resource that the gateway is not allowed to use.
struct Denial {
    verb: &'static str,
    resource: &'static str,
    needed_for: NeededFor,
}

impl Denial {
    fn to_check(&self, namespace: &str) -> Check {
        let message =
            format!("in the namespace {namespace}, the gateway may not {} {}", self.verb, self.resource);
        let consequence = match self.needed_for {
            NeededFor::EveryJob => return Check::failed(message, RBAC_REMEDY),
            NeededFor::Feature(feature) => {
                format!("jobs with `{}` cannot run there", feature.needed_by().join("` or `"))
            }
            NeededFor::MultiNodeJobs => "jobs on several nodes cannot run there".to_owned(),
            NeededFor::Kueue => "it cannot fully explain why Kueue holds a job".to_owned(),
            NeededFor::Watching | NeededFor::WatchingKueue => {
                "it lists them instead, and may see a change a minute late".to_owned()
            }
        };
        Check::advice(format_args!("{message}, so {consequence}"), RBAC_REMEDY)
    }
}

impl Namespace {
    /// Returns the optional features for which the last reviews found a permission missing.
    pub(crate) fn missing_permissions(&self) -> BTreeSet<NamespacePermission> {
        let reviews = self.cache.permissions.lock();
        let is_denied = |permission: &FeaturePermission| {
            reviews.get(&(permission.verb, permission.resource)).is_some_and(|review| !review.is_allowed)
        };
        feature_permissions().filter(is_denied).map(|permission| permission.feature).collect()
    }

    /// Reviews the permissions of optional features: all of them at first, and then one in each `interval`, in turn.
    /// Returns `None` if no review is due. The first failure ends the round, because the API server may be overloaded.
    pub(crate) async fn review_due_permissions(&self, interval: Duration) -> Option<Result<(), ApiError>> {
        let mut result = None;
        for FeaturePermission { verb, group, resource, .. } in self.due_permissions(interval) {
            let is_allowed = match is_allowed(&self.connection, &self.name, verb, group, resource).await {
                Ok(is_allowed) => is_allowed,
                // If reviews are forbidden, only a job can show that a permission is missing.
                Err(error) if error.status_code() == Some(403) => true,
                Err(error) => return Some(Err(error)),
            };
            let review = PermissionReview { reviewed_at: Instant::now(), is_allowed };
            self.cache.permissions.lock().insert((verb, resource), review);
            result = Some(Ok(()));
        }
        result
    }

    fn due_permissions(&self, interval: Duration) -> Vec<FeaturePermission> {
        let reviews = self.cache.permissions.lock();
        let reviewed_at = |permission: &FeaturePermission| {
            reviews.get(&(permission.verb, permission.resource)).map(|review| review.reviewed_at)
        };
        let unreviewed: Vec<_> =
            feature_permissions().filter(|permission| reviewed_at(permission).is_none()).collect();
        if !unreviewed.is_empty() || reviews.values().any(|review| review.reviewed_at.elapsed() < interval) {
            return unreviewed;
        }
        feature_permissions().min_by_key(reviewed_at).into_iter().collect()
    }

    /// Runs the checks of `tolvo admin check`. `queue` is the Kueue queue that the grant names.
    pub(crate) async fn check_access(&self, queue: Option<&str>) -> Vec<Check> {
        let is_relevant = |needed_for| {
            !matches!(needed_for, NeededFor::Kueue | NeededFor::WatchingKueue) || queue.is_some()
        };
        let denials = match self.denials(is_relevant).await {
            Ok(denials) => denials,
            Err(error) => {
                let remedy = "check the server's address and the credentials in `kubeconfig`";
                return vec![Check::failed(ClusterError::from(error).detail(), remedy)];
            }
        };

        let mut checks: Vec<Check> = denials.iter().map(|denial| denial.to_check(&self.name)).collect();
        if denials.is_empty() {
            checks.push(Check::passed(format_args!(
                "the gateway has every permission that it needs in {}",
                self.name
            )));
        }
        match queue {
            Some(queue) => checks.push(self.check_queue_exists(queue).await),
            None => checks.extend(self.suggest_queue().await),
        }
        checks
    }

    /// Checks each verb of the rules that `is_relevant` selects, and returns those that are denied.
    async fn denials(&self, is_relevant: impl Fn(NeededFor) -> bool) -> Result<Vec<Denial>, ApiError> {
        let mut reviews = Vec::new();
        for (group, resource, verbs, needed_for) in
            RULES.into_iter().filter(|(.., needed_for)| is_relevant(*needed_for))
        {
            for verb in verbs {
                reviews.push(async move {
                    let is_allowed = is_allowed(&self.connection, &self.name, verb, group, resource).await?;
                    Ok((!is_allowed).then_some(Denial { verb, resource, needed_for }))
                });
            }
        }
        join_all(reviews).await.into_iter().filter_map(Result::transpose).collect()
    }

    async fn check_queue_exists(&self, queue: &str) -> Check {
        let namespace = &self.name;
        let queues = match kueue::local_queues(&self.connection, namespace).await {
            Ok(queues) => queues,
            Err(error) => {
                let message =
                    format!("the gateway cannot check the queue {queue}: {:#}", ClusterError::from(error));
                return Check::advice(message, "use --run to test the queue with a job");
            }
        };
        if queues.iter().any(|name| name == queue) {
            return Check::passed(format_args!("{namespace} has the Kueue queue {queue}"));
        }

        let remedy = match nearest(queue, &queues) {
            Some(suggestion) => format!("did you mean `{suggestion}`? Correct `queue` in the grant"),
            None if queues.is_empty() => {
                "the namespace has no queues. Ask the site for one, or take `queue` out of the grant"
                    .to_owned()
            }
            None => format!("set `queue` in the grant to one of {}", queues.join(", ")),
        };
        Check::failed(format_args!("{namespace} has no Kueue queue `{queue}`"), remedy)
    }

    /// For a grant without a queue, points out the namespace's queues if it has any.
    async fn suggest_queue(&self) -> Option<Check> {
        let queues = kueue::local_queues(&self.connection, &self.name)
            .await
            .ok()
            .filter(|queues| !queues.is_empty())?;
        Some(Check::advice(
            format_args!("{} has Kueue queues, and the grant names none", self.name),
            format_args!("set `queue` to one of {}", queues.join(", ")),
        ))
    }
}

/// Points out nodes and pods that the gateway may list in the whole cluster, but not watch.
pub(crate) async fn check_cluster_wide_watches(connection: &Connection) -> Vec<Check> {
    let mut checks = Vec::new();
    for resource in ["nodes", "pods"] {
        let may_list = is_allowed(connection, "", "list", "", resource).await;
        if matches!(may_list, Ok(true))
            && matches!(is_allowed(connection, "", "watch", "", resource).await, Ok(false))
        {
            checks.push(Check::advice(
                format_args!(
                    "the gateway may not watch the cluster's {resource}, so it lists them all instead"
                ),
                "add `watch` to the ClusterRole that lets it list them",
            ));
        }
    }
    checks
}

/// Asks the API server whether the gateway has a permission. An empty `namespace` stands for the whole cluster.
async fn is_allowed(
    connection: &Connection,
    namespace: &str,
    verb: &str,
    group: &str,
    resource: &str,
) -> Result<bool, ApiError> {
    let mut path = resource.split('/').map(String::from);
    let attributes = ResourceAttributes {
        namespace: Some(namespace.to_owned()),
        group: Some(group.to_owned()),
        resource: path.next(),
        subresource: path.next(),
        verb: Some(verb.to_owned()),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };

    let create = async |client| Api::all(client).create(&PostParams::default(), &review).await;
    Ok(connection.call(create).await?.status.is_some_and(|status| status.allowed))
}
