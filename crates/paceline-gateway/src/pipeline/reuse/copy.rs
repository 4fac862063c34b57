//! A copy of an answer's body, made as it passes.

use std::sync::Arc;

use bytes::Bytes;
use http_body::{Body, Frame};

use crate::net::Budget;

/// A larger answer is neither shared nor kept.
const MAX_BYTES: usize = 8 << 20;

/// It counts against the budget until the last caller has read it.
pub(super) struct BodyCopy {
    bytes: Vec<u8>,
    budget: Arc<Budget>,
}

impl BodyCopy {
    /// `None` for a body that says that it is too large.
    pub fn of(body: &impl Body, budget: &Arc<Budget>) -> Option<Self> {
        let fits = body.size_hint().lower() <= MAX_BYTES as u64;
        fits.then(|| Self { bytes: Vec::new(), budget: Arc::clone(budget) })
    }

    /// False if there is no room, or the frame holds trailers. The copy then cannot become whole.
    pub fn add(&mut self, frame: &Frame<Bytes>) -> bool {
        let fits = |data: &&Bytes| self.bytes.len() + data.len() <= MAX_BYTES && !self.budget.is_spent();
        let Some(data) = frame.data_ref().filter(fits) else { return false };
        self.budget.spend(data.len());
        self.bytes.extend_from_slice(data);
        true
    }

    pub fn finish(mut self) -> Bytes {
        self.bytes.shrink_to_fit();
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for BodyCopy {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for BodyCopy {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes.len());
    }
}
