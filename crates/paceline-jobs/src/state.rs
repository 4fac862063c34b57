//! Where a job stands.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
#[schema(as = JobState)]
pub enum State {
    Waiting,
    Sending,
    Done,
    Stopped,
    Review,
    Cancelled,
}

impl State {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether it will move on without anybody's help.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Waiting | Self::Sending)
    }

    /// A job in review has not ended: it keeps its request, and holds back the jobs ordered after it.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Stopped | Self::Cancelled)
    }

    /// An attempt under way is doubted only in case of a crash.
    pub(crate) fn shows_doubt(self) -> bool {
        self != Self::Sending
    }

    pub(crate) fn allows_retry(self, keeps_request: bool) -> bool {
        self == Self::Review || (matches!(self, Self::Stopped | Self::Cancelled) && keeps_request)
    }

    pub(crate) fn warning(self, keeps_request: bool) -> Option<&'static str> {
        (!keeps_request && !self.has_ended()).then_some(
            "its caller's credentials are erased when it ends, so it cannot be retried once it has stopped or \
             been cancelled; to keep that possible, let the gateway hold the `keys`",
        )
    }
}
