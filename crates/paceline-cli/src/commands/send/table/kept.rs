//! The names of the columns that `--keep-columns` keeps, in the order in which they appear.

use indexmap::IndexSet;

use super::super::row::Cell;

/// With the columns of the results, they still fit in a spreadsheet, which has 16,384.
const MAX_COLUMNS: usize = 16_000;

/// `None` if no columns are kept.
pub struct Kept(Option<IndexSet<String>>);

impl Kept {
    pub fn new(is_wanted: bool) -> Self {
        Self(is_wanted.then(IndexSet::new))
    }

    /// Gives each cell with the place of its name. `cells` is not run if no columns are kept.
    pub fn keep(
        &mut self,
        cells: impl Iterator<Item = (impl AsRef<str>, Cell)>,
    ) -> Result<Vec<(usize, Cell)>, String> {
        let Some(names) = &mut self.0 else { return Ok(Vec::new()) };
        let mut kept = Vec::new();
        for (name, cell) in cells {
            let place = match names.get_index_of(name.as_ref()) {
                Some(place) => place,
                None if names.len() < MAX_COLUMNS => names.insert_full(name.as_ref().into()).0,
                None => {
                    return Err(format!("the file has over {MAX_COLUMNS} columns; leave out --keep-columns"));
                }
            };
            kept.push((place, cell));
        }
        Ok(kept)
    }

    pub fn into_names(self) -> Option<Vec<String>> {
        self.0.map(Vec::from_iter)
    }
}
