//! The interface that each scheduler implements, and the scheduler-independent types of its answers.

use std::collections::{BTreeMap, HashMap, HashSet};

use tolvo_backend::{ClusterError, ClusterErrorKind, Launch, PoolSettings};
use tolvo_model::{
    AttemptName, ByteSize, Cause, ClusterKind, Cpus, Failure, PoolName, Timespan, Timestamp, Waiting,
    access::{Association, Qos, SiteAccess},
    cluster::Inventory,
    names::UnixUser,
    native_array::ElementId,
    observation::SubmitOutcome,
    pool::{Pool, PoolAddress},
    record::Attempt,
    site_options::SiteOptions,
};

use crate::{
    refusal::UserLimit,
    transport::{Account, Reply, SchedulerQuery, SchedulerScripts},
};

/// Slurm's default for `MaxArraySize`.
pub(crate) const DEFAULT_ARRAY_INDEX_LIMIT: u32 = 1001;

/// Everything that differs between schedulers. No method does I/O: each builds arguments or parses a reply.
pub(crate) trait Scheduler: Send + Sync {
    fn kind(&self) -> ClusterKind;

    fn scripts(&self) -> SchedulerScripts;

    /// The programs that an account needs in order to run jobs.
    fn required_programs(&self) -> &'static [&'static str];

    /// The programs that the polling account needs.
    fn inventory_programs(&self) -> &'static [&'static str] {
        &[]
    }

    /// The queries from which the inventory is built.
    fn inventory_queries(&self) -> Vec<SchedulerQuery>;

    /// A small query that succeeds only if the scheduler answers. If it is one of the inventory's queries about the
    /// configuration, a changed reply leads to a new inventory.
    fn health_query(&self) -> SchedulerQuery;

    /// Parses the replies to [`Scheduler::inventory_queries`], which are in the same order.
    fn parse_inventory(&self, replies: &[Reply]) -> Result<Discovery, ClusterError>;

    /// The queries that ask the site's accounting about `users`. A scheduler without accounting has none.
    fn accounting_queries(&self, site: &SiteAccess, users: &[UnixUser]) -> Vec<SchedulerQuery>;

    /// Parses the replies to [`Scheduler::accounting_queries`]. Returns `None` if the accounting did not answer.
    fn parse_accounting(&self, replies: &[Reply]) -> Option<AccountingAnswer>;

    /// The arguments of `scheduler_submit` that follow the attempt's name.
    fn submit_options(&self, launch: &Launch) -> Vec<String>;

    /// Divides tasks of one job among as few native arrays as the scheduler allows. `tasks` is sorted. A task that is in none
    /// of them is submitted by itself.
    fn plan_arrays(&self, _tasks: &[u32], _pool: &PoolAddress, _features: SiteFeatures) -> Vec<ArrayPlan> {
        Vec::new()
    }

    /// Shows submit options as the lines of a batch script, which is the form in which people know them.
    fn directives(&self, options: &[String]) -> Vec<String>;

    fn parse_submit_reply(&self, reply: &Reply) -> SubmitOutcome;

    /// If the message of a passing refusal names a limit on one user's jobs, returns which jobs count towards it.
    fn user_limit(&self, refusal: &str) -> Option<UserLimit>;

    /// The site options that may overcome the `refusal` of a job in `pool` that had the options `sent`.
    fn additions_to_try(&self, _sent: &[String], _pool: &Pool, _refusal: &str) -> Vec<SiteOptions> {
        Vec::new()
    }

    /// The arguments for each of the calls of `scheduler_list` that together answer `request`. The lists must include
    /// the ended jobs that the scheduler still remembers.
    fn list_arguments(&self, request: &ListRequest, features: SiteFeatures) -> Vec<Vec<String>>;

    /// The number of requests that those calls send to the scheduler.
    fn list_cost(&self, request: &ListRequest) -> u32;

    /// The requests that one round trip sends to the scheduler in order to cancel jobs.
    fn cancel_cost(&self) -> RequestCost;

    fn parse_job_list(&self, reply: &Reply) -> Result<JobList, ClusterError>;

    /// Parses a line of `scheduler.log` that matches the scheduler's `scheduler_notice_pattern`. Returns `None` if the
    /// line does not mean that the job has ended.
    fn parse_notice(&self, notice: &str) -> Option<EndReason>;

    /// Whether the scheduler delivers its message about a job that it killed only after the job has ended. The job's
    /// log then stays open for that message.
    fn delivers_kill_message_late(&self) -> bool;
}

/// One native array that is to be submitted.
#[derive(Debug, PartialEq)]
pub(crate) struct ArrayPlan {
    /// The task that the element 0 would stand for.
    pub(crate) first_task: u32,
    pub(crate) tasks: Vec<u32>,
    /// The submit options that name the elements.
    pub(crate) options: Vec<String>,
}

/// Lists sorted numbers as ranges, such as `1-3,7`.
pub(crate) fn format_ranges(numbers: &[u32]) -> String {
    let format_range = |range: &[u32]| match range {
        [first, .., last] => format!("{first}-{last}"),
        single => single.iter().map(u32::to_string).collect(),
    };
    numbers.chunk_by(|number, next| next - number == 1).map(format_range).collect::<Vec<_>>().join(",")
}

