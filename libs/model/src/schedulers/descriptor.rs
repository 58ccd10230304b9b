//! The questions that every scheduler's description answers.

use std::num::NonZeroU32;

use crate::units::Timespan;

/// The capabilities and defaults of one scheduler.
///
/// The type has no `Default` on purpose: a new field has to be decided for every scheduler.
#[derive(Debug)]
pub struct SchedulerDescriptor {
    /// The name to use in a sentence, such as `Slurm`.
    pub display_name: &'static str,
    /// The scheduler's word for a queue, such as `partition`.
    pub queue_noun: &'static str,
    pub connection: ClusterConnection,
    pub identity: JobIdentity,
    pub defaults: PolicyDefaults,

    /// Whether jobs run as pods. A pod has an image, volume claims and pull secrets, and sees none of
    /// the site's files.
    pub runs_pods: bool,
    /// Whether one job can span several nodes.
    pub supports_multi_node_jobs: bool,
    /// Whether one submission can carry several tasks of an array.
    pub has_native_arrays: bool,
    /// Whether the scheduler reserves a whole node for a waiting job, so that a job that waits for one
    /// size of MIG slice blocks the other sizes. A cluster's `hold_limit` exists for such schedulers.
    pub reserves_whole_nodes: bool,
    /// Whether a script that asks for a GPU without naming a type may be given a MIG slice.
    pub untyped_gpu_matches_slices: bool,
    /// Whether a script asks for CPUs by the node and its tasks share them, as in a PBS chunk. Only the
    /// total for the node is then rounded up to whole CPUs.
    pub tasks_share_node_cpus: bool,
    /// Whether the scheduler rounds a request up to whole CPUs, cores or nodes, and bills the result.
    pub rounds_up_cpus: bool,
    /// Whether a site may have commands that imitate another scheduler, such as Slurm's `qsub` wrapper.
    pub imitates_other_schedulers: bool,

    /// The syntax of the scheduler's batch scripts, or `None` if it takes no such scripts.
    pub batch_script: Option<BatchScriptSyntax>,
    /// The variables from which a job that was written for this scheduler reads its place in an array.
    pub array_variables: &'static [(&'static str, ArrayVariable)],
    /// The native option that lets the scheduler itself restart a job.
    pub requeue_option: Option<&'static str>,
    /// The native option that passes the submitter's environment on to the job, if the scheduler does not do so anyway.
    pub export_environment_option: Option<&'static str>,
    /// The native option that names the one node on which a job must run.
    pub single_node_option: Option<&'static str>,
    /// The native switches that say that an amount was requested for each task, CPU or GPU.
    pub per_unit_options: &'static [&'static str],

    /// What an administrator should check when the cluster's pools cannot be listed.
    pub inventory_failure_advice: &'static str,
}

impl SchedulerDescriptor {
    /// Whether jobs run on the gateway's own machine. Such a cluster has no login, no clock of its own
    /// and no jobs but Tolvo's, and only one replica can reach it.
    pub const fn runs_on_gateway_host(&self) -> bool {
        matches!(self.connection, ClusterConnection::LocalProcess)
    }

    /// Whether the cluster is another gateway. Its pools belong to another site, and each of them has a
    /// scheduler of its own.
    pub const fn is_lender(&self) -> bool {
        matches!(self.connection, ClusterConnection::GatewayApi)
    }
}

/// How the gateway reaches a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterConnection {
    /// The gateway runs commands on a login host.
    Ssh,
    /// The gateway calls a Kubernetes API server.
    KubernetesApi,
    /// The gateway starts processes on its own machine.
    LocalProcess,
    /// The gateway calls the REST API of another gateway.
    GatewayApi,
}

/// Whom a job runs as. This decides which keys a project's grant on the cluster takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobIdentity {
    /// The user that the gateway itself runs as.
    GatewayUser,
    /// A Unix user on the cluster.
    UnixUser,
    /// A Kubernetes namespace.
    Namespace,
    /// A project at the lending gateway.
    LenderProject,
}

/// The values of the cluster settings that a configuration leaves out.
#[derive(Clone, Copy, Debug)]
pub struct PolicyDefaults {
    pub weight: u32,
    pub hold_limit: Timespan,
    pub array_window: NonZeroU32,
}

impl PolicyDefaults {
    /// The defaults that the manual documents.
    pub const STANDARD: Self = Self {
        weight: 1,
        hold_limit: Timespan::from_secs(8 * 3600),
        array_window: NonZeroU32::new(25).unwrap(),
    };
}

/// How a scheduler's batch scripts are written.
#[derive(Debug)]
pub struct BatchScriptSyntax {
    /// The text that begins a directive, such as `#SBATCH`.
    pub directive_prefix: &'static str,
    /// Whether the scheduler obeys a directive that has white space before it.
    pub allows_indented_directives: bool,
    /// Whether a directive that ends in a backslash continues on the next line.
    pub allows_line_continuation: bool,
    pub quoting: DirectiveQuoting,
    /// The prefix of the environment variables that the scheduler sets for a job.
    pub variable_prefix: &'static str,
    /// The commands that a script can call only under this scheduler.
    pub commands: &'static [&'static str],
}

/// How a scheduler splits a directive into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectiveQuoting {
    /// A backslash escapes only outside quotes, and `#` begins a comment only at the start of a word.
    Shell,
    /// A backslash escapes inside quotes too, and any `#` outside quotes begins a comment.
    EscapeAnywhere,
}

/// The value that one of a scheduler's array variables holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayVariable {
    /// The id of the whole array.
    ArrayId,
    /// The index of this task.
    TaskIndex,
    /// The number of tasks in the array.
    TaskCount,
    FirstIndex,
    LastIndex,
    /// The distance between consecutive indices.
    IndexStep,
}
