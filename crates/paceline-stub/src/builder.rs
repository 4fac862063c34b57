//! The description of a stub.

use std::time::Duration;

use crate::rules::Scope;
use crate::stub::{Settings, State};
use crate::{Arrival, Dialect, Limit, Reply, Stub};

/// Describes a [`Stub`]. With nothing set, it accepts every call at once and echoes it.
#[derive(Default, derive_more::Debug)]
#[debug("Builder {{ dialect: {:?}, .. }}", settings.dialect)]
#[must_use]
pub struct Builder {
    settings: Settings,
    state: State,
}

impl Stub {
    /// Starts to describe a stub.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Adds a limit on all calls. A call passes all the limits that cover it together, or none.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.state.rules.add(Scope::All, limit);
        self
    }

    /// Adds a limit that is counted apart for each value of a header, such as `Authorization`.
    ///
    /// Calls without the header share one count, and so do all values after the first 100,000.
    pub fn limit_per_header(mut self, header_name: &str, limit: Limit) -> Self {
        self.state.rules.add(Scope::PerHeader(header_name.to_owned()), limit);
        self
    }

    /// Adds a limit on the calls whose path starts with `path_prefix`.
    ///
    /// [`Dialect::Github`] gives the prefix's first segment as the resource.
    pub fn limit_on(mut self, path_prefix: &str, limit: Limit) -> Self {
        self.state.rules.add(Scope::PathPrefix(path_prefix.to_owned()), limit);
        self
    }

    /// Sets how limits and refusals are worded. The default is [`Dialect::RetryAfter`].
    ///
    /// The OpenAI, Anthropic, GitHub and Shopify GraphQL dialects also give default answers of the shape
    /// that their SDKs expect.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.settings.dialect = dialect;
        self
    }

    /// Sets how long an accepted call takes. Refusals are answered at once.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.settings.latency = latency;
        self
    }

    /// Lets every `n`th accepted call take effect, and then hangs up on it. Zero drops none.
    pub fn drop_every(mut self, n: u64) -> Self {
        self.settings.drop_every = n;
        self
    }

    /// Refuses this share of calls, from 0 to 1, at random, as an overloaded provider does.
    ///
    /// They get a bare 429 in every dialect, and are not charged to the limits.
    pub fn noise(mut self, share: f64) -> Self {
        self.state.noise.share = share;
        self
    }

    /// Refuses every call whose path starts with `path_prefix`, in the same way as [`Builder::noise`].
    pub fn always_refuse(mut self, path_prefix: &str) -> Self {
        self.state.noise.path_prefixes.push(path_prefix.to_owned());
        self
    }

    /// Gives the refusals of [`Builder::noise`] and [`Builder::always_refuse`] a `Retry-After`.
    pub fn noise_wait(mut self, wait: Duration) -> Self {
        self.state.noise.wait = Some(wait);
        self
    }

    /// Honours idempotency keys in this header.
    ///
    /// A repeat gets the stored result, marked `Idempotent-Replayed: true`, and has no second effect. It
    /// gets 409 while the first call runs, even if that caller has left, and 422 if its method, target or
    /// body differs. A 429, a 503 or a scripted error leaves the key free. The latest 100,000 keys are kept,
    /// or as many as have 64 MiB of results.
    pub fn idempotency(mut self, header_name: &str) -> Self {
        self.settings.idempotency_header = Some(header_name.to_owned());
        self
    }

    /// Answers the first accepted calls with these replies, in order, and later ones as usual.
    ///
    /// Limits come first, so that a script cannot hide a breach: a refused call uses up no reply.
    pub fn script(mut self, replies: impl IntoIterator<Item = Reply>) -> Self {
        self.state.script.extend(replies);
        self
    }

    /// Sets the answer to accepted calls. The default is 200 with `method`, `target` and `body` as JSON.
    ///
    /// The dialect's fields are added, apart from those that the reply sets itself.
    pub fn respond(mut self, responder: impl Fn(&Arrival) -> Reply + Send + Sync + 'static) -> Self {
        self.settings.responder = Some(Box::new(responder));
        self
    }

    /// Makes the stub. Its time zero is now.
    pub fn build(self) -> Stub {
        Stub::new(self.settings, self.state)
    }
}
