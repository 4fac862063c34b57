//! An API that really enforces rate limits, for tests.

#![warn(missing_docs)]

mod counter;
mod dialect;
mod enforcer;
mod limit;
mod verdict;

pub use dialect::{Dialect, UnknownDialect};
pub use enforcer::Enforcer;
pub use limit::Limit;
pub use verdict::Verdict;
