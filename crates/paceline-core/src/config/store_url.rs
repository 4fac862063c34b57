//! Where a shared store is. Its URL may hold a password, so it is never shown.

use super::keys::{Secret, SecretTable};
use crate::written;
use crate::written::{Form, Written};

#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
pub enum StoreUrl {
    Written(#[debug(skip)] String),
    Kept(Secret),
}

written!(StoreUrl);

impl Written for StoreUrl {
    const EXPECTED: &str = "a URL, or { env = \"NAME\" } or { file = \"PATH\" } that holds one";
    const SHORT_FORM: Form = Form::Text;
    type Table = SecretTable;

    fn from_text(text: &str) -> Result<Self, String> {
        Ok(Self::Written(text.trim().to_owned()))
    }

    fn from_table(table: SecretTable) -> Result<Self, String> {
        Secret::from_table(table).map(Self::Kept)
    }
}
