//! The `Paceline-*` headers that concern jobs.

use std::time::Duration;

use http::HeaderMap;
use http::request::Parts;
use jiff::Timestamp;
use paceline_core::model::parse_duration;
use paceline_jobs::{digest, later};

use super::headers::wrong;
use crate::net::websocket_upgrade;
use crate::problem::{Code, Problem, Result};
use crate::registry::Registry;

const NEED_A_JOB: [&str; 5] =
    ["paceline-not-before", "paceline-spread", "paceline-order", "paceline-replace", "paceline-notify"];
const MAX_ID_BYTES: usize = 200;
/// Each would make the job's URL mean something else.
const RESERVED_IDS: [&str; 5] = [".", "..", "retry", "resolve", "cancel"];

pub(crate) struct JobOptions {
    /// As the caller sent it, so that it is routed anew, by the configuration of the day, when it is sent.
    pub request: paceline_jobs::Request,
    /// It is held first, and becomes a job only where it would be deferred.
    pub tries_holding: bool,
    pub id: Option<String>,
    pub order: Option<Vec<u8>>,
    /// It replaces the jobs of its `order` that were never sent.
    pub replaces: bool,
    pub notify: Option<String>,
    pub deadline: Option<Timestamp>,
    not_before: Option<Timestamp>,
    spread: Option<Duration>,
    now: Timestamp,
}

impl JobOptions {
    /// `None` for a call that is only ever held.
    pub fn of(
        head: &Parts,
        at_root: bool,
        registry: &Registry,
        clock: impl FnOnce() -> Timestamp,
    ) -> Result<Option<Box<Self>>> {
        let Some(mut options) = Self::read(&head.headers, clock)? else { return Ok(None) };
        if options.notify.as_ref().is_some_and(|name| !registry.webhooks.contains_key(name)) {
            return Err(wrong("paceline-notify", "name a webhook that is configured under [webhooks.NAME]"));
        }
        if websocket_upgrade(&head.headers).is_some() {
            return Err(wrong("paceline-mode", "a WebSocket cannot be a job, so leave it out"));
        }
        let mut headers = head.headers.clone();
        headers.remove("paceline-token");
        options.request =
            paceline_jobs::Request { target: head.uri.to_string(), at_root, headers, ..options.request };
        Ok(Some(Box::new(options)))
    }

    fn read(headers: &HeaderMap, clock: impl FnOnce() -> Timestamp) -> Result<Option<Self>> {
        if !headers.keys().any(|name| name == "paceline-mode" || NEED_A_JOB.contains(&name.as_str())) {
            return Ok(None);
        }
        let bytes = |name| headers.get(name).map(|it| it.as_bytes().trim_ascii()).filter(|it| !it.is_empty());
        let text = |name| {
            bytes(name).map(|it| str::from_utf8(it).map_err(|_| wrong(name, "write it in UTF-8"))).transpose()
        };
        let duration = |name| {
            let parse = |text| parse_duration(text).map_err(|_| wrong(name, "write a duration, such as 90s"));
            text(name)?.map(parse).transpose()
        };
        let is_auto = match text("paceline-mode")?.unwrap_or("hold").to_ascii_lowercase().as_str() {
            "auto" => true,
            "job" => false,
            "hold" => {
                let stray = NEED_A_JOB.into_iter().find(|name| bytes(name).is_some());
                return stray.map_or(Ok(None), |name| {
                    Err(wrong(name, "it is for jobs, so add `Paceline-Mode: job`"))
                });
            }
            _ => return Err(wrong("paceline-mode", "write `hold`, `job` or `auto`")),
        };

        let now = clock();
        let not_before = text("paceline-not-before")?.map(|text| moment(text, now)).transpose()?;
        let (spread, replace, order) =
            (duration("paceline-spread")?, bytes("paceline-replace"), bytes("paceline-order"));
        if replace.zip(order).is_some_and(|(replace, order)| replace != order) {
            return Err(wrong("paceline-order", "Paceline-Replace orders the job too, so leave it out"));
        }
        let order = replace.or(order).map(<[u8]>::to_vec);
        let deadline = duration("paceline-deadline")?.map(|wait| later(now, wait));

        let options = Self {
            request: paceline_jobs::Request::default(),
            // Only the store can keep a start time, or a place behind other jobs.
            tries_holding: is_auto && not_before.is_none() && spread.is_none() && order.is_none(),
            id: text("paceline-job-id")?.map(checked_id).transpose()?,
            notify: text("paceline-notify")?.map(str::to_owned),
            deadline,
            order,
            replaces: replace.is_some(),
            not_before,
            spread,
            now,
        };
        options.check_start()?;
        Ok(Some(options))
    }

