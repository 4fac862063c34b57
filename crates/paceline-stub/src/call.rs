//! The path of one call: record it, judge it, do its work, answer it.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes};
use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, Method, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;

use crate::api::Operation;
use crate::body::FlightGuard;
use crate::idempotency::Key;
use crate::record::EntryId;
use crate::rules::Charged;
use crate::{Arrival, HangUp, Reply, ReplyBody, Stub, Verdict, dialect};

const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Connection {
    pub(crate) number: u64,
    pub(crate) scheme: &'static str,
}

impl<B: Body + Send + 'static> tower_service::Service<Request<B>> for Stub {
    type Response = Response<ReplyBody>;
    type Error = HangUp;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, HangUp>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), HangUp>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(serve(self.clone(), request, Connection { number: 0, scheme: "http" }))
    }
}

pub(crate) async fn serve<B: Body>(
    stub: Stub,
    request: Request<B>,
    connection: Connection,
) -> Result<Response<ReplyBody>, HangUp> {
    let (head, body) = request.into_parts();
    if let Some(report) = report(&stub, &head) {
        return report.deliver(HeaderMap::new(), None).await;
    }
    let mut call = Call::arrive(stub, &head, connection);
    let on_arrival = if call.stub.prices_bodies() { None } else { Some(call.judge(&Operation::Echo)) };
    let body = match read(body).await {
        Ok(body) => body,
        Err(Unread::Cut) => return Err(HangUp),
        Err(Unread::TooLarge) => {
            let reply = Reply::message(413, "The stub reads at most 64 MiB of a body. Send a smaller one.");
            return call.answer(reply, HeaderMap::new(), None).await;
        }
    };
    call.stub.state().record.add_body(call.entry, &body);
    call.arrival.body = body;

    let operation = Operation::of(call.stub.settings().dialect, &call.arrival, || origin(&head, connection));
    match on_arrival.unwrap_or_else(|| call.judge(&operation)) {
        Judgement::Refused(reply) => call.answer(reply, HeaderMap::new(), None).await,
        Judgement::Accepted { verdict, quota_fields, flight, scripted, dropped } => {
            let mut reply = call.work(scripted, || operation.answer(&call.arrival, &verdict));
            if dropped {
                reply = Reply::hang_up().after(reply.delay());
            }
            call.answer(reply.slower_by(call.stub.settings().latency), quota_fields, Some(Box::new(flight)))
                .await
        }
    }
}

struct Call {
    stub: Stub,
    arrival: Arrival,
    entry: EntryId,
}

enum Judgement {
    Refused(Reply),
    /// With all that depends on the order of accepted calls, settled in one step.
    Accepted {
        verdict: Verdict,
        quota_fields: HeaderMap,
        flight: Flight,
        scripted: Option<Reply>,
        dropped: bool,
    },
}

impl Call {
    fn arrive(stub: Stub, head: &Parts, connection: Connection) -> Self {
        let mut state = stub.state();
        // The clock is read under the lock, so that the record is in order of time.
        let arrival = Arrival::new(stub.now(), head, connection.number);
        let entry = state.record.add(arrival.clone());
        drop(state);
        Self { stub, arrival, entry }
    }

    fn judge(&self, operation: &Operation) -> Judgement {
        let settings = self.stub.settings();
        let now = if self.stub.prices_bodies() { self.stub.now() } else { self.arrival.at };
        let wall_clock = self.stub.wall_clock(now);
        let mut state = self.stub.state();
        if let Some(refusal) = state.noise.refusal(&self.arrival) {
            state.record.refuse(self.entry);
            return Judgement::Refused(refusal);
        }
        let (verdict, charged) = state.rules.judge(&self.arrival, now, |limit| operation.price(limit));
        if let Some(refusal) = verdict.refusal(settings.dialect, wall_clock) {
            state.record.refuse(self.entry);
            return Judgement::Refused(Reply::from_response(refusal));
        }
        state.record.totals.accept();
        Judgement::Accepted {
            quota_fields: verdict.headers(settings.dialect, wall_clock),
            verdict,
            flight: Flight { stub: self.stub.clone(), charged },
            scripted: state.script.pop_front(),
            dropped: state.record.totals.accepted.is_multiple_of(settings.drop_every),
        }
    }

    /// Lets the call take effect, unless its key shows that it already has.
    fn work(&self, scripted: Option<Reply>, default_answer: impl Fn() -> Reply) -> Reply {
        let settings = self.stub.settings();
        let key = (settings.idempotency_header.as_ref())
            .filter(|_| !scripted.as_ref().is_some_and(Reply::is_error))
            .and_then(|header| Key::of(&self.arrival, header));
        let mut state = self.stub.state();
        if let Some(repeat) = key.and_then(|key| state.keys.claim(key, self.stub.now())) {
            return scripted.unwrap_or(repeat);
        }
        state.record.totals.effects += 1;
        // The user's responder may itself look at the stub.
        drop(state);

        let reply = (scripted.or_else(|| settings.responder.as_ref().map(|respond| respond(&self.arrival))))
            .unwrap_or_else(&default_answer);
        if let Some(key) = key {
            let ready = self.stub.now().saturating_add(settings.latency).saturating_add(reply.delay());
            // An answer that is lost on the way still had a whole result behind it.
            let result = if reply.is_whole() { reply.clone() } else { default_answer() };
            self.stub.state().keys.complete(key, result, ready);
        }
        reply
    }

    async fn answer(
        &self,
        reply: Reply,
        mut fields: HeaderMap,
        flight: Option<FlightGuard>,
    ) -> Result<Response<ReplyBody>, HangUp> {
        fields.extend(dialect::date(self.stub.wall_clock(self.stub.now().saturating_add(reply.delay()))));
        let response = reply.deliver(fields, flight).await?;
        self.stub.state().record.answer(self.entry, response.status());
        Ok(response)
    }
}

/// An accepted call's place in flight, which it gives up however it ends.
struct Flight {
    stub: Stub,
    charged: Charged,
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut state = self.stub.state();
        state.rules.finish(&self.charged);
        state.record.totals.in_flight -= 1;
    }
}

fn report(stub: &Stub, head: &Parts) -> Option<Reply> {
    let json = match (&head.method, head.uri.path()) {
        (&Method::GET, "/_stub/arrivals") => stub.arrivals().iter().map(Arrival::to_json).collect(),
        (&Method::GET, "/_stub/summary") => serde_json::json!(stub.state().record.totals),
        _ => return None,
    };
    Some(Reply::json(200, &json))
}

/// Where the caller believes the stub to be.
fn origin(head: &Parts, connection: Connection) -> String {
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok());
    let host = host.or_else(|| head.uri.authority().map(|authority| authority.as_str()));
    format!("{}://{}", head.uri.scheme_str().unwrap_or(connection.scheme), host.unwrap_or("localhost"))
}

enum Unread {
    Cut,
    TooLarge,
}

async fn read<B: Body>(body: B) -> Result<Bytes, Unread> {
    let mut body = pin!(body);
    let mut bytes = Vec::new();
    loop {
        let Some(frame) = body.frame().await else { return Ok(bytes.into_boxed_slice().into()) };
        if let Ok(data) = frame.map_err(|_| Unread::Cut)?.into_data() {
            if data.remaining() > MAX_BODY_BYTES - bytes.len() {
                return Err(Unread::TooLarge);
            }
            bytes.put(data);
        }
    }
}
