//! What a caller asks for one call.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::model::{Id, Unit};
use paceline_core::retry::Progress;
use paceline_core::rules::CallOptions;

type Text = Cow<'static, str>;

/// The priority, cost, deadline and account of one call. Each outranks what the routes say.
///
/// ```
/// # use std::time::Duration;
/// let options = paceline::Options::new().priority("urgent").deadline(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options {
    priority: Option<Text>,
    default_priority: Option<Text>,
    cost: Vec<(Unit, u64)>,
    account: Option<Text>,
    customer: Option<Text>,
    tenant: Option<Text>,
    pub(crate) deadline: Option<Duration>,
    max_priority: Option<Text>,
    pub(crate) caller: Option<Arc<str>>,
    /// With `keep_trying`.
    pub(crate) durable: Option<(Progress, Duration)>,
}

impl Options {
    /// The `normal` lane, a cost of one request, and no deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// The lane: `urgent`, `normal`, `bulk`, or one that is configured.
    pub fn priority(self, lane: impl Into<Text>) -> Self {
        Self { priority: Some(lane.into()), ..self }
    }

    /// What the call spends in `unit`, such as `"requests"` or `"tokens"`.
    pub fn cost(mut self, unit: &str, amount: u64) -> Self {
        self.cost.push((Unit::named(&Unit::normal_name(unit)), amount));
        self
    }

    /// Nothing is sent for the call after this long, all attempts together.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Whose budget and keys to use.
    pub fn account(self, account: impl Into<Text>) -> Self {
        Self { account: Some(account.into()), ..self }
    }

    /// Tenants in one lane share it fairly.
    pub fn tenant(self, tenant: impl Into<Text>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    #[doc(hidden)]
    pub fn default_priority(self, lane: impl Into<Text>) -> Self {
        Self { default_priority: Some(lane.into()), ..self }
    }

    #[doc(hidden)]
    pub fn caller(self, name: Arc<str>, priority: Option<String>, max_priority: Option<String>) -> Self {
        Self {
            caller: Some(name),
            default_priority: priority.map(Into::into),
            max_priority: max_priority.map(Into::into),
            ..self
        }
    }

    /// For a call that is kept elsewhere between its attempts. It goes on from `progress`, and where
    /// it would wait to retry it is deferred instead, with its new progress in the report.
    #[doc(hidden)]
    pub fn durable(self, progress: Progress, keep_trying: Duration) -> Self {
        Self { durable: Some((progress, keep_trying)), ..self }
    }

    #[doc(hidden)]
    pub fn customer(self, label: impl Into<Text>) -> Self {
        Self { customer: Some(label.into()), ..self }
    }

    #[doc(hidden)]
    pub fn stated_cost(self, cost: paceline_core::model::StatedCost) -> Self {
        Self { cost: cost.0, ..self }
    }

    /// Stands for the host that the call goes to.
    pub(crate) fn host(&self) -> Id {
        self.customer.as_deref().map_or(Id::NONE, Id::of)
    }

    pub(crate) fn call_options(&self) -> CallOptions<'_> {
        CallOptions {
            priority: self.priority.as_deref(),
            default_priority: self.default_priority.as_deref(),
            max_priority: self.max_priority.as_deref(),
            cost: &self.cost,
            account: self.account.as_deref(),
            customer: self.customer.as_deref(),
            tenant: self.tenant.as_deref(),
        }
    }
}
