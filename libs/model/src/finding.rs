//! Findings, which explain why a job is waiting or has failed and suggest remedies.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::string_enum;

string_enum! {
    /// The kind of a finding.
    pub enum FindingCode else Other {
        /// The job is being sent to a cluster, or the cluster has not said why it waits.
        Submitting = "submitting",
        /// Cancellation has been requested, and the cluster has not confirmed it yet.
        Cancelling = "cancelling",
        /// Tolvo holds the job until its MIG slice is free, so that it does not block other jobs.
        HeldForSlice = "held_for_slice",
        /// Tolvo holds the job until its project's quota has room.
        HeldForQuota = "held_for_quota",
        /// Tolvo holds the job until its budget is raised or the next period begins.
        HeldForBudget = "held_for_budget",
        /// Tolvo holds the job, since no pool fits it after a change of configuration or inventory.
        NoPool = "no_pool",
        /// Tolvo holds the job, since its owner may no longer submit jobs to the project.
        NotAMember = "not_a_member",
        /// Tolvo holds the job until the jobs that it depends on have ended.
        AwaitsDependency = "awaits_dependency",
        /// Tolvo holds a task, because enough tasks of its array already wait in the cluster.
        HeldForArray = "held_for_array",
        /// Tolvo holds the job until an operator decides, because it was restored from a backup and may already have
        /// run.
        HeldAfterRestore = "held_after_restore",
        /// An attempt has failed, and the task is or was retried.
        Retried = "retried",
        /// Some tasks of the array have failed.
        TasksFailed = "tasks_failed",
        /// An operator has drained the job's cluster.
        ClusterDrained = "cluster_drained",
        /// The hardware is free, but its node is reserved for another waiting job.
        BlockedByReservation = "blocked_by_reservation",
        /// The job is short enough to be backfilled ahead of the job that its node is reserved for.
        AwaitsBackfill = "awaits_backfill",
        /// The hardware that the job needs is busy.
        Busy = "busy",
        /// Other jobs are ahead of the job in the queue.
        Priority = "priority",
        /// A limit of the job's QOS keeps it from starting.
        QosLimit = "qos_limit",
        /// A limit of the job's account keeps it from starting.
        AccountLimit = "account_limit",
        /// Another limit of the scheduler keeps the job from starting.
        SchedulerLimit = "scheduler_limit",
        /// The pool's nodes are drained or down.
        NodesUnavailable = "nodes_unavailable",
        /// The cluster has accepted the job, but will never start it unless something changes.
        CannotStart = "cannot_start",
        /// The job's time limit is longer than its partition allows.
        TimeOverLimit = "time_over_limit",
        /// Somebody has put the job on hold, or it has a start time or a dependency in the scheduler.
        OnHold = "on_hold",
        /// Kueue has no unused quota for the job.
        KueueQuota = "kueue_quota",
        /// The finding gives the job's position in a Kueue queue.
        KueuePosition = "kueue_position",
        /// The grant names a Kueue queue that does not exist.
        UnknownQueue = "unknown_queue",
        /// The job's Kueue queue admits nothing, because it is stopped or misconfigured.
        QueueInactive = "queue_inactive",
        /// The cluster does not know the Unix account that the job must run as.
        UnknownAccount = "unknown_account",
        /// Kueue has evicted the job, which waits to be admitted again.
        Evicted = "evicted",
        /// The scheduler has stopped the job, and will run it again.
        Requeued = "requeued",
        /// The job's pod fits no node.
        Unschedulable = "unschedulable",
        /// The nodes that could run the job's pod have a taint that it does not tolerate.
        UntoleratedTaint = "untolerated_taint",
        /// No node has the labels that the job's pod selects.
        NoMatchingNode = "no_matching_node",
        /// The job's pod requests more than any of its nodes has, even when empty.
        TooLargeForNodes = "too_large_for_nodes",
        /// An autoscaler is adding a node for the job's pod.
        NodeStarting = "node_starting",
        /// The job or its image needs root, and its pod may not have it.
        NeedsRoot = "needs_root",
        /// The job's image cannot be pulled.
        ImagePull = "image_pull",
        /// The namespace's ResourceQuota has no room for the job.
        ResourceQuota = "resource_quota",
        /// Pod Security admission refuses the job's pod.
        PodSecurity = "pod_security",
        /// The job has a node, and is being set up.
        Starting = "starting",
        /// The job is being withdrawn from a cluster's queue to be placed again, or has been.
        Moved = "moved",
        /// A pool refused the job, which waits for another pool.
        RefusedByPool = "refused_by_pool",
        /// The job's cluster cannot be reached.
        ClusterUnreachable = "cluster_unreachable",
        /// The Unix account that the job runs as hangs on its cluster's login host.
        AccountUnresponsive = "account_unresponsive",
        /// Tolvo's information about the job or its cluster is out of date.
        StaleView = "stale_view",
        /// The job is billed for more CPUs than it requested.
        MoreCpusBilled = "more_cpus_billed",
        /// The job has used far fewer CPUs than it was granted.
        UnusedCpus = "unused_cpus",
        /// The tasks of the array are so short that workers would run them much sooner.
        ShortTasks = "short_tasks",
        /// The job's accelerators have had nothing to do for a long time.
        IdleAccelerator = "idle_accelerator",
        /// The job would fit a smaller accelerator.
        SmallerAccelerator = "smaller_accelerator",
        /// The job was ended, because it stayed idle for longer than its project allows.
        Idle = "idle",
        /// The job failed with an exit code.
        ExitCode = "exit_code",
        /// The job ran out of memory.
        OutOfMemory = "out_of_memory",
        /// The job reached its time limit.
        TimeLimit = "time_limit",
        /// The cluster preempted the job.
        Preempted = "preempted",
        /// The job's node failed.
        NodeFailure = "node_failure",
        /// The job's modules, conda environment or uploaded directory could not be prepared.
        Environment = "environment",
        /// No cluster accepted the job.
        Rejected = "rejected",
        /// A job that this job depends on did not end as required.
        Dependency = "dependency",
        /// The files that the job wrote in a pod could not all be stored.
        Outputs = "outputs",
        /// The job disappeared from the cluster with no record of how it ended.
        Lost = "lost",
        /// Another cause. The message has the scheduler's own text.
        Other = "other",
    }
}

string_enum! {
    /// Who can apply a remedy.
    pub enum Actor else Administrator {
        /// The job's owner.
        User = "user",
        /// An administrator of the cluster or the gateway.
        Administrator = "administrator",
    }
}

/// One reason why a job is waiting or has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub code: FindingCode,
    pub message: String,
    /// The end of the log that explains a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogExcerpt>,
    /// Actions that would help.
    pub remedies: Vec<Remedy>,
}

/// The last lines that one node has printed in a task's last attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LogExcerpt {
    pub task: u32,
    pub node: u32,
    pub lines: Vec<String>,
}

/// An action that would help a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Remedy {
    pub by: Actor,
    pub message: String,
    /// A command line that applies the remedy, ready to run. Only remedies for the user have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
