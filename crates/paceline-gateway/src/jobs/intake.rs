//! A call that is, or may become, a job.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body_util::Full;
use jiff::Timestamp;
use paceline_core::retry::Safety;
use paceline_engine::{ErrorKind, Transport};
use paceline_jobs::store::Inserted;
use paceline_jobs::{Flow, Lane, NewJob, Progress, Request, StoreError, digest, later};

use super::options::{JobOptions, wrong};
use super::{credentials, results};
use crate::api::Context;
use crate::listener::CallerBody;
use crate::problem::{Code, Problem};
use crate::proxy::{self, Answer, Exchange, ListenerKind, Prepared, Sent, Upload};

pub(crate) struct Intake {
    options: JobOptions,
    /// As the caller sent it, so that it is prepared anew, by the configuration of the day, when it is sent.
    request: Request,
}

impl Intake {
    /// `None` for a call that is only ever held.
    pub fn of(context: Context<'_>, head: &Parts) -> Result<Option<Box<Self>>, Problem> {
        let Some(options) = JobOptions::read(&head.headers, || context.shared.jobs.now())? else {
            return Ok(None);
        };
        if options.notify.as_ref().is_some_and(|name| !context.registry.webhooks.contains_key(name)) {
            return Err(wrong("paceline-notify", "name a webhook that is configured under [webhooks.NAME]"));
        }
        let mut headers = head.headers.clone();
        headers.remove("paceline-token");
        let (target, at_root) = (head.uri.to_string(), *context.kind != ListenerKind::All);
        Ok(Some(Box::new(Self {
            options,
            request: Request { target, at_root, headers, ..Request::default() },
        })))
    }

    pub async fn take(
        self,
        context: Context<'_>,
        prepared: Prepared<'_>,
        mut head: Parts,
        body: CallerBody,
    ) -> Result<Response<Answer>, Problem> {
        let (jobs, max_bytes) = (context.shared.jobs.get()?, prepared.setup.rules.max_replay_bytes);
        let upload = Upload::receive(body, max_bytes, &context.shared.budget, true).await?;
        let exchange = Exchange { target: &prepared.target, upload, journal: None };
        if exchange.body().is_none() {
            if self.options.tries_holding {
                return proxy::answer(&prepared, proxy::hold(&prepared, head, exchange).await?).await;
            }
            let detail =
                format!("a job's body is at most {max_bytes} bytes; send less, or raise `max_replay_bytes`");
            return Err(Problem::new(Code::JobTooLarge, detail));
        }

        let (tries_holding, has_id) = (self.options.tries_holding, self.options.id.is_some());
        let mut job = self.describe(context, &prepared, &mut head, &exchange)?;
        // A repeat of a call that became a job must find that job, and not be sent beside it.
        if tries_holding && !(has_id && jobs.find(&job.caller, &job.id, Duration::ZERO).await?.is_some()) {
            let sent = proxy::hold(&prepared, head, exchange).await?;
            if !take_over(&mut job, &sent, jobs.now()) {
                return proxy::answer(&prepared, sent).await;
            }
            let stored = jobs.submit(job).await;
            // One that may be stored must not be called deferred, or its caller would make the call beside it.
            if let Err(error @ (StoreError::Full(_) | StoreError::Failed(_))) = &stored {
                // The held call's own answer says whether a write is in doubt, which this error would hide.
                tracing::error!("a deferred call did not become a job: {error}");
                return proxy::answer(&prepared, sent).await;
            }
            return acknowledge(stored?);
        }
        acknowledge(jobs.submit(job).await?)
    }

