//! A transport that carries out each call as a bash script. Nothing needs to be installed on the login host.

mod commands;
mod file_channel;
mod login;
mod process;
mod script;
#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::{StreamExt, stream};
use tolvo_backend::workers::{EXCHANGE_FUNCTIONS, TASK_DIRECTORY_FUNCTIONS};
use tolvo_backend::{CACHE_FUNCTIONS, ClusterError, Connection, Process, SshMetrics, async_trait};
use tolvo_files::{ByteStream, UPLOAD_MANIFEST_FUNCTIONS};
use tolvo_model::{cluster::UnresponsiveAccounts, exec::Terminal, names::HostName};

pub(super) use self::process::{
    CALL_TIMEOUT, MAX_STDERR_BYTES, MAX_STDOUT_BYTES, Output, Shell, StreamPurpose,
};
use self::{
    file_channel::ShellFileChannel,
    login::{Environment, EnvironmentLoader},
    script::{Script, incomplete_reply, without_comments},
};
use super::{
    file_channel::FileChannel,
    interface::{Account, FileSelection, Transport},
    operation::{LongCommand, Operation},
    reply::{Reply, last_lines},
};
use crate::wrapper;

/// The functions that every call includes, whatever the scheduler is.
const SHARED_FUNCTIONS: &str = concat!(
    include_str!("shell/job_directory.sh"),
    include_str!("shell/operations.sh"),
    include_str!("shell/native_arrays.sh")
);

/// The shell code of one scheduler.
#[derive(Clone, Copy)]
pub(crate) struct SchedulerScripts {
    /// Defines the `scheduler_` functions that `shell/operations.sh` lists.
    pub(crate) login_host: &'static str,
    /// Defines the `tolvo_scheduler_` functions that the wrapper's `main.sh` lists.
    pub(crate) wrapper_hooks: &'static str,
    /// The program that submits a job, or `None` if the scheduler needs nothing from the login scripts.
    pub(crate) submit_program: Option<&'static str>,
}

/// Translates operations into calls of shell functions, and runs them through a [`Shell`].
pub(crate) struct ShellTransport<S> {
    shell: Arc<S>,
    /// The directory that holds the attempts' directories. `shell/job_directory.sh` resolves it for each account.
    job_dir: String,
    has_created_shared_directory: AtomicBool,
    environment_loader: Option<EnvironmentLoader>,
    /// The functions that every call includes.
    common_functions: String,
    cache_functions: String,
    file_channel_functions: String,
    work_directory_functions: String,
    wrapper: String,
}

impl<S: Shell> ShellTransport<S> {
    pub(crate) fn new(shell: S, scripts: SchedulerScripts, job_dir: String) -> Self {
        let work_directory = without_comments(include_str!("shell/work_directory.sh"));
        Self {
            shell: Arc::new(shell),
            job_dir,
            has_created_shared_directory: AtomicBool::new(false),
            environment_loader: scripts.submit_program.map(EnvironmentLoader::new),
            common_functions: without_comments(SHARED_FUNCTIONS) + &without_comments(scripts.login_host),
            cache_functions: without_comments(CACHE_FUNCTIONS),
            file_channel_functions: without_comments(include_str!("shell/log_reader.sh"))
                + &without_comments(&[TASK_DIRECTORY_FUNCTIONS, EXCHANGE_FUNCTIONS].concat())
                + &without_comments(include_str!("shell/file_channel.sh")),
            work_directory_functions: [UPLOAD_MANIFEST_FUNCTIONS, TASK_DIRECTORY_FUNCTIONS, &work_directory]
                .concat(),
            wrapper: wrapper::source(scripts.wrapper_hooks),
        }
    }

    fn new_script(&self) -> Script {
        Script::new(&self.common_functions, &self.job_dir)
    }

    async fn run_script(&self, account: Account<'_>, script: &Script) -> Result<Vec<Reply>, ClusterError> {
        let output = self.shell.run(account, &script.text()).await?;
        self.parse_replies(script, &output)
    }

    fn parse_replies(&self, script: &Script, output: &Output) -> Result<Vec<Reply>, ClusterError> {
        let Some(mut replies) = script.parse_replies(&output.stdout) else {
            let printed = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
            return Err(incomplete_reply().with_source(last_lines(&String::from_utf8_lossy(printed))));
        };
        for reply in &mut replies {
            self.shell.redact(&mut reply.stderr, &self.job_dir);
        }
        Ok(replies)
    }
}

