//! Storing new jobs, at most once for each idempotency key, and within the limits on queues and on records.

use redis::AsyncCommands;
use sha2::{Digest, Sha256};
use tolvo_model::{JobId, JobSpec, ProjectName, UserId, names::JobKey, record::Job};

use crate::{
    AuditEntry, Error, RecordLimitReached, Store, Topic, Worklist,
    indexes::Index,
    keys,
    records::{size, submission::NewRecord},
    scripts, wakeups,
    writes::WriteBatch,
};

/// Stored in place of a receipt when a peer has closed its idempotency key.
pub(crate) const CLOSED: &str = "closed";

/// A client's idempotency key, and the request that it came with.
///
/// The store keeps a *receipt* under the key: the digests of the request, then the ids of the jobs that it created.
pub struct Idempotency {
    pub(crate) project: ProjectName,
    pub(crate) redis_key: String,
    /// Digests of the request's bytes and of its parsed specs. Two requests are the same if either digest matches,
    /// because the same bytes can give other specs later, for example when a profile has changed.
    digests: Vec<String>,
}

fn short_digest(parts: &[&[u8]]) -> String {
    let digest = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    hex::encode(&digest[..16])
}

impl Idempotency {
    /// `action` distinguishes the routes to which the same `body` may be sent.
    pub fn new(project: &ProjectName, user: &UserId, key: &[u8], action: &str, body: &[u8]) -> Self {
        let key_digest =
            Sha256::new().chain_update(user.as_str()).chain_update("\n").chain_update(key).finalize();
        Self {
            project: project.clone(),
            redis_key: keys::idempotency(project, &hex::encode(key_digest)),
            digests: vec![short_digest(&[action.as_bytes(), b"\n", body])],
        }
    }

    /// Returns the key of a job that a peer sends. The key names one of the peer's attempts, so every request with
    /// that key counts as the same, whatever its body says.
    pub fn for_loan(project: &ProjectName, peer: &UserId, key: &[u8]) -> Self {
        Self::new(project, peer, key, "", &[])
    }

    /// Adds the specs that were parsed from the request's body.
    pub fn with_specs<'a>(mut self, specs: impl Iterator<Item = &'a JobSpec>) -> Result<Self, Error> {
        let specs: Vec<&JobSpec> = specs.collect();
        self.digests.push(short_digest(&[&serde_json::to_vec(&specs)?]));
        Ok(self)
    }

    fn receipt(&self, jobs: &[(Job, AuditEntry)]) -> String {
        let ids: Vec<&str> = jobs.iter().map(|(job, _)| job.submission.id.as_str()).collect();
        format!("{} {}", self.digests.join(","), ids.join(" "))
    }

    /// Compares this request with the one that `receipt` was stored for.
    pub(crate) fn compare(&self, receipt: &str) -> Result<EarlierKeyUse, Error> {
        if receipt == CLOSED {
            return Ok(EarlierKeyUse::Closed);
        }
        let (digests, ids) = receipt.split_once(' ').unwrap_or_default();
        let mut ids = ids.split(' ');

        let is_same_request = digests.split(',').any(|stored| self.digests.iter().any(|own| own == stored));
        if !is_same_request {
            return Ok(EarlierKeyUse::OtherRequest(ids.next().unwrap_or_default().parse()?));
        }
        let jobs = ids.map(|id| Ok(JobKey { project: self.project.clone(), id: id.parse()? }));
        Ok(EarlierKeyUse::SameRequest(jobs.collect::<Result<_, Error>>()?))
    }
}

/// How an idempotency key was used before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EarlierKeyUse {
    /// The same request has created these jobs.
    SameRequest(Vec<JobKey>),
    /// A different request has used the key. The id is that of its first job.
    OtherRequest(JobId),
    /// The peer that owns the key has closed it, so it cannot create a job.
    Closed,
}

/// How many jobs may wait in Tolvo's queue. `None` means no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueLimits {
    pub per_user: Option<u32>,
    pub per_project: Option<u32>,
}

/// The result of [`Store::accept`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AcceptOutcome {
    Stored,
    /// Nothing was stored, because the idempotency key was used before.
    KeyTaken(EarlierKeyUse),
    /// Nothing was stored, because the user or the whole project would have too many queued jobs.
    QueueFull {
        is_project_limit: bool,
    },
    /// Nothing was stored, because the records of the user or of the whole project would take too much memory.
    RecordsFull(RecordLimitReached),
}

impl Store {
    /// Counts the jobs to which [`QueueLimits`] applies: those of one user, or with `None` those of the project.
    pub async fn count_queued(&self, project: &ProjectName, user: Option<&UserId>) -> Result<u32, Error> {
        let indexes = user.cloned().map(Index::User).into_iter().chain([Index::Work(Worklist::Queue)]);
        let sets: Vec<String> = indexes.map(|index| index.key(project)).collect();
        Ok(redis::cmd("ZINTERCARD").arg(sets.len()).arg(sets).query_async(&mut self.redis()).await?)
    }

