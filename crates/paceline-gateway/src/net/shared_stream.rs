//! A caller's connection that one task uses from two places, and from which bytes have been read ahead.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Io;

/// A reference to it reads and writes.
pub(crate) struct SharedStream<'a>(Mutex<(Bytes, &'a mut dyn Io)>);

impl<'a> SharedStream<'a> {
    /// `unread` is read first.
    pub fn new(unread: Bytes, stream: &'a mut dyn Io) -> Self {
        Self(Mutex::new((unread, stream)))
    }

    pub fn take_unread(&self) -> Bytes {
        std::mem::take(&mut self.0.lock().0)
    }
}

impl AsyncRead for &SharedStream<'_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (unread, stream) = &mut *self.0.lock();
        if unread.is_empty() {
            return Pin::new(stream).poll_read(cx, buf);
        }
        buf.put_slice(&unread.split_to(unread.len().min(buf.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for &SharedStream<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().1).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().1).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().1.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().1).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().1).poll_shutdown(cx)
    }
}
