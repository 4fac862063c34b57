//! A request's body, recorded as it streams so that an attempt can be repeated.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use paceline_engine::BoxError;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::budget::Budget;
use super::listener::CallerBody;
use crate::net::PolledFrame;

/// A body this small is read before its call joins the queue, and so is one of unstated length, which
/// would otherwise be counted as the largest possible. That ends after `GRACE`: it may be a live stream.
const SMALL: usize = 64 << 10;
const GRACE: Duration = Duration::from_millis(50);

pub(crate) struct Upload {
    /// `None` for a request without a body.
    recording: Option<Arc<Mutex<Recording>>>,
    /// The whole body, if it had all come before the call joined the queue.
    whole: Option<Bytes>,
    size: usize,
}

pub(crate) struct Recording {
    /// `None` once it has ended.
    source: Option<CallerBody>,
    declared: Option<u64>,
    chunks: Vec<Bytes>,
    recorded: usize,
    limit: usize,
    budget: Arc<Budget>,
    /// Some of it was passed on without being recorded, or was lost.
    incomplete: bool,
    /// The number of the attempt that may read. An earlier one's connection may still be asking.
    reader: u32,
}

impl Upload {
    /// With `needed_whole`, waits for all of a body that fits within `limit`.
    pub async fn receive(
        source: CallerBody,
        limit: usize,
        budget: &Arc<Budget>,
        needed_whole: bool,
    ) -> Result<Self, UploadError> {
        if source.is_end_stream() {
            return Ok(Self::stored(Bytes::new()));
        }
        let declared = source.size_hint().exact();
        let budget = Arc::clone(budget);
        let mut recording = Recording {
            source: Some(source),
            declared,
            chunks: Vec::new(),
            recorded: 0,
            limit,
            budget,
            incomplete: false,
            reader: 0,
        };
        let enough = if needed_whole || declared.is_none() { usize::MAX } else { SMALL };
        let grace_ends = Instant::now() + GRACE;
        while recording.has_room() && recording.source.is_some() && recording.recorded <= enough {
            let read = poll_fn(|cx| recording.poll_record(cx));
            let read = if needed_whole { Ok(read.await) } else { timeout_at(grace_ends, read).await };
            let Ok(read) = read else { break };
            read.map_err(UploadError::CutShort)?;
        }
        if recording.source.is_some() && recording.budget.is_spent() {
            return Err(UploadError::NoRoom);
        }
        let whole = (recording.source.is_none() && recording.recorded <= limit).then(|| recording.join());
        let size = match (&whole, declared) {
            (None, Some(declared)) if declared <= limit as u64 => declared as usize,
            (None, None) => limit.max(recording.recorded),
            _ => recording.recorded,
        };
        Ok(Self { recording: Some(Arc::new(Mutex::new(recording))), whole, size })
    }

    /// A body that is at hand whole.
    pub fn stored(whole: Bytes) -> Self {
        Self { recording: None, size: whole.len(), whole: Some(whole) }
    }

    pub fn stored_body(&self) -> Bytes {
        self.whole.clone().unwrap_or_default()
    }

    pub fn whole(&self) -> Option<&[u8]> {
        self.whole.as_deref()
    }

