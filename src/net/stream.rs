//! Waiting for tokio's work from ordinary threads, with a time limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Runtime;

pub fn within<T>(
    runtime: &Runtime,
    time: Duration,
    work: impl Future<Output = T>,
) -> io::Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(time, work).await });
    outcome.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the request timed out"))
}

/// The body of an answer. The time limit is for each silence.
pub struct StreamReader {
    runtime: Arc<Runtime>,
    stream: BoxStream<'static, io::Result<Bytes>>,
    chunk: Bytes,
    timeout: Duration,
}

impl StreamReader {
    pub fn new(
        runtime: Arc<Runtime>,
        stream: BoxStream<'static, io::Result<Bytes>>,
        timeout: Duration,
    ) -> Self {
        Self { runtime, stream, chunk: Bytes::new(), timeout }
    }
}

impl io::Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match within(&self.runtime, self.timeout, self.stream.next())? {
                Some(chunk) => self.chunk = chunk?,
                None => return Ok(0),
            }
        }
        let part = self.chunk.split_to(buffer.len().min(self.chunk.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
