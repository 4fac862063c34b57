//! The input is a file for `paceline send`: text or a workbook.

#![no_main]
#![allow(dead_code)]

use libfuzzer_sys::fuzz_target;
use serde::de::IgnoredAny;

#[path = "../../crates/paceline-cli/src/commands/send"]
mod send {
    pub mod number;
    pub mod row;
    pub mod scratch;
    pub mod table;
}

use send::scratch::Scratch;
use send::table::{Options, Table};

fuzz_target!(|bytes: &[u8]| {
    let scratch = Scratch { folder: std::env::temp_dir() };
    for (columns, delimiter) in [(&["id", "a.b"][..], None), (&["."], None), (&["id"], Some(b';'))] {
        let names = columns.iter().map(ToString::to_string).collect();
        let options = Options { delimiter, keep_columns: true, ..Options::default() };
        let Ok(table) = Table::open(bytes, names, &options, &scratch) else { continue };
        let mut last_number = 0;
        let _ = table.read(&mut |row| {
            let Ok(row) = row else { return Ok(()) };
            assert!(row.number > last_number && row.cells.len() == columns.len());
            last_number = row.number;
            for cell in row.cells {
                serde_json::from_str::<IgnoredAny>(&cell.json()).unwrap();
            }
            Ok(())
        });
    }
});
