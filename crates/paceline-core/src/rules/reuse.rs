//! Which reads may be answered without a call of their own, and which answers cost nothing.

use std::time::Duration;

use http::Method;
use itertools::Itertools;

use super::request::Request;
use super::{Route, Rules};
use crate::config::{Caching, FreeStatus, Settings};
use crate::model::{Free, Seconds};

/// `coalesce` and `cache` as they are written, for a provider or for one read.
#[derive(Clone, Copy, Debug)]
pub struct Reuse {
    coalesce: Option<bool>,
    cache: Option<Caching>,
}

impl Reuse {
    pub(super) fn of(settings: &Settings) -> Self {
        Self { coalesce: settings.coalesce, cache: settings.cache }
    }

    pub fn coalesces(self) -> bool {
        self.coalesce == Some(true)
    }

    /// How long a kept answer is given without asking. `None` if none is kept.
    pub fn cache(self) -> Option<Duration> {
        self.cache?.0
    }

    fn in_words(self) -> String {
        let sharing = self
            .coalesce
            .map(|is_on| if is_on { "identical ones share a call" } else { "never shared" }.into());
        let caching = self.cache.map(|cache| match cache.0 {
            None => "answers are not kept".to_owned(),
            Some(Duration::ZERO) => "answers are kept, and revalidated by ETag".to_owned(),
            Some(time) => format!("answers are given again for {} without asking", Seconds(time)),
        });
        sharing.into_iter().chain(caching).join("; ")
    }

    /// Whether anybody has decided on it, for or against.
    pub fn is_written(self) -> bool {
        self.coalesce.is_some() || self.cache.is_some()
    }
}

/// See [`Rules::has_timed_cache`].
pub(super) fn has_timed_cache(settings: &Settings) -> bool {
    let mut caches = settings.routes.iter().map(|route| route.get_ref().cache).chain([settings.cache]);
    caches.any(|cache| cache.and_then(|cache| cache.0).is_some_and(|time| !time.is_zero()))
}

impl Rules {
    pub fn reuse(&self, method: &Method, path: &str) -> Reuse {
        let applies = |route: &Route| route.matched(method, self.below_base(path)).is_some();
        let coalesce = self.routes.iter().find_map(|route| route.coalesce.filter(|_| applies(route)));
        let cache = self.routes.iter().find_map(|route| route.cache.filter(|_| applies(route)));
        Reuse { coalesce: coalesce.or(self.reuse.coalesce), cache: cache.or(self.reuse.cache) }
    }

    /// See [`Classified::has_key`](super::Classified::has_key).
    pub(super) fn has_key(&self, request: Request<'_>) -> bool {
        self.free_statuses.iter().any(|free| free.needs_key)
            && (!self.keys.is_empty() || self.holder(request).is_some())
    }

    /// What an answer with this status is free of.
    pub fn free(&self, status: u16, has_key: bool) -> Option<Free> {
        let applies = |it: &&FreeStatus| it.status == status && (has_key || !it.needs_key);
        self.free_statuses.iter().find(applies).map(|it| it.free)
    }

    /// A line for the provider, for each route that differs from it, and for each free status.
    pub fn reuse_in_words(&self) -> impl Iterator<Item = String> {
        let routes = self.routes.iter().flat_map(|route| {
            let reuse = Reuse { coalesce: route.coalesce, cache: route.cache };
            route.patterns.iter().map(move |pattern| (format!("reads of {}", pattern.as_str()), reuse))
        });
        let all =
            [("reads".to_owned(), self.reuse)].into_iter().chain(routes).filter(|(_, it)| it.is_written());
        // Of two routes that set one key for one match, the first wins.
        let all = all.unique_by(|(subject, it)| (subject.clone(), it.coalesce.is_some(), it.cache.is_some()));
        let free = self.free_statuses.iter().map(|it| {
            let with_key = if it.needs_key { " to a call with a key" } else { "" };
            let but =
                if it.free == Free::OfLongLimits { ", except by limits of a minute or less" } else { "" };
            format!("a {}{with_key} is refunded{but}", it.status)
        });
        all.map(|(subject, reuse)| format!("{subject}: {}", reuse.in_words())).chain(free)
    }

    pub(super) fn reuse_warnings(&self) -> impl Iterator<Item = String> {
        let is_in_vain = |route: &&Route| {
            route.cache.is_some_and(|cache| cache.0.is_some())
                && !route.patterns.iter().any(|pattern| pattern.takes(&Method::GET))
        };
        self.routes.iter().filter(is_in_vain).map(|route| {
            let route = route.patterns[0].as_str();
            format!(
                "`cache` keeps only answers to GET, so it does nothing on the route {route}; use `coalesce`"
            )
        })
    }
}