/// What the inventory queries have found.
pub(crate) struct Discovery {
    pub(crate) inventory: Inventory,
    pub(crate) features: SiteFeatures,
}

/// What a site's accounting has said about some users.
pub(crate) struct AccountingAnswer {
    /// A user who has no association, or whose associations the caller may not see, is left out.
    pub(crate) associations: BTreeMap<UnixUser, Vec<Association>>,
    pub(crate) qos: BTreeMap<String, Qos>,
}

/// The settings of a site's scheduler that change how jobs must be listed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SiteFeatures {
    /// Whether each account sees only its own jobs.
    pub(crate) hides_jobs: bool,
    /// Whether the scheduler lists ended jobs when it is asked for its history.
    pub(crate) keeps_history: bool,
    /// Whether the scheduler makes the commands of a busy account wait.
    pub(crate) throttles_accounts: bool,
    /// The indices of a native array must be below this.
    pub(crate) array_index_limit: u32,
}

impl SiteFeatures {
    /// The values to assume before the first inventory. With these, no job that exists can appear to be absent.
    pub(crate) const CONSERVATIVE: Self = Self {
        hides_jobs: true,
        keeps_history: false,
        throttles_accounts: false,
        array_index_limit: DEFAULT_ARRAY_INDEX_LIMIT,
    };

    /// Returns how many jobs one account may submit or cancel at once. If the scheduler throttles the commands, a larger
    /// batch would time out.
    pub(crate) fn max_jobs_at_once(self) -> usize {
        if self.throttles_accounts { 20 } else { 200 }
    }
}

/// The number of requests that a call about several jobs sends to the scheduler.
#[derive(Clone, Copy)]
pub(crate) struct RequestCost {
    pub(crate) per_call: u32,
    pub(crate) per_job: u32,
}

impl RequestCost {
    pub(crate) fn per_call(requests: u32) -> Self {
        Self { per_call: requests, per_job: 0 }
    }

    pub(crate) fn of(self, jobs: usize) -> u32 {
        self.per_call.saturating_add(self.per_job.saturating_mul(jobs.try_into().unwrap_or(u32::MAX)))
    }
}

/// The attempts of one account that a poll asks the scheduler about.
pub(crate) struct ListRequest<'a> {
    pub(crate) owner: Account<'a>,
    pub(crate) in_full: Vec<&'a Attempt>,
    /// Attempts that show no sign of change. Where that is cheaper, the scheduler may only confirm that their jobs are
    /// still in the recorded `native_state`.
    pub(crate) quiet: Vec<&'a Attempt>,
}

impl<'a> ListRequest<'a> {
    pub(crate) fn attempts(&self) -> impl Iterator<Item = &'a Attempt> {
        self.in_full.iter().chain(&self.quiet).copied()
    }
}

/// The scheduler's answer to a request for the status of jobs.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct JobList {
    pub(crate) jobs: Vec<NativeJob>,
    /// The native ids of the quiet attempts that are confirmed to be in their recorded state, and are not in `jobs`.
    pub(crate) unchanged_ids: Vec<String>,
    /// If the list may be incomplete, the reason. A job that is missing from such a list may still exist.
    pub(crate) incomplete_because: Option<String>,
}

/// The job lists of one listing, merged and indexed by the attempt's name.
#[derive(Default)]
pub(crate) struct JobIndex {
    pub(crate) by_attempt: HashMap<String, Vec<NativeJob>>,
    unchanged_ids: HashSet<String>,
    /// The reason why one of the lists may be incomplete, if there is one.
    pub(crate) incomplete_because: Option<String>,
}

impl JobIndex {
    pub(crate) fn add(&mut self, list: JobList) {
        self.incomplete_because = self.incomplete_because.take().or(list.incomplete_because);
        self.unchanged_ids.extend(list.unchanged_ids);
        for job in list.jobs {
            self.by_attempt.entry(job.attempt_name.clone()).or_default().push(job);
        }
    }

    pub(crate) fn is_unchanged(&self, attempt: &Attempt) -> bool {
        attempt.native_id.as_ref().is_some_and(|id| self.unchanged_ids.contains(id))
    }
}

/// One job, as its scheduler lists it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NativeJob {
    /// The name of the attempt that the job appears to belong to.
    pub(crate) attempt_name: String,
    /// Whether only the job's own name links it to the attempt. That is weak evidence, because any job may take the name.
    pub(crate) is_matched_by_name_only: bool,
    pub(crate) id: String,
    /// The job's owner, or `None` if the scheduler has only one user.
    pub(crate) user: Option<String>,
    /// The job's state in the scheduler's own words.
    pub(crate) state_text: String,
    pub(crate) state: JobState,
    pub(crate) restarts: u32,
    /// Whether the job is listed as ended although the scheduler may be about to requeue it.
    pub(crate) may_be_requeued: bool,
    pub(crate) exit_code: Option<i32>,
    pub(crate) started_at: Option<Timestamp>,
    pub(crate) ended_at: Option<Timestamp>,
    /// The CPUs on all of the job's nodes together.
    pub(crate) cpus: Option<Cpus>,
    /// The memory on all of the job's nodes together.
    pub(crate) memory: Option<ByteSize>,
    pub(crate) time_limit: Option<Timespan>,
}