    /// Stores new jobs with their indexes, events and audit entries, either all of them or none. The jobs must belong
    /// to one user and one project.
    #[tracing::instrument(level = "debug", skip_all, fields(jobs = jobs.len()))]
    pub async fn accept(
        &self,
        jobs: &[(Job, AuditEntry)],
        idempotency: Option<&Idempotency>,
        limits: QueueLimits,
    ) -> Result<AcceptOutcome, Error> {
        loop {
            if let Some(outcome) = self.try_accept(jobs, idempotency, limits).await? {
                return Ok(outcome);
            }
        }
    }

    /// Returns `None` if the records did not fit, but would fit now.
    async fn try_accept(
        &self,
        jobs: &[(Job, AuditEntry)],
        idempotency: Option<&Idempotency>,
        limits: QueueLimits,
    ) -> Result<Option<AcceptOutcome>, Error> {
        let Some((Job { submission: first, .. }, _)) = jobs.first() else {
            return Ok(Some(AcceptOutcome::Stored));
        };
        let project = &first.project;

        let mut records = Vec::new();
        for (job, _) in jobs {
            records.push(NewRecord::new(&job.submission, &job.progress, 0)?);
        }
        let record_bytes: i64 = records.iter().map(|record| record.bytes).sum();
        let [max_user_bytes, max_project_bytes] = self.max_record_totals(record_bytes).await?;

        let receipt_key = match idempotency {
            Some(idempotency) => idempotency.redis_key.clone(),
            // The script always reads a receipt, so it is given a key that is never written.
            None => keys::idempotency(project, ""),
        };
        let limit_argument = |limit: Option<u32>| limit.map(|limit| limit.to_string()).unwrap_or_default();
        let mut script = scripts::ACCEPT.key(keys::job(&first.key()));
        script
            .key(receipt_key)
            .key(Index::Work(Worklist::Queue).key(project))
            .key(Index::User(first.user.clone()).key(project))
            .key(keys::record_bytes(project))
            .arg((keys::CHANNEL, wakeups::message([Topic::Project(project), Topic::Queue]), jobs.len()))
            .arg(limit_argument(limits.per_user))
            .arg(limit_argument(limits.per_project))
            .arg((size::user_total(&first.user), max_user_bytes, max_project_bytes));

        let mut writes = WriteBatch::guarded_by(script);
        for ((Job { submission, progress }, audit), record) in jobs.iter().zip(records) {
            let key = submission.key();
            writes.add_record(record);
            writes.set_progress(&key, progress)?;
            writes.add_event(&key, progress, submission.created_at)?;
            writes.add_audit_entry(Some(project), audit)?;
            for index in Index::for_submission(submission).chain(Index::for_progress(progress)) {
                writes.add("ZADD", index.key(project), (0, index.member(key.id.as_str())));
            }
        }
        if let Some(idempotency) = idempotency {
            writes.add("SET", idempotency.redis_key.clone(), idempotency.receipt(jobs));
            writes.add("HSET", keys::job(&first.key()), ("idempotency", &idempotency.redis_key));
        }
        let marker = self.new_write_marker(project);
        writes.set_marker(marker.as_ref());

        let refusal: Option<(String, String)> = writes.try_commit(self).await?;
        match (refusal, idempotency) {
            (None, _) => {
                self.wait_for_replicas(marker).await?;
                Ok(Some(AcceptOutcome::Stored))
            }
            (Some((reason, receipt)), Some(idempotency)) if reason == "taken" => {
                Ok(Some(AcceptOutcome::KeyTaken(self.compare_and_confirm(idempotency, &receipt).await?)))
            }
            (Some((reason, _)), _) if reason == "too_large" => {
                let reached =
                    self.exceeded_record_limit(project, &first.user, record_bytes.unsigned_abs()).await?;
                Ok(reached.map(AcceptOutcome::RecordsFull))
            }
            (Some((_, limit_owner)), _) => {
                Ok(Some(AcceptOutcome::QueueFull { is_project_limit: limit_owner == "project" }))
            }
        }
    }

    /// Returns how an idempotency key was used before, or `None` if it is new.
    pub async fn accepted_with(&self, idempotency: &Idempotency) -> Result<Option<EarlierKeyUse>, Error> {
        let receipt: Option<String> = self.redis().get(&idempotency.redis_key).await?;
        let Some(receipt) = receipt else { return Ok(None) };
        self.compare_and_confirm(idempotency, &receipt).await.map(Some)
    }

    /// Compares a request with a receipt. For a repeated request it also waits until Redis's replicas have the jobs,
    /// because the first request may have failed for lack of that.
    async fn compare_and_confirm(
        &self,
        idempotency: &Idempotency,
        receipt: &str,
    ) -> Result<EarlierKeyUse, Error> {
        let earlier_use = idempotency.compare(receipt)?;
        if let EarlierKeyUse::SameRequest(jobs) = &earlier_use {
            let job_keys: Vec<String> = jobs.iter().map(keys::job).collect();
            self.confirm_keys(&idempotency.project, &job_keys, None).await?;
        }
        Ok(earlier_use)
    }
}
