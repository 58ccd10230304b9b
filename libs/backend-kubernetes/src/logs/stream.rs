//! One log request to the API server, which a background task reads into a channel.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::LogParams};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use tolvo_backend::{LogRead, LogRequest, PollSchedule};
use tolvo_model::{AttemptName, Cause, Timestamp, status::Ending};

use super::{
    decoder::{Cursor, Decoder},
    notices::{RESTART_NOTICE, ROTATION_NOTICE, UnreadLog},
};
use crate::{error::ApiError, names::JOB_CONTAINER, namespace::Namespace, pod::PodExt};

/// When the store falls this many chunks behind, the stream waits for it.
pub(super) const MAX_BUFFERED_CHUNKS: usize = 256;
/// A silent stream is reopened after this time, because a dead connection looks like a quiet pod. That costs only
/// one request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A log that has sent nothing for this long after it was opened is empty.
const FIRST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(5);

/// An open log stream. A stream can end while its job runs, so one log may take many of them.
pub(super) struct LogStream {
    pub(super) chunks: mpsc::Receiver<Result<LogRead, ApiError>>,
    /// Whether the stream was opened after the job had ended, so that its end is the end of the log.
    pub(super) is_final: bool,
    is_attached: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl LogStream {
    pub(super) fn open(
        namespace: Namespace,
        request: &LogRequest,
        cursor: Cursor,
        schedule: Arc<PollSchedule>,
    ) -> Self {
        let attempt = request.attempt;
        let (sender, chunks) = mpsc::channel(MAX_BUFFERED_CHUNKS);
        let is_attached = Arc::new(AtomicBool::new(false));
        let is_final = attempt.ending().is_some();
        // An attempt that was rejected after some of its pods had started never had the others.
        let was_rejected = attempt
            .ending()
            .and_then(Ending::failure)
            .is_some_and(|failure| failure.cause == Cause::Rejected);

        let reader = Reader {
            namespace,
            attempt: attempt.name.clone(),
            rank: request.node,
            expects_pod: attempt.started_at.is_some() && !was_rejected,
            first_run_ended_at: attempt.earlier_runs.first().map(|run| run.to),
            is_final,
            is_attached: is_attached.clone(),
            sender,
            schedule,
        };
        let task = tokio::spawn(async move {
            if let Err(error) = reader.run(cursor).await {
                let _ = reader.sender.send(Err(error)).await;
            }
            // The channel is closed first, so that the read which follows the signal finds that the stream has ended.
            let Reader { sender, schedule, attempt, .. } = reader;
            drop(sender);
            schedule.logs_grew.ask_again(attempt);
        });
        Self { chunks, is_final, is_attached, _task: AbortOnDropHandle::new(task) }
    }

    /// Whether the API server has begun to send the log.
    pub(super) fn is_attached(&self) -> bool {
        self.is_attached.load(Ordering::Relaxed)
    }
}

/// The background task of a [`LogStream`].
struct Reader {
    namespace: Namespace,
    attempt: AttemptName,
    rank: u32,
    /// Whether a pod of this rank must have run, so that output is lost if it is missing.
    expects_pod: bool,
    /// When the attempt's first run was found evicted, if it was.
    first_run_ended_at: Option<Timestamp>,
    is_final: bool,
    is_attached: Arc<AtomicBool>,
    sender: mpsc::Sender<Result<LogRead, ApiError>>,
    schedule: Arc<PollSchedule>,
}

impl Reader {
    async fn run(&self, cursor: Cursor) -> Result<(), ApiError> {
        // The final stream concludes that output is lost if its pod is missing, which the cache cannot prove.
        let pods = if self.is_final {
            self.namespace.pods_of(self.attempt.as_str()).await?
        } else {
            self.namespace.cached_pods_of(self.attempt.as_str()).await?
        };
        if let Some(pod) = pods.iter().rfind(|pod| pod.rank() == self.rank && pod.has_started()) {
            return self.read_pod(pod, cursor).await;
        }

        if self.is_final {
            let after_gap = self.expects_pod && !cursor.reached_end;
            self.send(LogRead { after_gap, bytes: Vec::new(), cursor: cursor.to_string(), complete: true })
                .await;
        }
        Ok(())
    }

    async fn read_pod(&self, pod: &Pod, cursor: Cursor) -> Result<(), ApiError> {
        let uid = pod.uid().unwrap_or_default();
        let is_same_pod = cursor.pod_uid().map(|known| known == uid);
        let mut decoder = Decoder::resume(cursor, &uid);
        let mut unread =
            pod.started_at().filter(|_| decoder.since_time().is_none()).map(|started_at| UnreadLog {
                started_at,
                finished_at: pod.command_exit().and_then(|exit| Some(exit.finished_at.as_ref()?.0)),
                opened_at: Timestamp::now(),
                was_seen_empty: is_same_pod == Some(true),
            });
        let params = LogParams {
            container: Some(JOB_CONTAINER.to_owned()),
            follow: !self.is_final,
            timestamps: true,
            since_time: decoder.since_time(),
            ..LogParams::default()
        };
        let open = async |client| {
            Api::<Pod>::namespaced(client, &self.namespace.name).log_stream(&pod.name_any(), &params).await
        };
        let mut body = std::pin::pin!(self.namespace.connection.call(open).await?);
        self.is_attached.store(true, Ordering::Relaxed);

        // The cursor has no pod if the first run was evicted before its log was opened.
        let follows_unread_run = is_same_pod.is_none()
            && self.first_run_ended_at.is_some_and(|ended_at| Some(ended_at) <= pod.started_at());
        if is_same_pod == Some(false) || follows_unread_run {
            let notice = decoder.notice(RESTART_NOTICE);
            self.send(LogRead { after_gap: notice.after_gap || follows_unread_run, ..notice }).await;
        }

        loop {
            let is_first_look = unread.is_some_and(|log| !log.was_seen_empty);
            let limit = if is_first_look { FIRST_OUTPUT_TIMEOUT } else { IDLE_TIMEOUT };
            let received = match timeout(limit, body.fill_buf()).await {
                Ok(received) => received,
                // The stored cursor then names the pod, so a later stream knows that the silence had a reader.
                Err(_) if is_first_look => {
                    self.send(decoder.notice(rotation_notice(unread.take(), None))).await;
                    continue;
                }
                Err(elapsed) => return Err(ApiError::transport(&elapsed)),
            };
            let bytes = received.map_err(|error| ApiError::transport(&error))?;
            if bytes.is_empty() {
                break;
            }

            let length = bytes.len();
            let mut chunk = decoder.feed(bytes);
            body.consume_unpin(length);
            if !chunk.bytes.is_empty() {
                chunk
                    .bytes
                    .splice(..0, rotation_notice(unread.take(), decoder.first_line_time).iter().copied());
                self.send(chunk).await;
            }
        }

        let kubelet_error = || ApiError::Transport("the node could not read the log".to_owned());
        let end = decoder.finish(self.is_final).ok_or_else(kubelet_error)?;
        self.send(LogRead { bytes: rotation_notice(unread, None).to_vec(), ..end }).await;
        Ok(())
    }

    async fn send(&self, chunk: LogRead) {
        let _ = self.sender.send(Ok(chunk)).await;
        self.schedule.logs_grew.signal(self.attempt.clone());
    }
}

/// Returns the text that goes before the first output that is read from a pod. It is usually empty.
fn rotation_notice(unread: Option<UnreadLog>, first_line: Option<Timestamp>) -> &'static [u8] {
    if unread.is_some_and(|log| log.may_have_rotated(first_line)) { ROTATION_NOTICE } else { b"" }
}
