//! All that lies beyond the limiter: connections, the network, the provider and its token endpoint.

use std::convert::Infallible;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::header::{AUTHORIZATION, DATE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, Method, Response};
use http_body::Frame;
use paceline_core::config::OAuth;
use paceline_core::model::{Span, Time};
use paceline_core::retry::Outcome;
use paceline_engine::{Attempt, Failure, Issued, Issuer, Transport};
use paceline_stub::{Dialect, Enforcer};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

use super::START;

/// Times count from the world's start.
pub struct Stage {
    pub provider: Enforcer,
    pub dialect: Dialect,
    /// Each way, in seconds.
    pub delay: Range<f64>,
    /// What an accepted call takes at the provider.
    pub service: Span,
    /// That varies by this share, each way.
    pub service_spread: f64,
    /// How far the provider's clock is ahead, in seconds.
    pub skew: f64,
    pub faults: Faults,
    pub random: fastrand::Rng,

    pub calls: Vec<Call>,
    /// When each of our requests was written.
    pub writes: Vec<Time>,
    pub arrivals: Vec<Arrival>,
    /// From the moment that a refusal's head came back to the end of the wait that it states.
    pub waits: Vec<Range<Time>>,
    pub expired_tokens_sent: usize,

    began: Instant,
    /// The provider's windows do not start when we do.
    pub phase: Span,
    /// Every connection that is asked for meanwhile opens at this moment.
    stalled_until: Time,
}

/// A number is the share of attempts that meet the fault. A span is the longest, and each is drawn up to it.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub slow_connections: (f64, Span),
    pub refused_connections: f64,
    /// The write happens, and its answer is lost or is a 502.
    pub lost_answers: f64,
    /// A repeat of a write that has happened gets 404, as a DELETE's does.
    pub rejects_repeats: bool,
    /// For every refusal. Half of them state their wait only there.
    pub slow_bodies: Span,
    pub slow_tokens: Span,
    pub failed_tokens: f64,
    pub token_life: Span,
    /// Refused at random, before the limits are asked.
    pub noise: f64,
    /// The `Retry-After` of those refusals, and of a call that is always refused.
    pub noise_wait: Option<u64>,
}

pub struct Call {
    pub method: Method,
    /// How often the provider has acted on it.
    pub effects: usize,
    pub outcome: Option<Outcome>,
    pub is_always_refused: bool,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Time,
    pub accepted: bool,
}

