//! One caller's request, from its arrival to its answer.

mod answer;
mod headers;
mod target;
mod upload;

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use paceline::{Attempt, Failure, Outcome, Transport};

use self::answer::Answer;
pub(crate) use self::headers::{strip_hop_by_hop, take_options};
pub(crate) use self::target::Target;
use self::upload::Upload;
pub(crate) use self::upload::{Budget, Replay};
use crate::problem::{Code, Problem, stamp, wants_plain_json};
use crate::rewrite::{self, Mapping};
use crate::server::Shared;
use crate::upstream::{Destination, Download};

/// What a listener serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entrance {
    /// Every provider, each under its name.
    All,
    /// One provider, at the root path.
    Provider(String),
}

pub(crate) async fn handle(
    shared: &Shared,
    entrance: &Entrance,
    request: Request<Incoming>,
) -> Response<Answer> {
    let plain_json = wants_plain_json(request.headers());
    let answered = forward(shared, entrance, request).await;
    answered
        .unwrap_or_else(|problem| problem.into_response(plain_json).map(|body| Answer::Own(Full::new(body))))
}

async fn forward(
    shared: &Shared,
    entrance: &Entrance,
    request: Request<Incoming>,
) -> Result<Response<Answer>, Problem> {
    let site = shared.site();
    let (mut head, body) = request.into_parts();
    let caller = site.guard.admit(&head.headers)?;
    if head.uri.path().starts_with(crate::api::PREFIX) {
        let context = crate::api::Context { shared, site: &site, entrance, caller };
        let response = Box::pin(crate::api::handle(context, head, body)).await?;
        return Ok(response.map(|body| Answer::Own(Full::new(body))));
    }
    let uri = std::mem::take(&mut head.uri);
    let target = Target::of(&site, entrance, &uri)?;
    let provider = target.provider;
    if caller.is_some_and(|caller| !caller.may_use(&provider.name)) {
        return Err(Problem::new(
            Code::Forbidden,
            format!("add `{}` to this caller's `providers`", provider.name),
        ));
    }
    if head.method == Method::TRACE {
        return Err(Problem::new(
            Code::BadRequest,
            "TRACE would echo the provider's key, so it is not passed on",
        ));
    }

    let mut options = for_caller(take_options(&mut head.headers)?, caller);
    options = target.customer.into_iter().fold(options, |it, label| it.customer(label.to_ascii_lowercase()));
    head.uri = target.upstream_uri()?;
    let callers_host = head.headers.insert(HOST, target.host.clone());
    let setup = provider.limiter.setup();
    let rules = &setup.rules;
    let rewrites_body = rules.rewrite_bodies && head.method != Method::HEAD;
    if rewrites_body {
        rewrite::accept_only_gzip(&mut head.headers);
    }

    let needed_whole = rules.needs_body(&head.method, target.path);
    let upload = Upload::receive(body, rules.max_replay_bytes, &shared.budget, needed_whole).await?;
    let cut_short = upload.read_ahead();
    let mut exchange = Exchange { target: &target, upload };
    let (response, report) = tokio::select! {
        biased;
        sent = provider.limiter.send(head, &options, &mut exchange) => {
            sent.map_err(|error| Problem::of_error(&error, rules.review_status))?
        }
        problem = cut_short => return Err(problem),
    };

    let (mut head, body) = response.into_parts();
    if let Some(status) = rules.review_status.filter(|_| report.outcome() == Outcome::Review) {
        let is_plain = !head.headers.contains_key(http::header::CONTENT_ENCODING);
        let text = Box::pin(Limited::new(body, 64 << 10).collect()).await.ok().filter(|_| is_plain);
        let answer = Response::from_parts(head, text.map_or_else(Bytes::new, |text| text.to_bytes()));
        return Err(Problem::of_doubtful_answer(answer, report, status));
    }
    head.version = http::Version::HTTP_11;
    strip_hop_by_hop(&mut head.headers);
    stamp(&mut head.headers, Some(&report));
    let mapping = || Mapping::new(&target, callers_host.as_ref());
    rewrite::links(&mut head.headers, mapping);
    let body = match rewrites_body.then(|| rewrite::Rewriter::for_response(&mut head, mapping)).flatten() {
        Some(rewriter) => Answer::Rewritten(Box::new(rewriter.wrap(body))),
        None => Answer::Passed(Box::new(body)),
    };
    Ok(Response::from_parts(head, body))
}

/// Adds what the configuration says of the caller.
pub(crate) fn for_caller(
    options: paceline::Options,
    caller: Option<&paceline_core::config::Caller>,
) -> paceline::Options {
    let Some(caller) = caller else { return options };
    caller
        .priority
        .clone()
        .into_iter()
        .fold(options.caller(caller.name.as_str()), paceline::Options::usual_priority)
}

/// A call's attempts, as the limiter asks for them.
struct Exchange<'a> {
    target: &'a Target<'a>,
    upload: Upload,
}

impl Transport for Exchange<'_> {
    type Body = Download;

    async fn send(&mut self, head: &Parts, attempt: &mut Attempt) -> Result<Response<Download>, Failure> {
        let Target { provider, authority, .. } = self.target;
        let destination = Destination { tls: provider.upstream.tls, authority };
        provider.pool.send(destination, head, || self.upload.replay(), Some(attempt)).await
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
