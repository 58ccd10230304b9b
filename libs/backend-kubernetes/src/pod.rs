//! Questions about the state of one pod of an attempt. Nothing here does I/O.

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};
use kube::ResourceExt;
use tolvo_model::Timestamp;

use crate::names::{
    ATTEMPT_LABEL, COLLECT_CONTAINER, INDEX_ANNOTATION, JOB_CONTAINER, SAVES_FILES_ANNOTATION,
};

/// Whether a pod's kubelet read the attempt's ticket before it was deleted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TicketState {
    /// A container has started, so the ticket was read.
    Read,
    /// The first container cannot be created, because an object that it needs is missing.
    Missing,
    /// The kubelet has not reported either yet.
    Unknown,
}

pub(crate) trait PodExt {
    fn phase(&self) -> Option<&str>;
    fn condition(&self, condition_type: &str, status: &str) -> Option<&PodCondition>;
    /// Returns the state of the container or init container with this name.
    fn container_state(&self, name: &str) -> Option<&ContainerState>;
    /// Lists the names and the states of the init containers.
    fn init_container_states(&self) -> impl Iterator<Item = (&str, &ContainerState)>;
    /// Returns the pod's rank among the pods of its attempt.
    fn rank(&self) -> u32;
    /// The name of the node that the pod is bound to.
    fn node_name(&self) -> Option<&str>;
    /// Whether the pod is being deleted.
    fn is_deleted(&self) -> bool;
    /// Whether the pod has a working directory that ends with it, and a collector that still keeps that directory.
    fn holds_only_copy_of_files(&self) -> bool;
    /// Whether the scheduler has given the pod a node.
    fn is_bound(&self) -> bool;
    /// Whether the pod has ordinary containers besides the job's.
    fn has_companions(&self) -> bool;
    /// Whether the pod has an ordinary container that is not Tolvo's and has not exited. A service mesh injects such
    /// containers. Kubernetes stops a sidecar by itself only if it is among the init containers.
    fn has_live_sidecar(&self) -> bool;

    /// Whether the pod is being deleted, and its collector keeps it until its files are saved.
    fn has_files_to_save(&self) -> bool {
        self.is_deleted() && self.holds_only_copy_of_files()
    }

    fn is_running(&self, container: &str) -> bool {
        self.container_state(container).is_some_and(|state| state.running.is_some())
    }

    /// Returns when the job's command started.
    fn started_at(&self) -> Option<Timestamp> {
        let state = self.container_state(JOB_CONTAINER)?;
        let running = state.running.as_ref().and_then(|running| running.started_at.as_ref());
        let terminated = state.terminated.as_ref().and_then(|terminated| terminated.started_at.as_ref());
        // For a container that could not start, Kubernetes reports the Unix epoch.
        running.or(terminated).map(|time| time.0).filter(|time| time.as_second() > 0)
    }

    fn has_started(&self) -> bool {
        self.started_at().is_some()
    }

    /// Returns how the job's container ended.
    fn command_exit(&self) -> Option<&ContainerStateTerminated> {
        self.container_state(JOB_CONTAINER)?.terminated.as_ref()
    }

    /// Returns how the job's container ended, if that need not wait for the pod's final phase.
    ///
    /// A collector or a sidecar keeps the phase at `Running`. For any other pod the phase follows a second later, when
    /// the sandbox has stopped. A kubelet that kills a pod stops the sandbox before it reports the exit, so an exit
    /// beside a live sandbox is the command's own.
    fn early_exit(&self) -> Option<&ContainerStateTerminated> {
        let has_live_sandbox = self.condition("PodReadyToStartContainers", "True").is_some();
        let is_own_exit = has_live_sandbox && self.phase() == Some("Running");
        self.command_exit().filter(|_| self.has_companions() || is_own_exit)
    }

    /// Whether the job's command has ended, or will never run.
    fn has_ended(&self) -> bool {
        self.early_exit().is_some() || matches!(self.phase(), Some("Succeeded" | "Failed"))
    }

    /// Whether the job's command has exited, in a pod that was neither deleted nor evicted.
    fn has_ended_by_itself(&self) -> bool {
        self.has_ended()
            && self.command_exit().is_some()
            && !self.is_deleted()
            && self.condition("DisruptionTarget", "True").is_none()
    }

    fn has_failed(&self) -> bool {
        match self.early_exit() {
            Some(exit) => exit.exit_code != 0,
            None => self.phase() == Some("Failed"),
        }
    }

    /// Whether the command may be running already although the status does not say so. A status lags behind its node.
    fn may_be_starting(&self) -> bool {
        let is_being_created =
            |state| matches!(waiting_reason(state), Some("ContainerCreating" | "PodInitializing"));
        self.is_bound()
            && !self.has_ended()
            && self.ticket_state() != TicketState::Missing
            && self.container_state(JOB_CONTAINER).is_none_or(is_being_created)
    }

    fn ticket_state(&self) -> TicketState {
        let states = || {
            self.init_container_states().map(|(_, state)| state).chain(self.container_state(JOB_CONTAINER))
        };
        if self.has_ended() || states().any(|state| state.waiting.is_none()) {
            TicketState::Read
        } else if states().any(|state| waiting_reason(state) == Some("CreateContainerConfigError")) {
            TicketState::Missing
        } else {
            TicketState::Unknown
        }
    }
}

impl PodExt for Pod {
    fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    fn condition(&self, condition_type: &str, status: &str) -> Option<&PodCondition> {
        let conditions = self.status.as_ref()?.conditions.as_ref()?;
        conditions.iter().find(|condition| condition.type_ == condition_type && condition.status == status)
    }

    fn container_state(&self, name: &str) -> Option<&ContainerState> {
        let status = self.status.as_ref()?;
        let mut containers =
            status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        containers.find(|container| container.name == name)?.state.as_ref()
    }

    fn init_container_states(&self) -> impl Iterator<Item = (&str, &ContainerState)> {
        let containers =
            self.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        containers.filter_map(|container| Some((container.name.as_str(), container.state.as_ref()?)))
    }

    fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }

    fn rank(&self) -> u32 {
        // Only the pods of a multi-node attempt have its name as their subdomain. The index of any other pod is that
        // of its task in an array, which is not a rank.
        let is_multi_node = self
            .spec
            .as_ref()
            .is_some_and(|spec| spec.subdomain.as_ref() == self.labels().get(ATTEMPT_LABEL));
        let index = self.annotations().get(INDEX_ANNOTATION).filter(|_| is_multi_node);
        index.and_then(|index| index.parse().ok()).unwrap_or(0)
    }

    fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn holds_only_copy_of_files(&self) -> bool {
        self.is_running(COLLECT_CONTAINER) && self.annotations().contains_key(SAVES_FILES_ANNOTATION)
    }

    fn is_bound(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
    }

    fn has_companions(&self) -> bool {
        companions(self).next().is_some()
    }

    fn has_live_sidecar(&self) -> bool {
        let has_exited =
            |status: &ContainerStatus| status.state.as_ref().is_some_and(|state| state.terminated.is_some());
        companions(self).any(|status| status.name != COLLECT_CONTAINER && !has_exited(status))
    }
}

fn companions(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    containers.filter(|container| container.name != JOB_CONTAINER)
}

fn waiting_reason(state: &ContainerState) -> Option<&str> {
    state.waiting.as_ref()?.reason.as_deref()
}
