//! Runs further commands inside running jobs.

use std::time::Duration;

use memchr::memmem;
use tokio::time::timeout;
use tolvo_backend::{ClusterError, ClusterErrorKind, Exec, Process, async_trait};
use tolvo_model::{
    JobSpec,
    exec::{ExecOutput, ExecRequest},
    record::Attempt,
};

use super::{cluster::BatchCluster, request_budget::Purpose};
use crate::transport::{Account, Operation, last_lines};

/// How long the login scripts and the scheduler may take to reach the node.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BYTES_BEFORE_START: usize = 16 << 20;
/// `srun` reads the job, creates a step, and reports its end.
const REQUESTS_PER_EXEC: u32 = 3;

#[async_trait]
impl Exec for BatchCluster {
    async fn exec(
        &self,
        attempt: &Attempt,
        _: &JobSpec,
        node: u32,
        request: &ExecRequest,
    ) -> Result<Process, ClusterError> {
        let account = Account::of(&attempt.assignment.access);
        let token = hex::encode(rand::random::<[u8; 16]>());
        let prepare = Operation::PrepareExec {
            attempt: attempt.name.clone(),
            node,
            token: token.clone(),
            request: request.clone(),
        };
        let reply = self.transport.run_one(account, prepare).await?;
        let path = reply.require_success()?.text();
        let Some(path) = path.strip_suffix('\n') else {
            return Err(ClusterError::new(
                ClusterErrorKind::NotReady,
                "the job's command has not started yet",
            ));
        };

        if !self.scheduler.kind().descriptor().runs_on_gateway_host() {
            self.budget.take(Purpose::Submit, REQUESTS_PER_EXEC).await;
        }
        let mut script = self.transport.start_script(account, path, request.terminal.as_ref()).await?;
        let [stdout, stderr] = skip_to_token(&mut script, &token, request.terminal.is_some()).await?;

        let Process { input, output: mut printed } = script;
        let passing_on = Process::spawn(async move |_, output| {
            output.send(ExecOutput::Stdout, &stdout).await;
            output.send(ExecOutput::Stderr, &stderr).await;
            loop {
                match printed.recv().await {
                    Some(ExecOutput::Stdout(bytes)) => output.send(ExecOutput::Stdout, &bytes).await,
                    Some(ExecOutput::Stderr(bytes)) => output.send(ExecOutput::Stderr, &bytes).await,
                    last => {
                        return last.unwrap_or_else(|| ExecOutput::Failed("the connection broke".to_owned()));
                    }
                }
            }
        });
        Ok(Process { input, output: passing_on.output })
    }
}

/// Drops what login scripts print before the command starts. Returns the stdout and the stderr that came after the token.
async fn skip_to_token(
    script: &mut Process,
    token: &str,
    has_terminal: bool,
) -> Result<[Vec<u8>; 2], ClusterError> {
    let after_token =
        |printed: &[u8]| Some(printed[memmem::find(printed, token.as_bytes())? + token.len()..].to_vec());
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let reading = async {
        while stdout.len() + stderr.len() < MAX_BYTES_BEFORE_START {
            match script.output.recv().await? {
                ExecOutput::Stdout(bytes) => stdout.extend(bytes),
                ExecOutput::Stderr(bytes) => stderr.extend(bytes),
                ExecOutput::Failed(reason) => stderr.extend(format!("\n{reason}").bytes()),
                _ => return None,
            }
            let errors = if has_terminal { Some(Vec::new()) } else { after_token(&stderr) };
            if let Some(both) = after_token(&stdout).zip(errors) {
                return Some(both.into());
            }
        }
        None
    };

    let fallback = match timeout(START_TIMEOUT, reading).await {
        Ok(Some(printed)) => return Ok(printed),
        Ok(None) => "the shell on the login host ended early",
        Err(_) => "the node did not answer within a minute",
    };
    let cause = last_lines(&String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr }));
    let cause = if cause.is_empty() { fallback } else { &cause };
    Err(ClusterError::new(ClusterErrorKind::Rejected, format!("the job could not be entered: {cause}")))
}