    /// The memory that it may come to hold while its call waits.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn can_repeat(&self) -> bool {
        self.whole.is_some() || self.recording.as_ref().is_none_or(|recording| !recording.lock().incomplete)
    }

    /// Reads on while the call waits, because a caller's hang-up shows only after its body has been
    /// read. Ends only if the body is cut short.
    pub fn read_ahead(&self) -> impl Future<Output = UploadError> + use<> {
        let recording = self.recording.clone().filter(|_| self.whole.is_none());
        poll_fn(move |cx| {
            let Some(mut recording) = recording.as_ref().map(|recording| recording.lock()) else {
                return Poll::Pending;
            };
            while recording.reader == 0 && recording.source.is_some() && recording.has_room() {
                if let Err(error) = ready!(recording.poll_record(cx)) {
                    return Poll::Ready(UploadError::CutShort(error));
                }
            }
            Poll::Pending
        })
    }

    /// Stops earlier attempts from reading, and says whether all of the body can still be sent. Over
    /// HTTP/2 a refused attempt reads on while its call waits, so [`Upload::can_repeat`] may have changed.
    pub fn take_back(&self) -> bool {
        if let (None, Some(recording)) = (&self.whole, &self.recording) {
            recording.lock().reader += 1;
        }
        self.can_repeat()
    }

    /// The body for a new attempt.
    pub fn replay(&self) -> Replay {
        match (&self.whole, &self.recording) {
            (None, Some(recording)) => {
                let mut locked = recording.lock();
                locked.reader += 1;
                let (reader, left) = (locked.reader, locked.declared);
                Replay::Stream { recording: Arc::clone(recording), reader, next: 0, left }
            }
            (whole, _) => Replay::Whole(whole.clone().unwrap_or_default()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum UploadError {
    #[error("the request's body was cut short ({0}); send it again")]
    CutShort(BoxError),
    #[error("the gateway's memory for request bodies is full; send less at once, or raise `max_queue_bytes`")]
    NoRoom,
}

impl Recording {
    fn has_room(&self) -> bool {
        self.recorded <= self.limit
            && self.declared.is_none_or(|size| size <= self.limit as u64)
            && !self.budget.is_spent()
    }

    /// The next chunk from the caller. Trailers are dropped, as RFC 9110 lets a gateway do.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BoxError>> {
        let Some(source) = &mut self.source else { return Poll::Ready(Ok(None)) };
        let frame = ready!(Pin::new(&mut *source).poll_frame(cx)).transpose();
        self.incomplete |= frame.is_err();
        let chunk = frame?.and_then(|frame| frame.into_data().ok());
        if chunk.is_none() || source.is_end_stream() {
            self.source = None;
        }
        Poll::Ready(Ok(chunk))
    }

    fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Some(chunk) = ready!(self.poll_source(cx))? {
            self.record(chunk);
        }
        Poll::Ready(Ok(()))
    }

    fn record(&mut self, chunk: Bytes) {
        self.recorded += chunk.len();
        self.budget.spend(chunk.len());
        self.chunks.push(chunk);
    }

    fn join(&mut self) -> Bytes {
        if self.chunks.len() == 1 {
            return self.chunks.remove(0);
        }
        let mut whole = BytesMut::with_capacity(self.recorded);
        self.chunks.drain(..).for_each(|chunk| whole.extend_from_slice(&chunk));
        whole.freeze()
    }

    fn forget(&mut self) {
        self.budget.give_back(std::mem::take(&mut self.recorded));
        self.chunks = Vec::new();
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.forget();
    }
}

/// One attempt's view of the body: what was recorded, then the rest as it comes.
pub(crate) enum Replay {
    Whole(Bytes),
    Stream { recording: Arc<Mutex<Recording>>, reader: u32, next: usize, left: Option<u64> },
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let (recording, reader, next, left) = match self.get_mut() {
            Self::Whole(whole) => {
                return Poll::Ready((!whole.is_empty()).then(|| Ok(Frame::data(std::mem::take(whole)))));
            }
            Self::Stream { recording, reader, next, left } => (recording, *reader, next, left),
        };
        let mut recording = recording.lock();
        if recording.reader != reader {
            return Poll::Ready(Some(Err("a later attempt has taken over the request's body".into())));
        }
        // Past the limit, this attempt goes on and is the last.
        recording.incomplete |= recording.recorded > recording.limit;
        let chunk = match recording.chunks.get(*next).cloned() {
            Some(chunk) => Some(chunk),
            None => {
                let chunk = ready!(recording.poll_source(cx))?;
                let fits = |chunk: &Bytes| {
                    recording.has_room() && recording.recorded + chunk.len() <= recording.limit
                };
                match chunk.as_ref().filter(|chunk| !recording.incomplete && fits(chunk)) {
                    Some(chunk) => recording.record(chunk.clone()),
                    None if chunk.is_some() => {
                        recording.incomplete = true;
                        recording.forget();
                    }
                    None => {}
                }
                chunk
            }
        };
        *next += 1;
        *left = left.map(|left| left.saturating_sub(chunk.as_ref().map_or(0, Bytes::len) as u64));
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(whole) => SizeHint::with_exact(whole.len() as u64),
            Self::Stream { left, .. } => left.map_or_else(SizeHint::new, SizeHint::with_exact),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
