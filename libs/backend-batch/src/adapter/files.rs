//! Collects, measures, reads and removes the working directories of attempts that have ended.

use tolvo_backend::{ClusterError, JobFiles, NodeFiles, async_trait};
use tolvo_files::{
    FileScript, Listing,
    download::{self, Content, Source},
};
use tolvo_model::{JobSpec, kept_files::WorkingFiles, record::Attempt};

use super::cluster::BatchCluster;
use crate::{
    scheduler::invalid_reply,
    transport::{Account, FileSelection, Operation, SearchRoot},
    wrapper,
};

#[async_trait]
impl JobFiles for BatchCluster {
    async fn collect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeFiles, ClusterError> {
        if node > 0 {
            return Ok(NodeFiles::SharedWithFirstNode);
        }

        let workdir = wrapper::workdir(spec);
        let root = if let Some(place) = attempt.assignment.directory_in_worker() {
            SearchRoot::TaskDirectory(place)
        } else if spec.has_work_directory() {
            SearchRoot::StartInWorkDirectory { attempt: &attempt.name, workdir }
        } else {
            SearchRoot::StartInHome { attempt: &attempt.name, workdir }
        };
        let account = Account::of(&attempt.assignment.access);
        let output = self.transport.select_files(account, FileSelection { root, script }).await?;
        Ok(NodeFiles::ScriptReply(output))
    }

    async fn measure(&self, attempt: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        if attempt.assignment.in_worker.is_some() {
            return Ok(None);
        }
        let listing = self.list_work_directory(attempt, &FileScript::measure(), &[]).await?;
        Ok(listing.map(Listing::into_working_files))
    }

    async fn list(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Listing>, ClusterError> {
        self.list_work_directory(attempt, &FileScript::list(paths), paths).await
    }

    async fn read(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Vec<Source>>, ClusterError> {
        self.select_in_work_directory(attempt, &FileScript::fetch(paths)).await
    }

    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        let mut operations = Vec::new();
        for attempt in attempts {
            let operation = Operation::RemoveWorkDirectory(attempt.name.clone());
            operations.push((Account::of(&attempt.assignment.access), operation));
        }
        let results = self.run_each(operations).await;
        results.into_iter().map(|result| result.map(drop)).collect()
    }
}

impl BatchCluster {
    /// Returns `None` if the attempt has no working directory.
    async fn select_in_work_directory(
        &self,
        attempt: &Attempt,
        script: &FileScript,
    ) -> Result<Option<Vec<Source>>, ClusterError> {
        let account = Account::of(&attempt.assignment.access);
        let root = if let Some(place) = attempt.assignment.directory_in_worker() {
            // Files that could not be stored are later in the worker's own working directory.
            if attempt.outputs.is_some() {
                return Ok(None);
            }
            SearchRoot::TaskDirectory(place)
        } else {
            let reply =
                self.transport.run_one(account, Operation::CheckWorkDirectory(attempt.name.clone())).await?;
            if reply.require_success()?.text().trim() != "yes" {
                return Ok(None);
            }
            SearchRoot::WorkDirectory(&attempt.name)
        };

        let selection = FileSelection { root, script };
        let output = self.transport.select_files(account, selection).await?;
        Ok(Some(vec![Source { prefix: download::node_directory(0), content: Content::ScriptReply(output) }]))
    }

    async fn list_work_directory(
        &self,
        attempt: &Attempt,
        script: &FileScript,
        paths: &[String],
    ) -> Result<Option<Listing>, ClusterError> {
        let Some(sources) = self.select_in_work_directory(attempt, script).await? else { return Ok(None) };
        match download::list(sources, paths).await {
            Ok(listing) => Ok(Some(listing)),
            Err(cause) => Err(invalid_reply("the working directory could not be listed").with_source(cause)),
        }
    }
}
