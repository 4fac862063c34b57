//! Which paths have been written to since an answer was asked for.
//!
//! A write touches its own path, those above it, such as its list, and those below it. Paths are kept as places in
//! a table of fixed size. Two that share a place only cost a call.

use percent_encoding::percent_decode_str;

use crate::model::Id;

const PLACES: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct Writes {
    count: u64,
    /// For each place, the number of the last write to that path, and to it or any below it. Empty before the first.
    last: Vec<Last>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Last {
    here: u64,
    below: u64,
}

impl Writes {
    /// How many there have been.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn note(&mut self, host: &str, path: &str) {
        self.count += 1;
        self.last.resize(PLACES, Last::default());
        let mut own = 0;
        for place in places(host, path) {
            (self.last[place].below, own) = (self.count, place);
        }
        self.last[own].here = self.count;
    }

    /// Whether any write after the first `count` has touched the path.
    pub fn have_touched(&self, host: &str, path: &str, count: u64) -> bool {
        if self.count == count {
            return false;
        }
        let mut own = 0;
        let is_below_one =
            places(host, path).inspect(|place| own = *place).any(|place| self.last[place].here > count);
        is_below_one || self.last[own].below > count
    }
}

/// Of the root, and of each longer start of the path. Spellings that may name one thing, such as `Items/7.json` and
/// `items/7`, get the same.
fn places(host: &str, path: &str) -> impl Iterator<Item = usize> {
    let root = Id::of(&host.to_ascii_lowercase());
    let starts = path.split('/').filter(|segment| !segment.is_empty()).scan(root, |start, segment| {
        let segment = percent_decode_str(segment).decode_utf8_lossy().to_lowercase();
        // Google's APIs name an action after a colon.
        *start = start.and(segment.split(['.', ':', ';']).next().unwrap_or_default());
        Some(*start)
    });
    std::iter::once(root).chain(starts).map(|id| id.low_bits() as usize % PLACES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_touches_its_path_its_lists_and_its_parts() {
        let mut writes = Writes::default();
        writes.note("shop", "/v2/products/7.json");
        let touched =
            ["/v2/products/7", "/v2/Products/%37/", "/v2/products.json", "/", "/v2/products/7/images/1"];
        assert!(touched.iter().all(|path| writes.have_touched("shop", path, 0)));
        assert!(
            !touched
                .iter()
                .any(|path| writes.have_touched("shop", path, 1) || writes.have_touched("b", path, 0))
        );
        for path in ["/v2/products/8", "/v2/products/77", "/v2/orders"] {
            assert!(!writes.have_touched("shop", path, 0), "{path}");
        }
    }
}
