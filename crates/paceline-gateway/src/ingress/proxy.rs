//! The reverse proxy: finds a request's provider by its path.

use std::sync::Arc;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Response, Uri};
use paceline_core::config::Origin;

use super::forward::RELAYED_ORIGIN;
use super::held::{self, own};
use super::receipt::Receipt;
use super::{Shared, api};
use crate::net::{CallerBody, Handler};
use crate::pipeline::{Answer, JobOptions, ListenerKind, Request};
use crate::problem::{Code, Problem, Result, wants_plain_json};
use crate::registry::Registry;

/// Answers the requests of one of the callers' ports.
pub(crate) struct Proxy {
    pub shared: Arc<Shared>,
    pub kind: ListenerKind,
}

impl Handler for Proxy {
    type Body = Answer;

    async fn answer(&self, mut request: http::Request<CallerBody>) -> Response<Answer> {
        let (registry, plain_json) = (self.shared.registry(), wants_plain_json(request.headers()));
        let receipt = Receipt::begin(&registry, &mut request);
        let answered = self.forward(&registry, request).await;
        let mut response = answered.unwrap_or_else(|problem| own(problem.into_response(plain_json)));
        receipt.end(&mut response);
        response
    }
}

impl Proxy {
    async fn forward(
        &self,
        registry: &Registry,
        request: http::Request<CallerBody>,
    ) -> Result<Response<Answer>> {
        let (shared, kind) = (&*self.shared, &self.kind);
        let (mut head, body) = request.into_parts();
        if head.headers.contains_key(&RELAYED_ORIGIN) {
            return Box::pin(self.answer_relayed(registry, head, body)).await;
        }
        let caller = registry.auth.admit(&mut head.headers)?;
        if head.uri.path().starts_with(api::PREFIX) {
            let context = api::Context { shared, registry, kind, caller };
            return Box::pin(api::handle(context, head, body)).await.map(own);
        }

        let job = JobOptions::of(&head, *kind != ListenerKind::All, registry, || shared.jobs.now())?;
        let mut request = Request::route(registry, kind, caller, head)?;
        request.job = job;
        held::answer(shared, request, body).await
    }

    /// For a call that `paceline run --gateway` hands on, with the host that its program called.
    async fn answer_relayed(
        &self,
        registry: &Registry,
        mut head: Parts,
        body: CallerBody,
    ) -> Result<Response<Answer>> {
        let caller = registry.auth.admit_relayed(&mut head.headers)?;
        let url = Uri::try_from(head.headers[&RELAYED_ORIGIN].as_bytes()).unwrap_or_default();
        let host = url.authority().and_then(|it| HeaderValue::from_str(it.as_str()).ok());
        let (Some(origin), Some(host), None) = (Origin::of(&url), host, head.uri.authority()) else {
            return Err(Problem::new(
                Code::BadHeader,
                "Paceline-Origin is for `paceline run` alone; leave it out",
            ));
        };
        head.headers.insert(HOST, host);
        let mut request = held::route_by_host(registry, caller, &origin, head)?;
        // A provider's own port may be open to callers that must not reach the others.
        if !self.kind.serves(&request.provider.name) {
            return Err(held::unknown_host(&origin));
        }
        request.options.adds_up_waits = true;
        held::answer(&self.shared, request, body).await
    }
}
