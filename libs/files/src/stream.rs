//! Asynchronous byte streams, and adapters to the blocking code that reads and writes archives.
//!
//! Both adapters use a channel, so the blocking side ends as soon as the asynchronous side is dropped.

use std::{
    io::{self, BufRead, BufWriter, Read, Write},
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt, stream, stream::BoxStream};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};

use crate::error::Error;

/// A stream of bytes. If the data is incomplete, the stream ends with an error.
pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// The buffer size for transfers. Larger reads are no faster.
pub const CHUNK_SIZE: usize = 64 << 10;

/// How long a sender may be silent. Listing a large directory takes a while, and so does stopping a job that
/// ignores its signal.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_BUFFERED_CHUNKS: usize = 8;

/// Returns the next chunk, or `None` at the end. It fails if the sender is silent for too long.
pub(crate) async fn next_chunk(
    source: &mut (impl Stream<Item = io::Result<Bytes>> + Unpin),
) -> Result<Option<Bytes>, Error> {
    let chunk =
        timeout(IDLE_TIMEOUT, source.next()).await.map_err(|elapsed| Error::Transfer(elapsed.into()))?;
    chunk.transpose().map_err(Error::Transfer)
}

/// Runs `work` on a thread that may block.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Reads a stream from a blocking thread.
///
/// An empty chunk marks the end of the stream, so a sender that goes away early causes an error.
pub(crate) struct BlockingReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
    has_ended: bool,
}

impl BufRead for BlockingReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() && !self.has_ended {
            self.current = self.chunks.blocking_recv().ok_or(io::ErrorKind::ConnectionAborted)?;
            self.has_ended = self.current.is_empty();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for BlockingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// Returns a reader, and the future that feeds it from `source`. The future stops early if the reader is dropped.
pub(crate) fn blocking_reader(
    mut source: impl Stream<Item = io::Result<Bytes>> + Unpin,
) -> (BlockingReader, impl Future<Output = Result<(), Error>>) {
    let (sender, chunks) = mpsc::channel(MAX_BUFFERED_CHUNKS);
    let feed = async move {
        while let Some(chunk) = next_chunk(&mut source).await? {
            if !chunk.is_empty() && sender.send(chunk).await.is_err() {
                return Ok(());
            }
        }
        let _ = sender.send(Bytes::new()).await;
        Ok(())
    };
    (BlockingReader { chunks, current: Bytes::new(), has_ended: false }, feed)
}

/// Runs `read` on a blocking thread, with `source` as its input.
/// If the stream fails, the stream's error is returned, because it is the cause of the reader's.
pub(crate) async fn read_blocking<T: Send + 'static>(
    source: impl Stream<Item = io::Result<Bytes>> + Unpin,
    read: impl FnOnce(BlockingReader) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (reader, feed) = blocking_reader(source);
    let (feed_result, read_result) = tokio::join!(feed, run_blocking(move || read(reader)));
    feed_result.and(read_result)
}

/// Writes to a stream from a blocking thread.
pub(crate) struct BlockingWriter(mpsc::Sender<Bytes>);

impl Write for BlockingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns a writer for a blocking thread, and the stream of what is written to it.
pub(crate) fn blocking_writer() -> (BlockingWriter, ByteStream) {
    let (sender, mut chunks) = mpsc::channel(MAX_BUFFERED_CHUNKS);
    let written = stream::poll_fn(move |context| chunks.poll_recv(context));
    (BlockingWriter(sender), written.map(Ok).boxed())
}

/// Runs `write` on a blocking thread once the stream is first read, and streams what it writes. The stream ends with an
/// error if `write` fails.
pub(crate) fn write_blocking(
    write: impl FnOnce(&mut BufWriter<BlockingWriter>) -> Result<(), Error> + Send + 'static,
) -> ByteStream {
    let (writer, written) = blocking_writer();
    let failure = async move {
        let error =
            run_blocking(move || write(&mut BufWriter::with_capacity(CHUNK_SIZE, writer))).await.err()?;
        Some(Err(io::Error::other(error)))
    };
    stream::select(written, stream::once(failure).filter_map(std::future::ready)).boxed()
}

/// Reads a stream on a blocking thread that the runtime has started. Unlike [`BlockingReader`], it needs no other task.
pub(crate) struct StreamReader {
    source: ByteStream,
    current: Bytes,
}

impl StreamReader {
    pub(crate) fn new(source: ByteStream) -> Self {
        Self { source: source.fuse().boxed(), current: Bytes::new() }
    }
}

impl BufRead for StreamReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty() {
            match Handle::current().block_on(next_chunk(&mut self.source)).map_err(io::Error::other)? {
                Some(chunk) => self.current = chunk,
                None => break,
            }
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