#[async_trait]
impl<S: Shell> Transport for ShellTransport<S> {
    async fn check_login(&self, account: Account<'_>) -> Result<(), ClusterError> {
        self.shell.check_login(account).await
    }

    async fn run(&self, account: Account<'_>, operations: &[Operation]) -> Result<Vec<Reply>, ClusterError> {
        let mut script = self.new_script();
        if operations.iter().any(commands::uses_work_directory_functions) {
            script.define(&self.work_directory_functions);
        }
        if operations.iter().any(commands::uses_cache_functions) {
            script.define(&self.cache_functions);
        }
        if operations.iter().any(|operation| matches!(operation, Operation::PrepareExec { .. })) {
            script.define(include_str!("shell/exec.sh"));
        }
        let creates_shared_directory =
            account == Account::Gateway && !self.has_created_shared_directory.load(Ordering::Relaxed);
        if creates_shared_directory {
            script.add_command(["create_shared_directory"]);
        }
        if let Some(command) = commands::before_cancels(operations) {
            script.add_command(command);
        }
        for operation in operations {
            script.add_command_with_reply(commands::for_operation(operation, &self.wrapper));
        }

        if let Some(loader) = &self.environment_loader {
            let environment = operations.iter().map(commands::environment_for).max().unwrap_or_default();
            script.begin_with(&loader.commands(environment));
        }

        let replies = self.run_script(account, &script).await?;
        self.has_created_shared_directory.fetch_or(creates_shared_directory, Ordering::Relaxed);
        if replies.len() == operations.len() { Ok(replies) } else { Err(incomplete_reply()) }
    }

    fn file_channel(&self, account: Account<'_>) -> Box<dyn FileChannel> {
        let mut script = self.new_script();
        script.define(&self.file_channel_functions);
        Box::new(ShellFileChannel::new(self.shell.clone(), account, self.job_dir.clone(), script))
    }

    async fn run_long(&self, account: Account<'_>, command: LongCommand) -> Result<ByteStream, ClusterError> {
        let mut script = self.new_script();
        let input = match command {
            LongCommand::Cache { arguments, input } => {
                script.define(&self.cache_functions);
                script.add_command(commands::for_cache(&arguments));
                match input {
                    Some(data) => byte_stream(script.text_followed_by_data()).chain(data).boxed(),
                    None => byte_stream(script.text()),
                }
            }
            LongCommand::BuildEnvironment { task, secrets } => {
                script.define(&self.cache_functions);
                script.define(&wrapper::environment_functions());
                script.define(include_str!("shell/build_environment.sh"));
                script.add_command(["build_environment", &task, &secrets]);
                if let Some(loader) = &self.environment_loader {
                    script.begin_with(&loader.commands(Environment::Terminal));
                }
                byte_stream(script.text())
            }
        };
        self.shell.stream(account, StreamPurpose::Transfer, input).await
    }

    async fn select_files(
        &self,
        account: Account<'_>,
        selection: FileSelection<'_>,
    ) -> Result<ByteStream, ClusterError> {
        let mut script = self.new_script();
        script.define(&self.work_directory_functions);
        script.add_command(commands::for_file_selection(&selection));
        self.shell.stream(account, StreamPurpose::Transfer, byte_stream(script.text())).await
    }

    async fn start_script(
        &self,
        account: Account<'_>,
        path: &str,
        terminal: Option<&Terminal>,
    ) -> Result<Process, ClusterError> {
        self.shell.start_script(account, path, terminal).await
    }

    async fn connect(
        &self,
        account: Account<'_>,
        host: &HostName,
        port: u16,
    ) -> Result<Box<dyn Connection>, ClusterError> {
        self.shell.connect(account, host, port).await
    }

    fn unresponsive_accounts(&self) -> UnresponsiveAccounts {
        self.shell.unresponsive_accounts()
    }

    fn ssh_metrics(&self) -> Option<&dyn SshMetrics> {
        self.shell.ssh_metrics()
    }
}

/// Returns a script that runs the login scripts and writes to the job directory, to test whether an account still hangs.
pub(crate) fn probe_script(scripts: SchedulerScripts, job_dir: &str) -> String {
    let mut script = Script::new(&without_comments(SHARED_FUNCTIONS), job_dir);
    if let Some(loader) = scripts.submit_program.map(EnvironmentLoader::new) {
        script.begin_with(&loader.commands(Environment::Login));
    }
    script.add_command_with_reply(["check_root"]);
    script.text()
}

pub(super) fn byte_stream(text: String) -> ByteStream {
    stream::iter([Ok(text.into())]).boxed()
}
