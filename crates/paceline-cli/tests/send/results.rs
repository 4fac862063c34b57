//! Results that go back into a spreadsheet.

use calamine::{Data, Reader, Xlsx};
use paceline_stub::{Reply, Stub};
use serde_json::json;

use crate::support::{Folder, Provider};
use crate::{Sending, column, send};

const LABEL: &str = "label=/choices/0/message/content";

async fn model_and_tickets() -> (Provider, Folder, String) {
    let provider = Provider::start(Stub::builder().respond(|call| {
        let content = if call.target.ends_with("late") { "=cmd|x".into() } else { "é".repeat(40_000) };
        Reply::status(200)
            .body(json!({ "choices": [{ "message": { "content": content } }], "n": 7 }).to_string())
    }))
    .await;
    let folder = Folder::new();
    folder.write("rows.csv", "ticket,status,text,due\n00123,open,late,-5\n4006381333931,new,broken,+1\n");
    let url = format!("{}/chat?q={{{{text}}}}", provider.url());
    (provider, folder, url)
}

#[tokio::test]
async fn the_inputs_columns_come_first_then_the_extracts_and_none_is_a_formula() {
    let (_provider, folder, url) = model_and_tickets().await;
    let args = ["--url", &url, "--keep-columns", "--extract", LABEL];
    let output = send(&folder, &args).await;
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(output.stdout.as_bytes());
    let lines: Vec<_> =
        reader.records().map(|line| Vec::from_iter(line.unwrap().iter().take(8)).join("|")).collect();
    assert_eq!(lines[0], "ticket|input.status|text|due|label|row|outcome|status");
    assert_eq!(lines[1], "00123|open|late|-5|'=cmd|x|2|success|200");
    assert!(lines[2].starts_with("4006381333931|new|broken|'+1|é"));

    let output = send(&folder, &[&args[..], &["--json"]].concat()).await;
    assert_eq!(column(&output, "label")[0], "=cmd|x");
    assert_eq!(
        column(&output, "input")[0],
        json!({ "ticket": "00123", "status": "open", "text": "late", "due": "-5" })
    );
}

#[tokio::test]
async fn a_workbook_of_results_has_text_as_text() {
    let (_provider, folder, url) = model_and_tickets().await;
    let args = ["--url", &url, "--keep-columns", "--extract", LABEL, "--extract", "n=/n", "--xlsx"];
    let mut sending = Sending::start(&folder, &args);
    assert_eq!(sending.wait().await, Some(0));
    assert!(sending.output.read("err").contains("2 cells were cut"));

    let mut workbook: Xlsx<_> = calamine::open_workbook(sending.output.path("out")).unwrap();
    let sheet = workbook.worksheet_range_at(0).unwrap().unwrap();
    let text = |text: &str| Data::String(text.into());
    assert_eq!(
        sheet[1][..6],
        [text("00123"), text("open"), text("late"), text("-5"), text("=cmd|x"), 7.0.into()]
    );
    assert_eq!((&sheet[2][0], sheet[2][4].to_string().chars().count()), (&text("4006381333931"), 32_767));
}

#[tokio::test]
async fn a_wrong_pointer_is_mended_without_sending_a_row_again() {
    let (provider, folder, url) = model_and_tickets().await;
    let output = send(&folder, &["--url", &url, "--extract", "status=/n"]).await;
    assert!(output.status == Some(2) && output.stderr.contains("choose another name"), "{output:?}");

    let output = send(&folder, &["--url", &url, "--extract", "label=/choices/0/text"]).await;
    assert!(output.stderr.contains("`label` was not found in 2 of the answers"), "{output:?}");
    let id = output.stderr.split_once("--run-id ").unwrap().1.split(',').next().unwrap();
    let output = send(&folder, &["--url", &url, "--extract", LABEL, "--run-id", id, "--json"]).await;
    assert_eq!((&column(&output, "label")[0], provider.arrivals().len()), (&json!("=cmd|x"), 2));
}

#[tokio::test]
async fn dates_and_numbers_from_a_workbook_go_back_as_such() {
    let (provider, folder) = (Provider::echo().await, Folder::new());
    folder.write("rows.csv", include_bytes!("stock.xls"));
    let url = format!("{}/{{{{qty}}}}", provider.url());
    let mut sending = Sending::start(&folder, &["--url", &url, "--keep-columns", "--xlsx"]);
    assert_eq!(sending.wait().await, Some(0));
    assert!(sending.output.read("err").contains("without any leading zeros that its format shows"));
    let mut workbook: Xlsx<_> = calamine::open_workbook(sending.output.path("out")).unwrap();
    let sheet = workbook.worksheet_range_at(0).unwrap().unwrap();
    assert_eq!(sheet[1][2], Data::Float(1234.5));
    assert!(matches!(sheet[1][4], Data::DateTime(day) if day.as_f64() == 46_085.0), "{:?}", sheet[1][4]);
}

#[tokio::test]
async fn redirects_succeed_with_a_warning() {
    let provider = Provider::scripted([Reply::status(302).header("location", "/login")]).await;
    let output =
        send(&crate::rows(2), &["--url", &format!("{}/{{{{id}}}}", provider.url()), "-X", "POST"]).await;
    assert!(
        output.status == Some(0) && output.stderr.contains("1 of the answers were redirects"),
        "{output:?}"
    );
}
