//! Files as people have them. Each is named `rows.csv`, since its content says what it is.

use std::fs::File;

use paceline_stub::Stub;
use serde_json::{Value, json};

use crate::support::{Folder, Provider, ms};
use crate::{Sending, column, rows, send};

const DRY_RUN: [&str; 4] = ["--url", "http://127.0.0.1:9/{{sku}}", "--dry-run", "--json"];

#[tokio::test]
async fn an_old_workbook_is_read_from_a_file_or_from_standard_input() {
    let folder = Folder::new();
    folder.write("rows.csv", include_bytes!("stock.xls"));
    let args =
        [&DRY_RUN[..], &["--body", r#"["{{name}}",{{price}},"{{updated}}"]"#, "--decimal", "comma"]].concat();
    let output = send(&folder, &args).await;
    assert_eq!(column(&output, "url")[0], "http://127.0.0.1:9/00123");
    let second: Value = serde_json::from_str(column(&output, "body")[1].as_str().unwrap()).unwrap();
    assert_eq!(second, json!(["Café table large", 8.25, "2026-11-15"]));

    let input = File::open(folder.path("rows.csv")).unwrap();
    let piped = crate::Output::of(folder.paceline().args(["send", "-"]).args(args).stdin(input));
    assert_eq!(piped.stdout, output.stdout);
}

#[tokio::test]
async fn an_empty_file_is_an_error_and_mangled_values_get_warnings_that_show_them() {
    let folder = Folder::new();
    folder.write("rows.csv", "");
    let output = send(&folder, &DRY_RUN).await;
    assert!(output.status == Some(2) && output.stderr.contains("rows.csv: it is empty"), "{output:?}");

    folder.write("rows.csv", "sku,n,unused\n4.00638E+12,1,#REF!\n#N/A,2,\nA-3 ,,\n");
    let output = send(&folder, &[&DRY_RUN[..], &["--body", "n={{n}}"]].concat()).await;
    let warnings: Vec<_> = output.stderr.lines().filter_map(|line| line.strip_prefix("warning: ")).collect();
    let starts = [
        "row 2, column `sku`: \"4.00638E+12\"",
        "row 3, column `sku`: \"#N/A\"",
        "row 4, column `sku`: \"A-3 \"",
        "row 4, column `n`: \"\" is empty",
    ];
    assert_eq!((output.status, warnings.len()), (Some(0), starts.len()), "{output:?}");
    assert!(warnings.iter().zip(starts).all(|(warning, start)| warning.starts_with(start)), "{warnings:?}");
}

#[tokio::test]
async fn a_first_run_needs_no_temporary_folder_and_warns_of_a_null_that_becomes_text() {
    let folder = Folder::new();
    folder.write("rows.csv", r#"[{"sku":"A","name":null,"n":null}]"#);
    let mut command = folder.paceline();
    command.env("TMPDIR", folder.path("missing"));
    let args = [&DRY_RUN[..], &["--body", r#"["{{name}}",{{n}}]"#]].concat();
    let output = Sending::start_with(command, &args).end().await;
    assert_eq!(output.stderr, "warning: row 1, column `name`: \"\" is empty\n1 of 1 rows would be sent\n");
}

#[tokio::test]
async fn what_was_checked_is_sent_though_the_file_is_overwritten_meanwhile() {
    let (provider, folder) = (Provider::start(Stub::builder().latency(ms(5))).await, rows(3000));
    let url = format!("{}/{{{{id}}}}", provider.url());
    let sending = Sending::start(&folder, &["--url", &url, "--json", "--limit", "100000/s"]);
    provider.wait_for_arrivals(1).await;
    folder.write("rows.csv", "id\nother\n".repeat(3000));
    let ids: Vec<_> = column(&sending.end().await, "input").iter().map(|input| input["id"].clone()).collect();
    assert_eq!(ids, (1..=3000).map(|id| id.to_string()).collect::<Vec<_>>());
    assert!(provider.arrivals().len() == 3000 && !provider.targets().contains(&"/other".into()));
}
