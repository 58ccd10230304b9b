//! A WebSocket that carries the input and output of a further command inside a job.

use actix_web::{HttpResponse, get, web::Payload};
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, Session};
use tokio::{
    sync::mpsc::{Receiver, Sender},
    time::{interval, timeout},
};
use tolvo_api::ExecQuery;
use tolvo_model::exec::{ExecInput, ExecOutput, ExecRequest};
use tolvo_operations::{Error, ExecTarget};

use super::tunnels::{CLOSE_TIMEOUT, IDLE_TIMEOUT, PING_INTERVAL};
use crate::http::{ApiError, extract::Member};

/// The limit for any message, of which the request with its command is the largest.
const MAX_MESSAGE_BYTES: usize = 128 << 10;

/// Run a command inside a job
///
/// This is a WebSocket. The client's first message is text, with a JSON object that may have `command`, `terminal` and `port`. All further messages are binary, and their first byte says what they are; `docs/api.md` lists them. Only the job's owner may connect, and the connection closes when the job stops running.
#[utoipa::path(
    tag = "tunnels",
    params(("project" = String, Path), ("id" = String, Path), ExecQuery),
    responses((status = 101, description = "The connection is open.")),
)]
#[get("/v1/projects/{project}/jobs/{id}/exec")]
pub(super) async fn exec(member: Member, payload: Payload) -> Result<HttpResponse, ApiError> {
    let must_end = member.register_stream()?;
    let target = member.scope.exec_target(member.job_id(), member.query()?).await?;
    let (response, session, frames) = actix_ws::handle(&member.request, payload)
        .map_err(|error| Error::invalid("", format_args!("this route requires a WebSocket: {error}")))?;
    let frames = frames
        .max_frame_size(MAX_MESSAGE_BYTES)
        .aggregate_continuations()
        .max_continuation_size(MAX_MESSAGE_BYTES);

    actix_web::rt::spawn(async move {
        let mut connection = Connection { frames, session, has_started: false };
        let failed = |reason: &str| ExecOutput::Failed(reason.to_owned());
        let last = tokio::select! {
            last = connection.carry(&target) => last.unwrap_or_else(|| failed("the connection broke")),
            () = target.run.clone().wait_until_ended() => failed("the job has stopped running"),
            () = must_end => failed("the gateway is shutting down, or your access has ended"),
        };
        let has_started = connection.has_started;
        let has_exited = matches!(last, ExecOutput::Exit(_));
        let finishing = async {
            if has_started {
                target.finish(has_exited).await;
            }
        };
        tokio::join!(connection.close(&last), finishing);
    });
    Ok(response)
}

struct Connection {
    frames: AggregatedMessageStream,
    session: Session,
    has_started: bool,
}

impl Connection {
    /// Returns the last message for the client, or `None` if either side is gone.
    async fn carry(&mut self, target: &ExecTarget) -> Option<ExecOutput> {
        let request = loop {
            match timeout(IDLE_TIMEOUT, self.frames.recv()).await.ok()??.ok()? {
                AggregatedMessage::Text(text) => break serde_json::from_str::<ExecRequest>(&text),
                AggregatedMessage::Ping(_) | AggregatedMessage::Pong(_) => {}
                _ => {
                    return Some(ExecOutput::Failed(
                        "the first message must be the request, as text".to_owned(),
                    ));
                }
            }
        };
        let started = match request {
            Ok(request) => target.start(request).await,
            Err(error) => Err(ExecOutput::Failed(format!("the request is invalid: {error}"))),
        };
        let process = match started {
            Ok(process) => process,
            Err(last) => return Some(last),
        };

        self.has_started = true;
        self.session.binary(ExecOutput::Started.encode()).await.ok()?;
        tokio::select! {
            last = copy_to_job(&mut self.frames, process.input, self.session.clone()) => last,
            last = copy_to_client(process.output, self.session.clone()) => last,
        }
    }

    /// Waits for the client to hang up, because closing a socket with unread input would drop the output on its way.
    async fn close(mut self, last: &ExecOutput) {
        let has_exited = matches!(last, ExecOutput::Exit(_));
        let patience = if has_exited { IDLE_TIMEOUT } else { CLOSE_TIMEOUT };
        let _ = timeout(patience, self.session.binary(last.encode())).await;
        while has_exited
            && let Ok(Some(Ok(message))) = timeout(IDLE_TIMEOUT, self.frames.recv()).await
            && !matches!(message, AggregatedMessage::Close(_))
        {}
        let _ = timeout(CLOSE_TIMEOUT, self.session.close(Some(CloseCode::Normal.into()))).await;
    }
}

async fn copy_to_job(
    frames: &mut AggregatedMessageStream,
    input: Sender<ExecInput>,
    mut session: Session,
) -> Option<ExecOutput> {
    loop {
        let frame = match timeout(IDLE_TIMEOUT, frames.recv()).await.ok()?? {
            Ok(frame) => frame,
            Err(error) => return Some(ExecOutput::Failed(format!("the connection broke: {error}"))),
        };
        match frame {
            AggregatedMessage::Binary(bytes) => match ExecInput::decode(&bytes) {
                // A command that has ended takes no input, and its last output is still to be sent.
                Some(message) => drop(input.send(message).await),
                None => return Some(ExecOutput::Failed("the client has sent an unknown message".to_owned())),
            },
            AggregatedMessage::Ping(bytes) => session.pong(&bytes).await.ok()?,
            AggregatedMessage::Pong(_) => {}
            AggregatedMessage::Text(_) | AggregatedMessage::Close(_) => return None,
        }
    }
}

/// Sends the output and the pings, and returns the last message without sending it.
async fn copy_to_client(mut output: Receiver<ExecOutput>, mut session: Session) -> Option<ExecOutput> {
    let mut pings = interval(PING_INTERVAL);
    loop {
        tokio::select! {
            _ = pings.tick() => session.ping(b"").await.ok()?,
            message = output.recv() => match message? {
                last if last.is_last() => return Some(last),
                message => session.binary(message.encode()).await.ok()?,
            },
        }
    }
}