    /// Refuses what could never be sent, and gives `head` the idempotency key that the job will keep.
    fn describe(
        self,
        context: Context<'_>,
        prepared: &Prepared<'_>,
        head: &mut Parts,
        exchange: &Exchange<'_>,
    ) -> Result<NewJob, Problem> {
        let (Self { options, mut request }, provider, rules) =
            (self, prepared.target.provider, &prepared.setup.rules);
        let call =
            prepared.classify(head, exchange.body()).map_err(|error| Problem::of_error(&error, None))?;
        call.add_idempotency_key(&mut head.headers);
        let classified = call.classified;
        if let (Safety::Keyed(_), Some(idempotency)) = (classified.safety, &rules.idempotency) {
            request.headers.extend(
                head.headers.get(&idempotency.header).map(|key| (idempotency.header.clone(), key.clone())),
            );
        }
        if !rules.keys.is_empty() {
            // The gateway's key takes its place, so it is a placeholder that need not be kept.
            request.headers.remove(&rules.key_header.name);
        }
        let credential = credentials::named_in(&request, rules);
        if let Some(word) = credential.filter(|_| !context.shared.jobs.can_keep_credentials()) {
            let detail = format!(
                "a header or parameter has `{word}` in its name, and a job's credentials are stored in \
                 PostgreSQL only encrypted; set `postgres.encryption_keys`, or let the gateway hold the `keys`"
            );
            return Err(Problem::new(Code::BadRequest, detail));
        }
        request.upstream = provider.upstream.host().into();
        request.body = Bytes::copy_from_slice(exchange.body().unwrap_or_default());

        let id = options.id.clone().unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let caller = context.caller.map(|caller| caller.name.clone()).unwrap_or_default();
        let claim = &classified.claim;
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let route = hasher.hash_one((&claim.scope_keys, claim.endpoint, claim.tenant));
        let kind = hasher.hash_one((&head.method, claim.endpoint.family));
        let lane = format!("{} {} {:?}", provider.name, request.upstream, claim.lane.id);
        let whose = |value: &[u8]| {
            let (account, host) = (request.headers.get("paceline-account"), prepared.target.host.as_bytes());
            let account = account.map_or(&[][..], |account| account.as_bytes());
            digest(&[caller.as_bytes(), provider.name.as_bytes(), host, account, value])
        };
        // Other headers are left out: a repeat may well have a renewed token, or another trace id.
        let call = digest(&[head.method.as_str().as_bytes(), head.uri.to_string().as_bytes(), &request.body]);
        let matched = rules.routes.iter().find(|it| it.pattern.matches(&head.method, prepared.target.path));
        Ok(NewJob {
            provider: provider.name.clone(),
            method: head.method.to_string(),
            route: matched.map(|route| route.pattern.as_str().into()),
            flow: Flow::of(&lane, claim.account.into(), route).of_kind(kind),
            lane: Lane { name: rules.lanes.name(claim.lane).into(), weight: claim.lane.weight },
            fingerprint: whose(&call),
            ordering: options
                .order
                .as_deref()
                .map(|order| digest(&[caller.as_bytes(), provider.name.as_bytes(), order])),
            not_before: options.start(&id),
            deadline: options.deadline,
            notify: options.notify,
            redacted: credentials::redact(&request, rules),
            progress: Progress::default(),
            id,
            caller,
            request,
        })
    }
}

/// Lets the job go on from where the held call was put off. False if the call ended in any other way.
fn take_over(job: &mut NewJob, sent: &Sent, now: Timestamp) -> bool {
    let (report, got_no_turn) = match sent {
        Ok((_, report)) => (report, false),
        Err(error) => (&error.report, matches!(error.kind, ErrorKind::WaitTooLong | ErrorKind::QueueFull)),
    };
    let Some(wait) = report.put_off_for().or(got_no_turn.then_some(Duration::ZERO)) else { return false };
    job.progress = Progress::from_call(report.progress, now);
    job.not_before = Some(later(now, wait));
    job.deadline.is_none() || job.not_before < job.deadline
}

fn acknowledge(inserted: Inserted) -> Result<Response<Answer>, Problem> {
    match inserted {
        Inserted::New(job) | Inserted::Repeat(job) => {
            Ok(results::acknowledge(&job).map(|body| Answer::Own(Full::new(body))))
        }
        Inserted::Conflict => Err(Problem::new(
            Code::JobConflict,
            "that Paceline-Job-Id belongs to a job with another method, URL, body or account; use a new id",
        )),
    }
}
