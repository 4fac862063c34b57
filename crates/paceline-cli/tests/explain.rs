//! `paceline explain`, through the binary.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const NOW: &str = "2026-09-24T07:28:00Z";

/// Invented responses with model-labelled expectations; see data/README.md.
const CASES: &str = include_str!("data/signals.jsonl");

const SPENT: &str = "HTTP/2 403\r\nx-ratelimit-limit: 5000\r\nx-ratelimit-remaining: 0\r\n\
    x-ratelimit-reset: 1790235010\r\nx-ratelimit-resource: core\r\n\r\n{\"message\":\"API rate limit exceeded\"}";

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.args(["explain", "--now", NOW]).args(args).env("TZ", "Europe/Berlin");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A wrong call ends the command before it reads its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    child.wait_with_output().unwrap()
}

fn text(args: &[&str], input: impl AsRef<[u8]>) -> String {
    let output = run(args, input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn report(args: &[&str], input: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&text(&[&["--json"], args].concat(), input)).unwrap()
}

fn failure(args: &[&str], input: &str) -> (i32, String) {
    let output = run(args, input);
    assert_eq!(output.stdout, b"");
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn as_curl_prints(case: &Value) -> String {
    let mut response = format!("HTTP/1.1 {} Status\r\n", case["status"]);
    for header in case["headers"].as_array().unwrap() {
        response += &format!("{}: {}\r\n", header[0].as_str().unwrap(), header[1].as_str().unwrap());
    }
    response + "\r\n" + case["body"].as_str().unwrap()
}

/// The parts that a case labels, to the millisecond, with quotas in any order.
fn labelled_parts(report: &Value) -> String {
    let figures =
        |quota: &Value| ["limit", "remaining", "reset_s", "window_s"].map(|key| quota[key].as_f64());
    let mut quotas: Vec<_> =
        report["quotas"].as_array().unwrap().iter().map(|quota| format!("{:.3?}", figures(quota))).collect();
    quotas.sort();
    let retryable = report["retryable"].as_bool().filter(|_| report["throttled"] == true);
    format!("{} {retryable:?} {:.3?} {quotas:?}", report["throttled"], report["wait_s"].as_f64())
}

#[test]
fn every_case_is_read_as_labelled() {
    assert_eq!(CASES.lines().count(), 192);
    for line in CASES.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        assert_eq!(case["now"], NOW);
        let (response, expected) = (as_curl_prints(&case), labelled_parts(&case["expect"]));
        let with_preset = report(&["--preset", case["provider"].as_str().unwrap()], &response);
        assert_eq!(labelled_parts(&with_preset), expected, "{} with its preset", case["id"]);
        if case["needs_preset"] == false {
            assert_eq!(labelled_parts(&report(&[], &response)), expected, "{}", case["id"]);
        }
    }
}

#[test]
fn every_preset_loads() {
    for name in paceline_core::signal::preset_names() {
        assert_eq!(report(&["--preset", name], "HTTP/2 429\nretry-after: 1")["wait_s"], 1.0, "{name}");
    }
}

#[test]
fn a_refusal_is_explained_in_words() {
    let expected = r#"403 Forbidden: throttled by a rate limit
  Limit hit   default
  Bucket      core
  Wait        2m 10s, until the empty quota resets
  Until       2026-09-24 07:30:10 UTC (2026-09-24 09:30:10 CEST local)

Quota default
  Left        0 of 5000 requests
  Resets      in 2m 10s, at 2026-09-24 07:30:10 UTC (2026-09-24 09:30:10 CEST local)

Body
  {
    "message": "API rate limit exceeded"
  }

What Paceline would do
  Any call    defer, and tell the caller to come back in 2m 10s: "#;
    let explained = text(&[], SPENT);
    assert!(explained.starts_with(expected), "{explained}");
}

#[test]
fn a_quota_in_json_has_its_name_and_unit() {
    let quota = json!({
        "name": "default", "unit": "requests", "limit": 5000, "remaining": 0,
        "reset_s": 130.0, "reset_at": "2026-09-24T07:30:10Z", "window_s": null, "refill_per_s": null,
    });
    assert_eq!(report(&[], SPENT)["quotas"], json!([quota]));
}

#[test]
fn a_read_and_a_write_may_end_differently() {
    let report = report(&[], "HTTP/1.1 503 Service Unavailable\nRetry-After: 4");
    assert_eq!((&report["read"]["outcome"], &report["read"]["wait_s"]), (&json!("retry"), &json!(4.0)));
    assert_eq!(report["write"]["outcome"], "review");
}

#[test]
fn a_penalty_is_what_paceline_would_do_and_not_what_the_response_says() {
    let report = report(&["--preset", "airtable"], "HTTP/2 429");
    assert_eq!((&report["wait_s"], &report["read"]["wait_s"]), (&Value::Null, &json!(30.0)));
}

#[test]
fn the_providers_advice_not_to_retry_is_obeyed() {
    assert_eq!(report(&[], "HTTP/2 429\nx-should-retry: false")["retryable"], false);
}

#[test]
fn every_form_of_a_paste_gives_the_same_report() {
    let (head, body) = SPENT.split_once("\r\n\r\n").unwrap();
    let verbose = format!(
        "* Connected\n> GET / HTTP/2\n>\n< {}\n< \n{body}* Connection #0 left intact\n",
        head.replace('\n', "\n< ")
    );
    let expected = report(&[], SPENT);
    for paste in [
        SPENT.replace('\r', ""),
        format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 301 Moved\r\nLocation: /b\r\n\r\n{SPENT}"),
        format!("$ curl -i https://api.example\n{SPENT}"),
        verbose,
    ] {
        assert_eq!(report(&[], &paste), expected, "{paste}");
    }
}

#[test]
fn a_missing_status_is_guessed_aloud_or_given() {
    let guessed = report(&[], "Retry-After: 30");
    assert_eq!(
        (&guessed["status"], &guessed["throttled"], &guessed["wait_s"]),
        (&Value::Null, &json!(true), &json!(30.0))
    );
    assert!(guessed["notes"][0].as_str().unwrap().contains("read as a 429"));
    assert_eq!(report(&[], "X-RateLimit-Remaining: 5")["throttled"], false);
    assert_eq!(report(&[], r#"{"__type":"ThrottlingException"}"#)["throttled"], true);
    assert_eq!(report(&["--status", "503"], "Retry-After: 30")["throttled"], false);
}

#[test]
fn a_lone_value_is_explained() {
    assert_eq!(
        text(&[], "1790235010\n"),
        "in 2m 10s, at 2026-09-24 07:30:10 UTC (2026-09-24 09:30:10 CEST local)\n"
    );
    assert!(text(&[], "Thu, 24 Sep 2026 07:27:00 GMT").starts_with("1m ago"));
    assert_eq!(report(&[], "6m0s")["wait_until"], "2026-09-24T07:34:00Z");
    assert_eq!(report(&[], r#""api";r=5;t=9"#)["quotas"][0]["remaining"], 5);
}

#[test]
fn an_old_response_is_measured_from_its_date() {
    let explained = text(&[], "HTTP/2 429\ndate: Thu, 24 Sep 2026 06:28:00 GMT\nretry-after: 30");
    assert!(
        explained.contains("Until       2026-09-24 06:28:30 UTC") && explained.contains("1h ago"),
        "{explained}"
    );
}

#[test]
fn a_response_and_a_preset_may_be_files() {
    let folder = tempfile::tempdir().unwrap();
    let (response, preset) = (folder.path().join("response.txt"), folder.path().join("own.toml"));
    std::fs::write(&response, "HTTP/1.1 420 Calm\nX-Pause: 1500").unwrap();
    let dialect = "[dialect]\nrules = [{ status = 420, means = 'throttled' }]\nwaits = [{ at = 'header:X-Pause', time_unit = 'ms' }]";
    std::fs::write(&preset, dialect).unwrap();
    let report = report(&[response.to_str().unwrap(), "--preset", preset.to_str().unwrap()], "");
    assert_eq!((&report["throttled"], &report["wait_s"]), (&json!(true), &json!(1.5)));
}

#[test]
fn a_providers_text_cannot_steer_the_terminal() {
    for body in ["\u{1b}]0;title\u{7} \u{9b}2J \u{202e}", r#"{"a":"\u001b[2J \u009b2J \u202e"}"#] {
        let explained = text(&[], format!("HTTP/2 429\nretry-after: \u{9b}1m\n\n{body}"));
        assert!(explained.contains("\\u009b2J \\u202e"), "{explained}");
        assert!(!explained.contains(|c: char| c.is_control() && c != '\n'), "{explained:?}");
    }
}

#[test]
fn a_compressed_body_is_pointed_out() {
    let explained = text(&[], b"HTTP/2 403\r\ncontent-encoding: gzip\r\n\r\n\x1f\x8b\x08\0\0\0");
    assert!(explained.contains("Run curl with --compressed") && !explained.contains("Body"), "{explained}");
}

#[test]
fn mistakes_name_their_remedy_and_set_the_exit_status() {
    for (args, input, status, remedy) in [
        (&[][..], "", 1, "as `curl -i` prints it"),
        (&[], "HTTP/2 429\nRetry-After 7", 1, "line 2 is not a header"),
        (&["--preset", "githb"], SPENT, 2, "did you mean `github`"),
        (&["no-such-file.txt"], "", 2, "cannot read no-such-file.txt"),
    ] {
        let (code, message) = failure(args, input);
        assert!(code == status && message.contains(remedy), "{code}: {message}");
    }
}