impl Stage {
    pub fn new(provider: Enforcer, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            provider,
            dialect: Dialect::Silent,
            delay: 0.005..0.025,
            service: Span::ZERO,
            service_spread: 0.0,
            skew: random.f64(),
            faults: Faults::default(),
            calls: Vec::new(),
            writes: Vec::new(),
            arrivals: Vec::new(),
            waits: Vec::new(),
            expired_tokens_sent: 0,
            began: Instant::now(),
            phase: Span::from_secs_f64(3600.0 * random.f64()),
            stalled_until: Time::ZERO,
            random,
        }
    }

    pub fn now(&self) -> Time {
        Time::ZERO + self.began.elapsed().into()
    }

    pub fn begin_call(&mut self, method: &Method) -> usize {
        self.calls.push(Call { method: method.clone(), effects: 0, outcome: None, is_always_refused: false });
        self.calls.len() - 1
    }

    pub fn serve_stranger(&mut self) {
        if self.arrive().0 {
            self.provider.finish();
        }
    }

    fn happens(&mut self, share: f64) -> bool {
        share > 0.0 && self.random.f64() < share
    }

    fn up_to(&mut self, longest: Span) -> Span {
        longest.times(self.random.f64())
    }

    fn one_way(&mut self) -> Span {
        Span::from_secs_f64(self.delay.start + self.random.f64() * (self.delay.end - self.delay.start))
    }

    /// How long a connection takes to open, and whether it does.
    fn connect(&mut self) -> (Span, bool) {
        let (now, (share, longest)) = (self.now(), self.faults.slow_connections);
        if now >= self.stalled_until && self.happens(share) {
            self.stalled_until = now + self.up_to(longest);
        }
        (self.stalled_until - now, !self.happens(self.faults.refused_connections))
    }

    /// A token is the moment at which it expires.
    fn write(&mut self, head: &Parts) {
        let now = self.now();
        let token = head.headers.get(AUTHORIZATION).map(|value| value.to_str().unwrap());
        let expires = token.map(|token| Time(token.trim_start_matches("Bearer ").parse().unwrap()));
        self.expired_tokens_sent += usize::from(expires.is_some_and(|expires| expires < now));
        self.writes.push(now);
    }

    /// Whether the limits accept a call, and the headers of its answer.
    fn arrive(&mut self) -> (bool, HeaderMap) {
        let now = self.now();
        let verdict = self.provider.arrive((now - Time::ZERO + self.phase).into(), 1);
        self.arrivals.push(Arrival { at: now, accepted: verdict.accepted() });
        (verdict.accepted(), verdict.headers(self.dialect, self.their_clock()))
    }

    fn their_clock(&self) -> SystemTime {
        let since_start = (self.now() - Time::ZERO).as_secs_f64();
        UNIX_EPOCH + Duration::from_secs_f64(START.as_secs_f64() + since_start + self.skew)
    }

    /// Servers date an answer when they send it, though its quotas may be as of the call's arrival.
    fn date(&self, headers: &mut HeaderMap) {
        if let Some(date) = headers.get_mut(DATE) {
            let now = jiff::Timestamp::try_from(self.their_clock()).unwrap();
            *date = now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string().parse().unwrap();
        }
    }

    fn arrive_call(&mut self, call: usize) -> (bool, HeaderMap) {
        if !self.calls[call].is_always_refused && !self.happens(self.faults.noise) {
            return self.arrive();
        }
        self.arrivals.push(Arrival { at: self.now(), accepted: false });
        (false, self.faults.noise_wait.map(|wait| (RETRY_AFTER, wait.into())).into_iter().collect())
    }

    fn service_time(&mut self) -> Span {
        if self.service_spread == 0.0 {
            return self.service;
        }
        self.service.times(1.0 + self.service_spread * (2.0 * self.random.f64() - 1.0))
    }

    /// The status of a call that the limits have accepted, or `None` if its answer is lost.
    fn serve(&mut self, call: usize) -> Option<u16> {
        self.provider.finish();
        if self.faults.rejects_repeats && self.calls[call].effects > 0 && !self.calls[call].method.is_safe() {
            return Some(404);
        }
        self.calls[call].effects += 1;
        match self.happens(self.faults.lost_answers) {
            true => self.random.bool().then_some(502),
            false => Some(200),
        }
    }

    /// Notes the wait of a refusal whose head has just come back, and gives its body.
    fn hear_refusal(&mut self, headers: &mut HeaderMap) -> SlowBody {
        let Some(seconds) = headers.get(RETRY_AFTER).map(|it| it.to_str().unwrap().parse().unwrap()) else {
            return SlowBody(None);
        };
        self.waits.push(self.now()..self.now() + Span::secs(seconds));
        if self.faults.slow_bodies == Span::ZERO {
            return SlowBody(None);
        }
        if self.random.bool() {
            headers.remove(RETRY_AFTER);
        }
        let delay = Box::pin(sleep(self.up_to(self.faults.slow_bodies).into()));
        SlowBody(Some((delay, format!(r#"{{"retry_after": {seconds}}}"#).into())))
    }
}

/// Sends a call's attempts as the gateway's pool does.
pub struct Wire<'a> {
    pub stage: &'a Mutex<Stage>,
    pub call: usize,
}

impl Wire<'_> {
    fn with<T>(&self, step: impl FnOnce(&mut Stage) -> T) -> T {
        step(&mut self.stage.lock())
    }
}

impl Transport for Wire<'_> {
    type Body = SlowBody;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<SlowBody>, Failure> {
        let (opening, opens) = self.with(Stage::connect);
        if opening > Span::ZERO {
            attempt.hold();
            pass(opening).await;
        }
        if !opens || !attempt.ready().await {
            return Err(Failure::not_sent("no connection, or called off"));
        }
        self.with(|stage| stage.write(head));
        pass(self.with(Stage::one_way)).await;
        let (accepted, mut headers) = self.with(|stage| stage.arrive_call(self.call));
        let mut status = Some(429);
        if accepted {
            pass(self.with(Stage::service_time)).await;
            status = self.with(|stage| stage.serve(self.call));
            self.with(|stage| stage.date(&mut headers));
        }
        pass(self.with(Stage::one_way)).await;
        let status = status.ok_or_else(|| Failure::unknown("the connection closed"))?;
        let body = if accepted { SlowBody(None) } else { self.with(|it| it.hear_refusal(&mut headers)) };
        let mut response = Response::builder().status(status).body(body).unwrap();
        *response.headers_mut() = headers;
        Ok(response)
    }

    fn body(&self) -> Option<&[u8]> {
        Some(b"")
    }

    fn can_repeat(&self) -> bool {
        true
    }
}

/// Timers round up to the millisecond, so half of one is taken off.
async fn pass(span: Span) {
    if span > Span::ZERO {
        sleep((span - Span(500_000)).into()).await;
    }
}

pub struct SlowBody(Option<(Pin<Box<Sleep>>, Bytes)>);

impl http_body::Body for SlowBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some((delay, _)) = &mut self.0 {
            ready!(delay.as_mut().poll(cx));
        }
        Poll::Ready(self.0.take().map(|(_, text)| Ok(Frame::data(text))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

/// The token endpoint.
pub struct Tokens(pub Arc<Mutex<Stage>>);

#[async_trait::async_trait]
impl Issuer for Tokens {
    async fn issue(&self, _: &OAuth) -> Result<Issued, String> {
        let (issued, delay, fails) = {
            let stage = &mut *self.0.lock();
            let Faults { slow_tokens, failed_tokens, token_life, .. } = stage.faults;
            let issued =
                Issued { token: (stage.now() + token_life).0.to_string(), life: Some(token_life.into()) };
            (issued, stage.up_to(slow_tokens), stage.happens(failed_tokens))
        };
        pass(delay).await;
        if fails { Err("the token endpoint answered 503".into()) } else { Ok(issued) }
    }
}
