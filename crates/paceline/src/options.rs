//! What a caller asks for one call.

use std::borrow::Cow;
use std::time::Duration;

use paceline_core::model::Unit;
use paceline_core::rules::CallOptions;

/// The priority, cost, deadline and account of one call. Each outranks what the routes say.
///
/// ```
/// # use std::time::Duration;
/// let options = paceline::Options::new().priority("urgent").deadline(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options(pub(crate) CallOptions);

impl Options {
    /// The `normal` lane, a cost of one request, and no deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// The lane: `urgent`, `normal`, `bulk`, or one that is configured.
    pub fn priority(mut self, lane: impl Into<Cow<'static, str>>) -> Self {
        self.0.priority = Some(lane.into());
        self
    }

    /// What the call spends in `unit`, such as `"requests"` or `"tokens"`.
    pub fn cost(mut self, unit: &str, amount: u64) -> Self {
        self.0.cost.push((Unit::named(&Unit::normal_name(unit)), amount));
        self
    }

    /// Nothing is sent for the call after this long, all attempts together.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.0.deadline = Some(deadline);
        self
    }

    /// Whose budget and keys to use.
    pub fn account(mut self, account: impl Into<Cow<'static, str>>) -> Self {
        self.0.account = Some(account.into());
        self
    }

    /// Tenants in one lane share it fairly.
    pub fn tenant(mut self, tenant: impl Into<Cow<'static, str>>) -> Self {
        self.0.tenant = Some(tenant.into());
        self
    }
}
