//! What comes of a shared call, for the members that did not make it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::{CONTENT_TYPE, SET_COOKIE};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full};
use paceline_engine::{BoxError, CallError, Report};
use tokio::time::{Instant, timeout_at};

use super::copy::BodyCopy;
use crate::net::{Budget, PolledFrame, UpstreamError};
use crate::pipeline::Sent;
use crate::pipeline::answer::Answer;

/// A body that takes longer may be a live stream, which must not be held back.
const LONGEST_BODY: Duration = Duration::from_secs(3);

pub(super) enum Outcome {
    /// With the moment until which a member has waited.
    Answered(Box<(Response<Bytes>, Report)>, Instant),
    Failed(Box<CallError>, Instant),
    /// Each has to fetch its own.
    Unshared,
}

/// In the extensions of an answer that another read has fetched.
#[derive(Clone)]
pub(super) struct Collapsed;

impl Outcome {
    /// Also gives back the result for the member that made the call, which had `arrived` then.
    pub async fn of(sent: Sent, arrived: Instant, budget: &Arc<Budget>) -> (Self, Sent) {
        let (response, report) = match sent {
            Ok(answered) => answered,
            Err(error) => return (Self::Failed(copy_of(&error), arrived + error.report.waited), Err(error)),
        };
        let (head, body) = response.into_parts();
        let is_stream =
            head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        let whole = match BodyCopy::of(&body, budget).filter(|_| !is_stream) {
            Some(copy) => read_whole(body, copy).await,
            None => Err(body),
        };
        let whole = match whole {
            Ok(whole) => whole,
            Err(body) => return (Self::Unshared, Ok((Response::from_parts(head, body), report))),
        };
        let mut shared = Response::from_parts(head.clone(), whole.clone());
        // A cookie may begin a session, which is one caller's alone.
        shared.headers_mut().remove(SET_COOKIE);
        shared.extensions_mut().insert(Collapsed);
        let outcome = Self::Answered(Box::new((shared, report.clone())), arrived + report.waited);
        (outcome, Ok((Response::from_parts(head, Answer::Own(Full::new(whole))), report)))
    }

    /// For a member that had `arrived` then. `None` if it is not shared.
    pub fn share(&self, arrived: Instant) -> Option<Sent> {
        // The refusals were absorbed once, and not for each.
        let own = |report: &Report, until: &Instant| Report {
            waited: *until - arrived,
            absorbed: 0,
            ..report.clone()
        };
        match self {
            Self::Answered(answered, until) => {
                let (response, report) = &**answered;
                Some(Ok((response.clone().map(|body| Answer::Own(Full::new(body))), own(report, until))))
            }
            Self::Failed(error, until) => {
                Some(Err(Box::new(CallError { report: own(&error.report, until), ..*copy_of(error) })))
            }
            Self::Unshared => None,
        }
    }
}

fn copy_of(error: &CallError) -> Box<CallError> {
    let source = error.source.as_ref().and_then(|source| source.downcast_ref::<UpstreamError>());
    Box::new(CallError {
        kind: error.kind,
        message: error.message.clone(),
        report: error.report.clone(),
        may_have_been_sent: error.may_have_been_sent,
        response: error.response.clone(),
        source: source.cloned().map(Into::into),
        waiting_for: error.waiting_for.clone(),
    })
}

/// The error is the body as if it had not been read.
async fn read_whole(mut body: Answer, mut copy: BodyCopy) -> Result<Bytes, Answer> {
    let deadline = Instant::now() + LONGEST_BODY;
    let last = loop {
        match timeout_at(deadline, body.frame()).await {
            Ok(None) => return Ok(copy.finish()),
            Ok(Some(Ok(frame))) if copy.add(&frame) => {}
            other => break other.ok().flatten(),
        }
    };
    let start = Some(copy.finish()).filter(|start| !start.is_empty()).map(|start| Ok(Frame::data(start)));
    Err(Answer::Changed(Box::pin(Resumed { read: start.into_iter().chain(last).collect(), rest: body })))
}

struct Resumed {
    read: VecDeque<Result<Frame<Bytes>, BoxError>>,
    rest: Answer,
}

impl Body for Resumed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        match self.read.pop_front() {
            Some(frame) => Poll::Ready(Some(frame)),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }
}
