//! Writes a request.

use std::fmt::Write;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http_body::Body;
use tokio::io::AsyncWrite;

use super::Error;
use super::error::Result;
use crate::net::upload::Replay;
use crate::net::upstream::must_state_length;

#[derive(Default)]
pub(super) struct Writer {
    /// The head, or the lines between two chunks. It goes before `data`.
    text: BytesMut,
    data: Bytes,
    /// `None` once all of it has been taken.
    body: Option<Replay>,
    is_chunked: bool,
    state: State,
    pub via_proxy: Option<Box<ViaProxy>>,
}

/// A proxy takes a request for plain HTTP with its whole URL (RFC 9112, section 3.2.2).
pub(crate) struct ViaProxy {
    pub origin: String,
    pub login: Option<http::HeaderValue>,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Done,
    Writing,
    Broken,
}

impl Writer {
    /// The length that it states is the body's own, whatever `head` says, so the two cannot differ.
    pub fn begin(&mut self, head: &Parts, body: Replay) {
        let (length, text) = (body.size_hint().exact(), &mut self.text);
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| text.extend_from_slice(part));
        let origin = self.via_proxy.as_ref().map_or("", |proxy| &proxy.origin);
        put(&[head.method.as_str().as_bytes(), b" ", origin.as_bytes(), head.uri.path().as_bytes()]);
        if let Some(query) = head.uri.query() {
            put(&[b"?", query.as_bytes()]);
        }
        put(&[b" HTTP/1.1\r\n"]);
        if let Some(login) = self.via_proxy.as_ref().and_then(|proxy| proxy.login.as_ref()) {
            put(&[b"proxy-authorization: ", login.as_bytes(), b"\r\n"]);
        }
        let mut states_length = length != Some(0) || must_state_length(&head.method);
        for (name, value) in &head.headers {
            match *name {
                CONTENT_LENGTH | TRANSFER_ENCODING => states_length = true,
                _ => put(&[name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]),
            }
        }
        match length {
            None => put(&[b"transfer-encoding: chunked\r\n\r\n"]),
            Some(length) if states_length => self.put_line(format_args!("content-length: {length}\r\n")),
            Some(_) => put(&[b"\r\n"]),
        }
        self.is_chunked = length.is_none();
        self.state = State::Writing;
        self.body = (length != Some(0)).then_some(body);
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Writes what can be written now. It fails only where the body does.
    pub fn advance(&mut self, cx: &mut Context<'_>, stream: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        if self.state != State::Writing {
            return Ok(());
        }
        match self.poll_write(cx, Pin::new(stream)) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => self.state = State::Done,
            // A provider may answer and close without reading it all. The read will tell.
            Poll::Ready(Err(Error::Io(_) | Error::Closed)) => self.state = State::Broken,
            Poll::Ready(Err(error)) => {
                self.state = State::Broken;
                return Err(error);
            }
        }
        Ok(())
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        mut stream: Pin<&mut impl AsyncWrite>,
    ) -> Poll<Result<()>> {
        loop {
            self.take_data(cx)?;
            if self.text.is_empty() && self.data.is_empty() {
                ready!(stream.poll_flush(cx))?;
                return if self.body.is_none() { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            let pieces = [IoSlice::new(&self.text), IoSlice::new(&self.data)];
            let written = ready!(stream.as_mut().poll_write_vectored(cx, &pieces))?;
            if written == 0 {
                return Poll::Ready(Err(Error::Closed));
            }
            let of_text = written.min(self.text.len());
            self.text.advance(of_text);
            self.data.advance(written - of_text);
            if self.is_chunked && written > of_text && self.data.is_empty() {
                self.put_line(format_args!(""));
            }
        }
    }

    /// Takes the body's next chunk, if the last has been written and one is at hand.
    fn take_data(&mut self, cx: &mut Context<'_>) -> Result<()> {
        while self.data.is_empty()
            && let Some(body) = &mut self.body
            && let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx)
        {
            let frame = frame.transpose().map_err(Error::Upload)?;
            let is_last = frame.is_none();
            if is_last && !self.is_chunked {
                // The provider would take the next request for the rest of this one.
                return Err(Error::Upload("it ended short of its stated length".into()));
            }
            if is_last || body.is_end_stream() {
                self.body = None;
            }
            self.data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            match self.data.len() {
                0 if self.is_chunked && is_last => self.put_line(format_args!("0\r\n")),
                size @ 1.. if self.is_chunked => self.put_line(format_args!("{size:x}")),
                _ => {}
            }
        }
        Ok(())
    }

    fn put_line(&mut self, line: std::fmt::Arguments<'_>) {
        // The buffer grows, so this cannot fail.
        let _ = write!(self.text, "{line}\r\n");
    }
}
