//! A command that runs inside a job.

use tokio::sync::mpsc::{self, Receiver, Sender};
use tolvo_model::exec::{ExecInput, ExecOutput, MAX_EXEC_CHUNK};

/// How many messages may wait in each direction. A reader that falls behind then slows the writer down.
const QUEUE_LENGTH: usize = 8;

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
