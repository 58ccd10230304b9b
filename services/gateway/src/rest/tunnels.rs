//! Port forwarding: a WebSocket that carries one TCP connection to a job's port.

use std::time::Duration;

use actix_web::{
    HttpResponse, get,
    http::header,
    web::{BytesMut, Payload},
};
use actix_ws::{CloseCode, Item, Message, MessageStream, Session};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, interval_at, timeout},
};
use tolvo_api::{MAX_FRAME, Port, TunnelQuery};
use tolvo_operations::{Error, Tunnel};

use crate::http::{ApiError, extract::Member};

/// Pings show whether the client is still there, and keep proxies from closing an idle tunnel.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(20);
/// The tunnel closes if the client sends nothing for this long, not even a pong. A suspended laptop sends no close frame.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long the gateway tries to send its close frame.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Read the access token of a job's port
///
/// Only the job's owner may read it.
#[utoipa::path(
    tag = "tunnels",
    params(("project" = String, Path), ("id" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The port.", body = Port)),
)]
#[get("/v1/projects/{project}/jobs/{id}/ports/{name}")]
pub(super) async fn get_port(member: Member) -> Result<HttpResponse, ApiError> {
    let port = member.scope.port(member.job_id(), member.resource_name()).await?;
    Ok(HttpResponse::Ok().insert_header((header::CACHE_CONTROL, "no-store")).json(port))
}

/// Open a tunnel to a job's port
///
/// The tunnel is a WebSocket that carries one TCP connection. The bytes travel in binary frames of up to 64 KiB, and an empty frame means that the client has finished sending. Only the job's owner may open a tunnel, and it closes when the job stops running.
#[utoipa::path(
    tag = "tunnels",
    params(("project" = String, Path), ("id" = String, Path), ("name" = String, Path), TunnelQuery),
    responses((status = 101, description = "The tunnel is open.")),
)]
#[get("/v1/projects/{project}/jobs/{id}/ports/{name}/tunnel")]
pub(super) async fn open_tunnel(member: Member, payload: Payload) -> Result<HttpResponse, ApiError> {
    let must_end = member.register_stream()?;
    let Tunnel { connection, run } =
        member.scope.open_tunnel(member.job_id(), member.resource_name(), member.query()?).await?;
    let (response, session, frames) = actix_ws::handle(&member.request, payload)
        .map_err(|error| Error::invalid("", format_args!("this route requires a WebSocket: {error}")))?;

    actix_web::rt::spawn(async move {
        let (from_job, to_job) = tokio::io::split(connection);
        let code = tokio::select! {
            _ = copy_to_job(frames.max_frame_size(MAX_FRAME), to_job, session.clone()) => CloseCode::Normal,
            _ = copy_to_client(from_job, session.clone()) => CloseCode::Normal,
            () = run.wait_until_ended() => CloseCode::Away,
            () = must_end => CloseCode::Away,
        };
        let _ = timeout(CLOSE_TIMEOUT, session.close(Some(code.into()))).await;
    });
    Ok(response)
}

/// Copies the client's frames to the job. It returns when either side closes or fails.
async fn copy_to_job(
    mut frames: MessageStream,
    mut job: impl AsyncWrite + Unpin,
    mut session: Session,
) -> Option<()> {
    loop {
        let Ok(Some(Ok(message))) = timeout(IDLE_TIMEOUT, frames.recv()).await else { return None };
        match message {
            Message::Binary(bytes) if bytes.is_empty() => job.shutdown().await.ok()?,
            Message::Binary(bytes)
            | Message::Continuation(Item::FirstBinary(bytes) | Item::Continue(bytes) | Item::Last(bytes)) => {
                job.write_all(&bytes).await.ok()?
            }
            Message::Ping(bytes) => session.pong(&bytes).await.ok()?,
            Message::Pong(_) | Message::Nop => {}
            Message::Close(_) | Message::Text(_) | Message::Continuation(Item::FirstText(_)) => return None,
        }
    }
}

/// Copies the job's bytes to the client, and sends the pings. It returns when either side closes or fails.
async fn copy_to_client(mut job: impl AsyncRead + Unpin, mut session: Session) -> Option<()> {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(MAX_FRAME);
        let mut job = (&mut job).take(MAX_FRAME as u64);
        tokio::select! {
            _ = pings.tick() => session.ping(b"").await.ok()?,
            count = job.read_buf(&mut buffer) => {
                count.ok().filter(|count| *count > 0)?;
                session.binary(buffer.split().freeze()).await.ok()?;
            }
        }
    }
}
