//! Times out responses to a client that has stopped reading, so that their buffers are freed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Body as _, Frame};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use crate::front::Body;

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 64 << 10;

pub(super) type TimedBody = Either<Body, StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

/// An HTTP/2 client can stall one response while its connection stays active, which [`WriteTimeout`] cannot
/// see. A task therefore passes a large body on in copied chunks, and drops it if a chunk is not read in time.
pub(super) fn with_write_timeout(mut body: Body, version: http::Version) -> TimedBody {
    if version != http::Version::HTTP_2 || body.size_hint().upper().is_some_and(|size| size <= CHUNK_BYTES as u64) {
        return Either::Left(body);
    }
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let forwarding = tokio::spawn(async move {
        while let Some(Ok(frame)) = tokio::select! { frame = body.frame() => frame, () = sender.closed() => None } {
            for chunk in frame.into_data().unwrap_or_default().chunks(CHUNK_BYTES) {
                sender
                    .send_timeout(Bytes::copy_from_slice(chunk), WRITE_TIMEOUT)
                    .await
                    .map_err(|_| io::ErrorKind::TimedOut)?;
            }
        }
        Ok::<_, io::Error>(())
    });
    let frames = stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(|chunk| Ok(Frame::data(chunk)));
    let failure =
        stream::once(forwarding).filter_map(|result| std::future::ready(result.ok().and_then(Result::err).map(Err)));
    Either::Right(StreamBody::new(frames.chain(failure).boxed()))
}

/// A TCP stream on which a write fails if it makes no progress for [`WRITE_TIMEOUT`].
pub(super) struct WriteTimeout {
    stream: TcpStream,
    /// Runs while a write is blocked.
    timer: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, timer: None }
    }

    fn apply_timeout(&mut self, cx: &mut Context, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.timer = None;
            return written;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(WRITE_TIMEOUT)));
        timer.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for WriteTimeout {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.apply_timeout(cx, written)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.apply_timeout(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
