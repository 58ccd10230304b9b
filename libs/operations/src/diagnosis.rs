//! Explains why a job waits or has failed.

use tolvo_api::{ChunkQuery, Diagnosis};
use tolvo_model::{LogExcerpt, Role};

use crate::{Error, Scope, redaction};

const QUOTED_LINES: u64 = 10;
const MAX_LINE_CHARS: usize = 500;

impl Scope {
    /// The diagnosis is made from what is stored. No scheduler is asked.
    pub async fn diagnosis(&self, id: &str) -> Result<Diagnosis, Error> {
        let key = self.job_key(id)?;
        let statuses = self.operations.cluster_statuses().await?;
        let mut job = self.load_job(&key).await?;
        if self.role == Role::Viewer {
            redaction::redact_progress(&mut job.progress);
        }

        let ledger = self.ledger(&statuses, Some(&key)).await?;
        let has_other_projects = self.operations.me(&self.caller).projects.len() > 1;
        let (mut findings, wait_estimate) = {
            let router = self.router(&ledger)?;
            (router.diagnose(&job, has_other_projects), router.remaining_wait(&job))
        };
        for finding in &mut findings {
            // A log may quote the job's arguments, and a viewer's diagnosis shows none.
            if let Some(excerpt) = finding.log.take().filter(|_| self.role != Role::Viewer) {
                finding.log = self.fill_excerpt(id, excerpt).await;
            }
        }
        Ok(Diagnosis { job_id: key.id, state: job.progress.state(), findings, wait_estimate })
    }

    /// Returns `None` if the log is empty or cannot be read, because the diagnosis is of use without it.
    async fn fill_excerpt(&self, id: &str, excerpt: LogExcerpt) -> Option<LogExcerpt> {
        let LogExcerpt { task, node, .. } = excerpt;
        let query = ChunkQuery {
            task: Some(task),
            node: Some(node),
            tail_lines: Some(QUOTED_LINES),
            ..ChunkQuery::default()
        };
        let text = self.log_chunk(id, query).await.ok()?.text;

        // A progress bar redraws its line after each carriage return.
        let shorten =
            |line: &str| line.rsplit('\r').next().unwrap_or(line).chars().take(MAX_LINE_CHARS).collect();
        let lines: Vec<String> = text.lines().map(shorten).collect();
        (!lines.is_empty()).then_some(LogExcerpt { lines, ..excerpt })
    }
}
