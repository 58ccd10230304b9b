//! Implements the file channel with one bash process that answers requests. `file_channel.sh` is its other half.

use std::{collections::BTreeSet, io, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, channel::mpsc};
use memchr::memmem;
use tokio::time::timeout;
use tolvo_backend::{ClusterError, ClusterErrorKind, async_trait};
use tolvo_files::ByteStream;
use tolvo_model::{AttemptName, names::UnixUser};

use super::{
    commands,
    process::{CALL_TIMEOUT, MAX_STDOUT_BYTES, Shell, StreamPurpose},
    script::{Script, command_line, incomplete_reply},
};
use crate::transport::{
    file_channel::{FileChange, FileChangeKind, FileChannel, LastRecord, LogPosition, Scan, StatusSummary},
    interface::Account,
    reply::Reply,
};

/// The shell exits after this long without a request, in case the gateway has gone without closing its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct ShellFileChannel<S> {
    shell: Arc<S>,
    user: Option<UnixUser>,
    job_dir: String,
    script: Script,
    /// A request takes the process out, and puts it back once it has the whole answer. A request that fails or is
    /// cancelled therefore ends the process, and no later request can read its answer.
    process: Option<Process>,
    attempts: Arc<BTreeSet<AttemptName>>,
}

struct Process {
    input: mpsc::UnboundedSender<io::Result<Bytes>>,
    output: ByteStream,
    /// The attempts that the process has been told to watch.
    attempts: Arc<BTreeSet<AttemptName>>,
}

impl<S: Shell> ShellFileChannel<S> {
    /// `script` must define the functions of `log_reader.sh` and `file_channel.sh`.
    pub(super) fn new(shell: Arc<S>, account: Account<'_>, job_dir: String, mut script: Script) -> Self {
        script.add_command(["serve_requests", &IDLE_TIMEOUT.as_secs().to_string()]);
        Self {
            shell,
            user: account.user().cloned(),
            job_dir,
            script,
            process: None,
            attempts: Arc::default(),
        }
    }

    /// Returns the running process, or starts one.
    async fn take_process(&mut self) -> Result<Process, ClusterError> {
        let account = Account::from_user(self.user.as_ref());
        if let Some(process) = self.process.take() {
            self.shell.begin_request(account).await?;
            return Ok(process);
        }

        let (input, requests) = mpsc::unbounded();
        let output = self.shell.stream(account, StreamPurpose::FileChannel, requests.boxed()).await?;
        let process = Process { input, output, attempts: Arc::default() };
        process.send(self.script.text_followed_by_data());
        Ok(process)
    }

    /// Has the process run `commands`, and returns what they print.
    async fn request(&mut self, mut process: Process, commands: &str) -> Result<Vec<u8>, ClusterError> {
        process.send(format!("{}\n{commands}", commands.len()));
        let terminator = self.script.terminator();
        match timeout(CALL_TIMEOUT, process.read_through(terminator.as_bytes())).await {
            Ok(Ok(output)) => {
                self.process = Some(process);
                Ok(output)
            }
            Ok(Err(cause)) => {
                let message = "the shell that reads the jobs' files has ended, or its connection broke";
                Err(ClusterError::new(ClusterErrorKind::Unreachable, message).with_source(cause))
            }
            Err(_) => {
                drop(process);
                Err(self.shell.record_timeout(Account::from_user(self.user.as_ref())).await)
            }
        }
    }

    async fn request_replies(&mut self, commands: &str) -> Result<Vec<Reply>, ClusterError> {
        let process = self.take_process().await?;
        let output = self.request(process, commands).await?;
        let mut replies = self.script.parse_replies(&output).ok_or_else(incomplete_reply)?;
        for reply in &mut replies {
            self.shell.redact(&mut reply.stderr, &self.job_dir);
        }
        Ok(replies)
    }
}

#[async_trait]
impl<S: Shell> FileChannel for ShellFileChannel<S> {
    fn watch(&mut self, attempts: BTreeSet<AttemptName>) {
        self.attempts = Arc::new(attempts);
    }

    async fn scan(&mut self, scans: &[Scan]) -> Result<Vec<FileChange>, ClusterError> {
        let mut process = self.take_process().await?;
        let mut request = String::new();

        let watched = mem::replace(&mut process.attempts, self.attempts.clone());
        if !Arc::ptr_eq(&watched, &self.attempts) {
            request.extend(commands::for_watch_changes(&watched, &self.attempts).iter().map(command_line));
        }
        request.extend(scans.iter().map(commands::for_scan).map(command_line));

        let output = self.request(process, &request).await?;
        Ok(String::from_utf8_lossy(&output).lines().filter_map(parse_change).collect())
    }

    async fn read_attempt_files(&mut self, attempts: &[&AttemptName]) -> Result<Reply, ClusterError> {
        let names = attempts.iter().map(|attempt| attempt.as_str());
        let request = command_line(["reply", "read_attempt_files"].into_iter().chain(names));
        self.request_replies(&request).await?.pop().ok_or_else(incomplete_reply)
    }

    async fn read_logs(
        &mut self,
        positions: &[LogPosition],
        max_bytes: u64,
    ) -> Result<Vec<Reply>, ClusterError> {
        let request = command_line(commands::for_log_positions(positions, max_bytes));

        // The first reply says whether the job directory could be entered.
        let mut replies = self.request_replies(&request).await?.into_iter();
        replies.next().ok_or_else(incomplete_reply)?.require_success()?;
        Ok(replies.collect())
    }

    async fn run_in_worker_directory(
        &mut self,
        worker: &AttemptName,
        commands: &str,
    ) -> Result<Reply, ClusterError> {
        let request = command_line(["reply", "run_in_worker_directory", worker.as_str(), commands]);
        self.request_replies(&request).await?.pop().ok_or_else(incomplete_reply)
    }

    fn disconnect(&mut self) {
        self.process = None;
    }
}

impl Process {
    fn send(&self, text: String) {
        // If the process has ended, reading its answer reports that.
        let _ = self.input.unbounded_send(Ok(text.into()));
    }

    async fn read_through(&mut self, terminator: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        while (output.len() as u64) < MAX_STDOUT_BYTES {
            let bytes = self.output.try_next().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            let search_from = output.len().saturating_sub(terminator.len());
            output.extend_from_slice(&bytes);
            if memmem::find(&output[search_from..], terminator).is_some() {
                return Ok(output);
            }
        }
        Err(io::Error::other("the answer is too long"))
    }
}

/// Returns `None` for any other line, such as one that a login script has printed.
fn parse_change(line: &str) -> Option<FileChange> {
    let fields: Vec<&str> = line.split(' ').collect();
    let kind = match fields[1..] {
        ["status", version, record] => {
            let last_record = match record {
                "start" => LastRecord::Start,
                "signal" | "exit" => LastRecord::End,
                _ => LastRecord::None,
            };
            FileChangeKind::Status(StatusSummary { version: version.to_owned(), last_record })
        }
        ["notices", size] => FileChangeKind::Notices { size: size.parse().ok()? },
        ["output"] => FileChangeKind::Output,
        _ => return None,
    };
    Some(FileChange { attempt: fields[0].parse().ok()?, kind })
}
