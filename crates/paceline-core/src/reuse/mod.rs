//! When one answer may serve another read: which reads are identical, what may be kept, and what makes it stale.

mod identity;
mod keeping;
mod pages;
mod repeats;
mod writes;

pub use self::identity::Key;
pub use self::keeping::{is_framed, max_age, may_keep, refresh, uses_cache};
pub use self::pages::links_may_have_changed;
pub use self::repeats::{Repeated, Repeats, SeenRead};
pub use self::writes::Writes;
