//! One provider's settings, as users write them. Nothing has a default yet.

mod duplicate_check;
mod error;
mod hosts;
mod keys;
mod links;
mod pattern;
mod reuse;
mod route;
mod settings;
mod store_url;
mod upstream;
mod values;

pub use self::duplicate_check::*;
pub use self::error::*;
pub use self::hosts::*;
pub use self::keys::*;
pub use self::links::*;
pub use self::pattern::*;
pub use self::reuse::*;
pub use self::route::*;
pub use self::settings::*;
pub use self::store_url::*;
pub use self::upstream::*;
pub use self::values::*;