impl NativeJob {
    /// `name` is that of an attempt, or of the native array that the job is an element of.
    pub(crate) fn new(name: &str, id: &str, state_text: &str, state: JobState) -> Self {
        let of_element =
            ElementId::parse(id).and_then(|element| AttemptName::of_element(name, element.index));
        Self {
            attempt_name: of_element.map_or_else(|| name.to_owned(), |attempt| attempt.to_string()),
            is_matched_by_name_only: false,
            id: id.to_owned(),
            user: None,
            state_text: state_text.to_owned(),
            state,
            restarts: 0,
            may_be_requeued: false,
            exit_code: None,
            started_at: None,
            ended_at: None,
            cpus: None,
            memory: None,
            time_limit: None,
        }
    }

    /// Compares ids without their suffix `.SERVER`, which a scheduler does not always spell in the same way.
    pub(crate) fn has_id(&self, id: &str) -> bool {
        self.id.split('.').next() == id.split('.').next()
    }
}

/// The meaning of a native job's state.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JobState {
    Pending(Waiting),
    /// The job was accepted, but cannot start unless something is changed.
    Stuck(Waiting),
    Running,
    /// The state is transitional or unknown, so nothing may be concluded from it.
    Undecided,
    Ended(EndReason),
}

/// How a job ended, according to its scheduler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum EndReason {
    Completed,
    /// The job ended by itself and did not succeed. Its exit code says more.
    Exited,
    Cancelled,
    Failed(Failure),
}

impl EndReason {
    pub(crate) fn failed(cause: Cause, message: &str) -> Self {
        Self::Failed(Failure::new(cause, message))
    }

    pub(crate) fn time_limit() -> Self {
        Self::failed(Cause::TimeLimit, "the job reached its time limit")
    }

    pub(crate) fn out_of_memory() -> Self {
        Self::failed(Cause::OutOfMemory, "the job ran out of memory")
    }

    /// The job ran out of memory, and `notice` is the line of `scheduler.log` that says so.
    pub(crate) fn out_of_memory_with(notice: &str) -> Self {
        let details = notice.rsplit("error: ").next().unwrap_or(notice);
        Self::failed(Cause::OutOfMemory, &format!("the job ran out of memory: {details}"))
    }

    pub(crate) fn node_failure() -> Self {
        Self::failed(Cause::NodeFailure, "the job's node failed")
    }

    pub(crate) fn preempted() -> Self {
        Self::failed(Cause::Preempted, "the job was preempted")
    }

    pub(crate) fn launch_failure() -> Self {
        let message = "the job could not be launched; can its node write to the cluster's `job_dir`?";
        Self::failed(Cause::NodeFailure, message)
    }
}

/// Creates the error for a reply that cannot be parsed.
pub(crate) fn invalid_reply(message: impl Into<String>) -> ClusterError {
    ClusterError::new(ClusterErrorKind::InvalidReply, message)
}

/// Whether `text` contains any of `phrases`.
pub(crate) fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Returns the pools that the configuration declares, or all the discovered ones if it declares none. `resolve` finds the
/// hardware that a declaration means, and applies the declaration's overrides. It is an error if no declaration matches
/// anything.
pub(crate) fn resolve_declared_pools(
    discovered: &[Pool],
    declared: &BTreeMap<PoolName, PoolSettings>,
    resolve: impl Fn(&PoolName, &PoolSettings) -> Option<Pool>,
) -> Result<Vec<Pool>, ClusterError> {
    if declared.values().all(PoolSettings::only_adjusts) {
        return Ok(adjust_discovered_pools(discovered, declared));
    }

    let mut pools = Vec::new();
    for (name, settings) in declared {
        match resolve(name, settings) {
            Some(pool) => pools.push(Pool { name: name.clone(), by_name_only: false, ..pool }),
            None => tracing::warn!(pool = %name, "the cluster has nothing that matches this pool"),
        }
    }

    if pools.is_empty() {
        let names: Vec<&str> = discovered.iter().map(|pool| pool.name.as_str()).collect();
        let message = format!("the cluster has none of the configured pools; it has {}", names.join(", "));
        return Err(ClusterError::new(ClusterErrorKind::Configuration, message));
    }
    Ok(pools)
}

/// Applies to each pool the settings under its own name, or else those under the name of its queue.
fn adjust_discovered_pools(discovered: &[Pool], adjustments: &BTreeMap<PoolName, PoolSettings>) -> Vec<Pool> {
    let adjust = |pool: &Pool| {
        let of_queue = || adjustments.get(pool.address.queue.as_deref()?);
        match adjustments.get(&pool.name).or_else(of_queue) {
            Some(settings) => settings.applied_to(pool.clone()),
            None => pool.clone(),
        }
    };
    discovered.iter().map(adjust).collect()
}
