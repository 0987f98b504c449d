//! Frees what a client that never reads would hold.

use std::io::{
    IoSlice, {self},
};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{
    BoxStream, StreamExt, {self},
};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Body as _, Frame};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use crate::gateway::Body;

const STALL: Duration = Duration::from_secs(30);
const PIECE: usize = 64 << 10;

pub(super) type Watched = Either<Body, StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

/// An HTTP/2 client can stall one response on a connection that is otherwise lively. So a task hands
/// the body over in copied pieces, and drops it if one is not taken.
pub(super) fn watch(mut body: Body, version: http::Version) -> Watched {
    if version != http::Version::HTTP_2 || body.size_hint().upper().is_some_and(|size| size <= PIECE as u64) {
        return Either::Left(body);
    }
    let (sender, mut pieces) = tokio::sync::mpsc::channel(1);
    let handing_over = tokio::spawn(async move {
        while let Some(Ok(frame)) = tokio::select! { frame = body.frame() => frame, () = sender.closed() => None } {
            for piece in frame.into_data().unwrap_or_default().chunks(PIECE) {
                sender.send_timeout(Bytes::copy_from_slice(piece), STALL).await.map_err(|_| io::ErrorKind::TimedOut)?;
            }
        }
        Ok::<_, io::Error>(())
    });
    let frames = stream::poll_fn(move |cx| pieces.poll_recv(cx)).map(|piece| Ok(Frame::data(piece)));
    let failure =
        stream::once(handing_over).filter_map(|ended| std::future::ready(ended.ok().and_then(Result::err).map(Err)));
    Either::Right(StreamBody::new(frames.chain(failure).boxed()))
}

/// Fails a write that makes no progress.
pub(super) struct WriteTimeout {
    stream: TcpStream,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, stalled: None }
    }

    fn watch(&mut self, cx: &mut Context, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let stalled = self.stalled.get_or_insert_with(|| Box::pin(sleep(STALL)));
        stalled.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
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
        self.watch(cx, written)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.watch(cx, written)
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
