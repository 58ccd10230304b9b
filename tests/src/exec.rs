//! A command that a test runs inside a job.

use tokio::time::timeout;
use tolvo_api::{ExecQuery, ProblemCode};
use tolvo_client::ExecConnection;
use tolvo_model::exec::{ExecInput, ExecOutput, ExecRequest, MAX_EXEC_CHUNK};

use crate::{Api, DEADLINE, Finished, eventually};

pub struct InsideJob {
    connection: ExecConnection,
    printed: Vec<u8>,
}

impl InsideJob {
    /// Waits until the job runs, and starts the command.
    pub async fn start(api: &Api, id: &str, query: &ExecQuery, request: &ExecRequest) -> Self {
        let connection =
            eventually(async || match api.client().exec(&id.parse().unwrap(), query, request).await {
                Ok(mut connection) => match connection.output.recv().await {
                    Some(ExecOutput::Started) => Ok(connection),
                    Some(ExecOutput::NotReady(reason)) => Err(reason),
                    other => panic!("{other:?}"),
                },
                Err(error) if error.code() == Some(ProblemCode::NotReady) => Err(error.to_string()),
                Err(error) => panic!("{error}"),
            });
        Self { connection: connection.await, printed: Vec::new() }
    }

    /// Runs a command line on the job's first node, with no input.
    pub async fn run(api: &Api, id: &str, line: &str) -> Finished {
        Self::start(api, id, &ExecQuery::default(), &ExecRequest::of_command(["sh", "-c", line]))
            .await
            .finish(b"")
            .await
    }

    pub async fn send(&self, message: ExecInput) {
        self.connection.input.send(message).await.unwrap();
    }

    /// Types `keys`, and reads until what was printed since then contains `expected`.
    pub async fn type_and_expect(&mut self, keys: &str, expected: &str) {
        self.printed.clear();
        self.send(ExecInput::Stdin(keys.into())).await;
        while !String::from_utf8_lossy(&self.printed).contains(expected) {
            match self.next().await {
                Some(ExecOutput::Stdout(bytes)) => self.printed.extend(bytes),
                other => panic!("{other:?} after {:?}", String::from_utf8_lossy(&self.printed)),
            }
        }
    }

    pub async fn next(&mut self) -> Option<ExecOutput> {
        let message = timeout(DEADLINE, self.connection.output.recv()).await;
        message.unwrap_or_else(|_| panic!("nothing followed {:?}", String::from_utf8_lossy(&self.printed)))
    }

    /// Sends `input` while it reads the output, until the command has exited.
    pub async fn finish(mut self, input: &[u8]) -> Finished {
        let sender = self.connection.input.clone();
        let chunks: Vec<_> =
            input.chunks(MAX_EXEC_CHUNK).map(|chunk| ExecInput::Stdin(chunk.to_vec())).collect();
        tokio::spawn(async move {
            for message in chunks.into_iter().chain([ExecInput::EndOfStdin]) {
                let _ = sender.send(message).await;
            }
        });

        let mut finished = Finished { code: None, stdout: Vec::new(), stderr: String::new() };
        loop {
            match self.next().await {
                Some(ExecOutput::Stdout(bytes)) => finished.stdout.extend(bytes),
                Some(ExecOutput::Stderr(bytes)) => finished.stderr += &String::from_utf8_lossy(&bytes),
                Some(ExecOutput::Exit(code)) => return Finished { code: Some(code.into()), ..finished },
                other => panic!("{other:?} after {}", finished.stderr),
            }
        }
    }
}
