//! Shared, kept and free answers, in virtual time.

mod caching;
mod free;
mod property;
mod rig;
mod sharing;

use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const TWO_KEYS: &str = "keys = [{ file = 'KEYS/a', account = 'a' }, { file = 'KEYS/b', account = 'b' }]";