    /// The whole spread must fit, or a job's id would decide whether it is ever sent.
    fn check_start(&self) -> Result<()> {
        let Self { not_before, spread, deadline: Some(deadline), now, .. } = *self else { return Ok(()) };
        let cause = if not_before.is_some_and(|start| start >= deadline) {
            "Paceline-Not-Before is not before"
        } else if spread.is_some_and(|spread| later(not_before.unwrap_or(now), spread) > deadline) {
            "Paceline-Spread ends after"
        } else {
            return Ok(());
        };
        let remedy = "start sooner, or give a longer deadline";
        let detail = format!("{cause} Paceline-Deadline, which counts from now; {remedy}");
        Err(Problem::new(Code::BadHeader, detail))
    }

    /// The earliest start of the job with this id.
    pub fn start(&self, id: &str) -> Option<Timestamp> {
        let Some(spread) = self.spread else { return self.not_before };
        let [a, b, c, d, ..] = digest(&[id.as_bytes()]);
        let share = f64::from(u32::from_le_bytes([a, b, c, d])) / f64::from(u32::MAX);
        Some(later(self.not_before.unwrap_or(self.now), spread.mul_f64(share)))
    }
}

fn checked_id(id: &str) -> Result<String> {
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) || RESERVED_IDS.contains(&id) {
        let remedy =
            format!("write up to {MAX_ID_BYTES} bytes of text, other than {}", RESERVED_IDS.join(" "));
        return Err(wrong("paceline-job-id", &remedy));
    }
    Ok(id.into())
}

fn moment(text: &str, now: Timestamp) -> Result<Timestamp> {
    let from_now = || parse_duration(text).ok().map(|wait| later(now, wait));
    let rfc_3339 = || text.parse().ok().map(|time| later(time, Duration::ZERO));
    let http_date = || jiff::fmt::rfc2822::parse(text).ok().map(|time| time.timestamp());
    from_now().or_else(rfc_3339).or_else(http_date).ok_or_else(|| {
        let remedy = "write a duration, such as 90s, or a time with its offset, such as 2027-01-31T09:00:00Z";
        wrong("paceline-not-before", remedy)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(fields: &[(&'static str, &str)]) -> Result<Option<JobOptions>> {
        let field =
            |(name, value): &(&str, &str)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap());
        JobOptions::read(&fields.iter().map(field).collect::<HeaderMap>(), Timestamp::now)
    }

    #[test]
    fn a_start_may_be_written_in_three_ways() {
        let now: Timestamp = "2027-01-31T08:00:00Z".parse().unwrap();
        for text in ["1h", "2027-01-31T10:00:00+01:00", "Sun, 31 Jan 2027 09:00:00 GMT"] {
            assert_eq!(moment(text, now).unwrap().to_string(), "2027-01-31T09:00:00Z", "{text}");
        }
        for text in ["2027-01-31T09:00:00", "90", "-5s", "tomorrow"] {
            assert!(moment(text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn spreading_fills_the_span_evenly_and_is_fixed_by_the_id() {
        let start = ("paceline-not-before", "2027-01-31T09:00:00Z");
        let options =
            || read(&[("paceline-mode", "job"), ("paceline-spread", "1h"), start]).unwrap().unwrap();
        let (options, again, mut by_ten_minutes) = (options(), options(), [0; 6]);
        for id in (0..6000).map(|number| format!("order-{number}")) {
            let offset = options.start(&id).unwrap().duration_since(start.1.parse().unwrap());
            by_ten_minutes[offset.as_mins() as usize / 10] += 1;
            assert_eq!(options.start(&id), again.start(&id));
        }
        assert!(by_ten_minutes.iter().all(|jobs| (900..1100).contains(jobs)), "{by_ten_minutes:?}");
    }

    #[test]
    fn a_wish_that_only_a_job_can_keep_is_never_ignored() {
        assert!(read(&[("paceline-order", "sku-9")]).is_err());
        assert!(read(&[("paceline-replace", "sku-9")]).is_err());
        assert!(
            read(&[("paceline-mode", "job"), ("paceline-replace", "a"), ("paceline-order", "b")]).is_err()
        );
        assert!(read(&[("paceline-mode", "hold"), ("paceline-not-before", "5s")]).is_err());
        assert!(
            !read(&[("paceline-mode", "AUTO"), ("paceline-order", "sku-9")]).unwrap().unwrap().tries_holding
        );
    }

    #[test]
    fn any_start_that_is_taken_can_be_stored() {
        let times = ["9999-12-30T22:00:00Z", "-009999-01-02T02:00:00Z", "Mon, 1 Jan 1900 00:00:60 +2359"];
        let pieces = [&times[..], &["3650d", "1", "h", "ms", "+01:00", "[UTC]"]].concat();
        for text in crate::jumble::jumbles(&pieces) {
            for name in NEED_A_JOB.into_iter().chain(["paceline-deadline", "paceline-job-id"]) {
                let fields = [("paceline-mode", "job"), (name, &text), ("paceline-spread", "1h")];
                let start = read(&fields).ok().flatten().and_then(|options| options.start("id"));
                assert!(
                    start.is_none_or(|it| Timestamp::from_millisecond(it.as_millisecond()).is_ok()),
                    "{text}"
                );
            }
        }
    }
}
