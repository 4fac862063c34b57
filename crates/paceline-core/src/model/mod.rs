//! The plain values that every other part speaks in.

mod calendar;
mod claim;
mod cost;
mod digest;
mod id;
mod limit;
mod limit_set;
mod time;
mod units;

pub use self::calendar::*;
pub use self::claim::*;
pub use self::cost::*;
pub use self::digest::*;
pub use self::id::*;
pub use self::limit::*;
pub use self::limit_set::*;
pub use self::time::*;
pub use self::units::*;
