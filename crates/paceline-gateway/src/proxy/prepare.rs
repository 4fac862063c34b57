//! From a caller's request to the provider's, and from the provider's answer to the caller's. Held
//! calls and jobs both come this way.

use std::sync::Arc;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderValue, Method, Response, Uri};
use paceline_core::model::AccountId;
use paceline_core::rules::CallOptions;
use paceline_engine::{
    Attempt, Call, CallError, Failure, Journal, Report, Setup, Stored, Transport, transport,
};

use super::answer::{Answer, Passed};
use super::{ListenerKind, Target, Upload, headers, strip_hop_by_hop};
use crate::config::Caller;
use crate::problem::{Code, Problem, stamp};
use crate::registry::Registry;
use crate::rewrite;
use crate::rewrite::Mapping;
use crate::upstream::{Destination, Download, Fence};

/// All that is known of a call before its body is read.
pub(crate) struct Prepared<'a> {
    pub target: Target<'a>,
    pub options: CallOptions,
    pub stored: Option<Stored>,
    pub setup: Arc<Setup>,
    callers_host: Option<HeaderValue>,
    rewrites_body: bool,
}

impl<'a> Prepared<'a> {
    /// Turns `head`, which asked for `uri`, into the head to send.
    pub fn new(
        registry: &'a Registry,
        kind: &ListenerKind,
        caller: Option<&Arc<Caller>>,
        uri: &'a Uri,
        head: &mut Parts,
    ) -> Result<Self, Problem> {
        let target = Target::of(registry, kind, caller.map(Arc::as_ref), uri)?;
        let provider = target.provider;
        if head.method == Method::TRACE {
            return Err(Problem::new(
                Code::BadRequest,
                "TRACE would echo the provider's key, so it is not passed on",
            ));
        }

        let setup = provider.engine.setup();
        let (mut options, progress) = headers::take_options(&mut head.headers)?;
        if let Some(caller) = caller {
            caller.apply_to(&mut options);
        }
        let mut stored = None;
        if let Some(mut progress) = progress {
            // An account that a caller has made up would come with a fresh budget.
            if let Some((_, account)) = &mut progress.doubt
                && setup.rules.accounts.iter().all(|(known, _)| known != account)
            {
                *account = AccountId::DEFAULT;
            }
            stored = Some(Stored { progress, keep_trying: registry.keep_trying, journal: None });
        }
        options.customer = target.customer.map(str::to_ascii_lowercase);
        head.uri = target.upstream_uri()?;
        let callers_host = head.headers.insert(HOST, target.host.clone());
        let rewrites_body = setup.rules.rewrite_bodies && head.method != Method::HEAD;
        if rewrites_body {
            rewrite::accept_only_gzip(&mut head.headers);
        }
        Ok(Self { target, options, stored, setup, callers_host, rewrites_body })
    }

    pub fn classify(&self, head: &Parts, body: Option<&[u8]>) -> Result<Call, Box<CallError>> {
        let mut call = Call::classify(
            &self.target.provider.engine,
            paceline_core::rules::Request::of(head, body),
            &self.options,
        )?;
        if let Some(stored) = self.stored.clone() {
            call.resume(stored)?;
        }
        Ok(call)
    }

    pub async fn send(&self, head: Parts, exchange: &mut Exchange<'_>) -> super::Sent {
        self.classify(&head, exchange.body())?.send(head, &self.options, exchange).await
    }

    /// The provider's answer, with its links kept on the gateway.
    pub fn pass_on(&self, response: Response<Passed>, report: &Report) -> Response<Answer> {
        let (mut head, body) = response.into_parts();
        head.version = http::Version::HTTP_11;
        strip_hop_by_hop(&mut head.headers);
        stamp(&mut head.headers, Some(report));
        let mapping = || Mapping::new(&self.target, self.callers_host.as_ref());
        rewrite::links(&mut head.headers, mapping);
        let body =
            match self.rewrites_body.then(|| rewrite::Rewriter::for_response(&mut head, mapping)).flatten() {
                Some(rewriter) => Answer::Rewritten(Box::new(rewriter.wrap(body))),
                None => Answer::Passed(body),
            };
        Response::from_parts(head, body)
    }
}

/// A call's attempts, as the limiter asks for them.
pub(crate) struct Exchange<'a> {
    pub target: &'a Target<'a>,
    pub upload: Upload,
    pub journal: Option<Arc<dyn Journal>>,
}

impl Transport for Exchange<'_> {
    type Body = Download;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<Download>, Failure> {
        if !self.upload.take_back() {
            let cause =
                "the request's body outgrew `max_replay_bytes`, so it cannot be repeated; send it again";
            return Err(transport::local(Failure::not_sent(cause).lasting()));
        }
        let Target { provider, authority, .. } = self.target;
        let destination = Destination { tls: provider.upstream.tls, authority };
        let Some(journal) = &self.journal else {
            return provider.pool.send(destination, head, || self.upload.replay(), Some(attempt)).await;
        };
        let fence = Fence::new(self.upload.stored_body(), || journal.is_held());
        fence.guard(provider.pool.send(destination, head, || fence.body(), Some(attempt))).await
    }

    fn body(&self) -> Option<&[u8]> {
        self.upload.whole()
    }

    fn can_repeat(&self) -> bool {
        self.upload.can_repeat()
    }

    fn size(&self) -> usize {
        self.upload.size()
    }
}
