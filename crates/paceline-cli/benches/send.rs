//! How the time and memory of `paceline send` grow with a file, measured on the real binary.
//!
//! `cargo bench -p paceline-cli --bench send -- [ROWS]`
//!
//! Each row is a PUT to a stub on loopback that has no limit. Each file is sent at a tenth of ROWS and at ROWS.
//! Then the run is started again under its id, which reads its whole record and sends nothing.

#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::Instant;

use paceline_stub::Stub;

use crate::support::{Folder, Provider, ms};

const BODY: &str = r#"{"name":"{{name}}","price":{{price}}}"#;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let rows = std::env::args().skip(1).find(|arg| arg != "--bench");
    let rows: u32 = rows.map_or(1_000_000, |rows| rows.parse().expect("ROWS is a number"));
    for file in ["rows.csv", "rows.jsonl", "rows.json", "rows.xlsx"] {
        let (small, large) = (measure(file, rows / 10).await, measure(file, rows).await);
        for (step, (small, large)) in ["send", "resume"].into_iter().zip(small.into_iter().zip(large)) {
            println!(
                "{file:10} {step:6} {:5.1} s -> {:5.1} s ({:.1} times), peak {:.1} MiB -> {:.1} MiB ({:.2} times)",
                small.seconds,
                large.seconds,
                large.seconds / small.seconds,
                small.peak_mib,
                large.peak_mib,
                large.peak_mib / small.peak_mib,
            );
        }
    }
}

struct Cost {
    seconds: f64,
    peak_mib: f64,
}

async fn measure(file: &str, rows: u32) -> [Cost; 2] {
    let (provider, folder) = (Provider::start(Stub::builder()).await, Folder::new());
    write_file(&folder, file, rows);
    let url = format!("{}/items/{{{{sku}}}}", provider.url());
    let args = ["send", file, "--url", &url, "-X", "PUT", "--body", BODY, "--run-id", "bench", "--quiet"];
    let costs = [run(&folder, &args).await, run(&folder, &args).await];
    assert_eq!(provider.effects(), u64::from(rows));
    costs
}

async fn run(folder: &Folder, args: &[&str]) -> Cost {
    let began = Instant::now();
    let mut child = folder.paceline().args(args).arg("--keep-columns").stdout(Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0.0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        peak_kib = peak.map_or(peak_kib, |kib| kib.parse().unwrap());
        tokio::time::sleep(ms(10)).await;
    }
    assert!(child.wait().unwrap().success());
    Cost { seconds: began.elapsed().as_secs_f64(), peak_mib: peak_kib / 1024.0 }
}

fn write_file(folder: &Folder, file: &str, rows: u32) {
    let items = (1..=rows).map(|row| (row, format!("SKU-{row:08}"), format!("Item {row}, black"), row % 997));
    let mut out = BufWriter::new(File::create(folder.path(file)).unwrap());
    if file.ends_with(".xlsx") {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        let sheet = workbook.add_worksheet();
        sheet.write_row(0, 0, ["sku", "name", "price"]).unwrap();
        for (row, sku, name, price) in items {
            sheet.write_row(row, 0, [sku, name]).unwrap().write(row, 2, price).unwrap();
        }
        return workbook.save_to_writer(out).unwrap();
    }
    for (row, sku, name, price) in items {
        let object = serde_json::json!({ "sku": sku, "name": name, "price": price });
        let written = match (file, row) {
            ("rows.csv", 1) => writeln!(out, "sku,name,price\n{sku},\"{name}\",{price}"),
            ("rows.csv", _) => writeln!(out, "{sku},\"{name}\",{price}"),
            ("rows.jsonl", _) => writeln!(out, "{object}"),
            (_, 1) => write!(out, "[{object}"),
            _ => write!(out, ",{object}{}", if row == rows { "]" } else { "" }),
        };
        written.unwrap();
    }
}
