//! The input is a CSV or JSON Lines file for `paceline send`.

#![no_main]
#![allow(dead_code)]

use libfuzzer_sys::fuzz_target;
use serde::de::IgnoredAny;

#[path = "../../crates/paceline-cli/src/commands/send"]
mod send {
    pub mod table;
}

use send::table::Table;

fuzz_target!(|text: &str| {
    for (columns, delimiter) in [(&["id", "a.b"][..], None), (&["."], None), (&["id"], Some(b';'))] {
        let names = columns.iter().map(ToString::to_string).collect();
        let Ok(table) = Table::new(text.into(), names, delimiter) else { continue };
        let mut last_number = 0;
        for row in table.rows().flatten() {
            assert!(row.number > last_number && row.cells.len() == columns.len());
            last_number = row.number;
            for cell in row.cells {
                serde_json::from_str::<IgnoredAny>(&cell.json()).unwrap();
            }
        }
    }
});
