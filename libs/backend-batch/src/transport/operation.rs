//! The operations that a login host answers with a single reply.

use tolvo_backend::CacheEntry;
use tolvo_files::ByteStream;
use tolvo_model::{AttemptName, PortName, Timestamp, exec::ExecRequest, names::UnixUser, record::Attempt};

/// One request to a login host. The doc comment of a variant says what its reply holds if that is not obvious.
///
/// The type has no `Debug`, because an attempt's files hold secrets.
pub(crate) enum Operation {
    /// Replies with the login host's time, in seconds since the epoch.
    CurrentTime,
    /// Replies with an account's numeric user id. The exit code is 124 if the lookup has timed out.
    UserId(UnixUser),
    /// Replies with the caller's own name, and then with the groups of each account that can be looked up in time.
    ListGroups(Vec<UnixUser>),
    /// Replies with those of the programs that are not on the `PATH` of a login shell, one on each line.
    FindMissingPrograms(Vec<&'static str>),
    /// Tests that the job directory is writable, and replies with the type of its file system.
    CheckJobDirectory,
    /// Replies with the account's name, and then with its directories on the site's scratch and work file systems.
    FindScratchDirectories,
    /// Succeeds if the scheduler would accept a job with these submit options. The job does not run.
    TryJob { options: Vec<String> },
    /// Replies with the container runtime, conda environments and modules that a job would find.
    DiscoverSoftware,
    /// Asks the scheduler for one part of the inventory.
    QueryScheduler(SchedulerQuery),
    /// Asks the scheduler for the status of jobs. The arguments are those of the scheduler's `scheduler_list`.
    ListJobs { arguments: Vec<String> },
    /// Creates each attempt's directory, with the wrapper in it, unless the directory exists or the request has expired.
    CreateAttemptDirectories { attempts: Vec<AttemptInput>, expires_at: Timestamp },
    /// Submits an attempt whose directory exists, unless it has started, was stopped or the request has expired.
    Submit { attempt: AttemptName, options: Vec<String>, expires_at: Timestamp },
    /// Submits attempts whose directories exist as one native array, unless any of them could not be submitted alone.
    SubmitArray { array: ArrayInput, options: Vec<String>, expires_at: Timestamp },
    /// Keeps every copy of an attempt from starting, and stops the one that runs.
    Cancel(NativeJobRef),
    /// Cancels an attempt only if it has not started. The reply then ends with the line `withdrawn`.
    Withdraw(NativeJobRef),
    /// Ends an attempt whose directory exists without submitting it, and gives it this log.
    Fail { attempt: AttemptName, log: String },
    /// Runs a quick command of the account's cache.
    Cache(Vec<String>),
    /// Replies with the address of one of a job's ports, or with nothing while nothing listens there.
    FindPort { attempt: AttemptName, port: PortName },
    /// Writes the script that runs `request` on a node. Replies with its path, or with nothing until the job's command runs.
    /// The script prints `token` on stdout, and without a terminal on stderr too, when it has reached the job.
    PrepareExec { attempt: AttemptName, node: u32, token: String, request: ExecRequest },
    /// Replies with the last samples of each node of the attempts, as lines of the form `ATTEMPT RANK SAMPLE`.
    ReadSamples { attempts: Vec<AttemptName>, count: usize },
    /// Replies with `yes` if the attempt has a working directory, and otherwise with `no`.
    CheckWorkDirectory(AttemptName),
    /// Removes Tolvo's own files and the unchanged files of the upload. If others remain, the reply ends with `kept`.
    /// It begins with `cancelling` if the scheduler had to be called, and has the line `released` if cache entries were held.
    Clean { attempt: AttemptName, submissions: u32 },
    /// Removes an attempt's working directory with all its contents.
    RemoveWorkDirectory(AttemptName),
}

/// A request to a login host that has no time limit of its own.
pub(crate) enum LongCommand {
    /// Runs a command of the account's cache.
    Cache { arguments: Vec<String>, input: Option<ByteStream> },
    /// Builds the environment of the job that has these files `task` and `secrets`.
    BuildEnvironment { task: String, secrets: String },
}

/// One of the read-only queries that a scheduler's `scheduler_query` function knows by name.
#[derive(Clone)]
pub(crate) struct SchedulerQuery {
    pub(crate) name: &'static str,
    /// The fields to print, in the scheduler's own notation, if the query lets the caller choose them.
    pub(crate) format: Option<String>,
    pub(crate) part: InventoryPart,
    /// The number of requests that the query sends to the scheduler.
    pub(crate) requests: u32,
}

/// How soon the reply to a query is out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InventoryPart {
    /// The reply seldom changes, so it serves several inventories.
    Configuration,
    /// The reply changes with every job, and can be large.
    Load,
}

impl SchedulerQuery {
    /// Creates a query about the configuration that takes one request.
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, format: None, part: InventoryPart::Configuration, requests: 1 }
    }

    pub(crate) fn with_format(name: &'static str, format: String) -> Self {
        Self { format: Some(format), ..Self::new(name) }
    }

    pub(crate) fn of_load(self) -> Self {
        Self { part: InventoryPart::Load, ..self }
    }

    pub(crate) fn with_requests(self, requests: u32) -> Self {
        Self { requests, ..self }
    }
}

/// The contents of the files that an attempt starts with. They are only stored on the login host, and run as a job.
pub(crate) struct AttemptInput {
    pub(crate) name: AttemptName,
    pub(crate) task: String,
    /// The user's script, which is empty if the job has a `command`.
    pub(crate) script: String,
    /// The file of secrets, which is empty if the job has none.
    pub(crate) secrets: String,
    pub(crate) cache_entries: Vec<CacheEntry>,
}

/// The attempts that go into one native array.
pub(crate) struct ArrayInput {
    pub(crate) name: AttemptName,
    /// Each attempt, with its index in the native array.
    pub(crate) elements: Vec<(u32, AttemptName)>,
    /// Whether these are all of the job's tasks, with their own indices.
    pub(crate) is_whole: bool,
}

/// Identifies the native jobs of an attempt.
pub(crate) struct NativeJobRef {
    pub(crate) attempt: AttemptName,
    /// The scheduler's id for the job, if its reply to the submission arrived.
    pub(crate) native_id: Option<String>,
}

impl NativeJobRef {
    pub(crate) fn of(attempt: &Attempt) -> Self {
        Self { attempt: attempt.name.clone(), native_id: attempt.native_id.clone() }
    }
}
