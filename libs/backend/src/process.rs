//! A command that runs inside a job.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc::{self, Receiver, Sender},
    time::timeout,
};
use tolvo_model::exec::{ExecInput, ExecOutput, MAX_EXEC_CHUNK};

use crate::Connection;

/// How many messages may wait in each direction. A reader that falls behind then slows the writer down.
const QUEUE_LENGTH: usize = 8;
/// How long a command's output is passed on after its connection has stopped sending.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(10);

/// The two ends that the caller holds. Dropping `output` disconnects the command.
pub struct Process {
    pub input: Sender<ExecInput>,
    pub output: Receiver<ExecOutput>,
}

/// Where an adapter sends what a command prints.
#[derive(Clone)]
pub struct OutputSink(Sender<ExecOutput>);

impl Process {
    /// Runs `carry` in the background, for as long as the caller reads. It returns the last message.
    pub fn spawn<F>(carry: impl FnOnce(Receiver<ExecInput>, OutputSink) -> F) -> Self
    where
        F: Future<Output = ExecOutput> + Send + 'static,
    {
        let (input, input_receiver) = mpsc::channel(QUEUE_LENGTH);
        let (output_sender, output) = mpsc::channel(QUEUE_LENGTH);
        let carrying = carry(input_receiver, OutputSink(output_sender.clone()));
        tokio::spawn(async move {
            tokio::select! {
                last = carrying => drop(output_sender.send(last).await),
                () = output_sender.closed() => {}
            }
        });
        Self { input, output }
    }

    /// Returns a connection to the command's stdin and stdout. It closes when the command ends.
    pub fn into_connection(self) -> Box<dyn Connection> {
        let Self { input, mut output } = self;
        let (connection, other_end) = tokio::io::duplex(MAX_EXEC_CHUNK);
        let (mut reader, mut writer) = tokio::io::split(other_end);
        let send_input = async move {
            let mut buffer = vec![0; MAX_EXEC_CHUNK];
            while let Ok(count @ 1..) = reader.read(&mut buffer).await
                && input.send(ExecInput::Stdin(buffer[..count].to_vec())).await.is_ok()
            {}
        };
        let receive_output = async move {
            while let Some(message) = output.recv().await {
                if let ExecOutput::Stdout(bytes) = message
                    && writer.write_all(&bytes).await.is_err()
                {
                    return;
                }
            }
        };
        tokio::spawn(async move {
            tokio::pin!(receive_output);
            tokio::select! {
                () = send_input => drop(timeout(HALF_CLOSED_TIMEOUT, receive_output).await),
                () = &mut receive_output => {}
            }
        });
        Box::new(connection)
    }
}

impl OutputSink {
    /// `stream` is [`ExecOutput::Stdout`] or [`ExecOutput::Stderr`].
    pub async fn send(&self, stream: fn(Vec<u8>) -> ExecOutput, bytes: &[u8]) {
        for chunk in bytes.chunks(MAX_EXEC_CHUNK) {
            // If the caller has stopped reading, the task that calls this is about to be dropped.
            let _ = self.0.send(stream(chunk.to_vec())).await;
        }
    }
}
