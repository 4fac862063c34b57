#![allow(clippy::unwrap_used)]

use paceline_core::config::Settings;

use super::*;

const ONLY_429: &str = r#"
max_wait = "300s"
retry = { statuses = [429], attempts = 4, base = "2s", cap = "60s" }
"#;

fn now() -> Timestamp {
    "2026-03-01T12:00:00Z".parse().unwrap()
}

fn rules(toml: &str) -> Rules {
    Settings::parse(toml).unwrap().into_rules(toml, &|_| Err(String::new())).unwrap()
}

fn ask_with(rules: &Rules, random: f64, question: &Value) -> Value {
    let question = Question::parse(question.to_string().as_bytes()).unwrap();
    answer(&question, &decide(&question, Some(rules), now(), random), now())
}

#[track_caller]
fn assert_decides(toml: &str, question: Value, outcome: &str, wait: f64) {
    let answer = ask_with(&rules(toml), 0.0, &question);
    assert_eq!((&answer["outcome"], &answer["waitSeconds"]), (&json!(outcome), &json!(wait)), "{question}");
}

#[test]
fn four_attempts_wait_two_four_and_eight_seconds_and_then_stop() {
    for (attempt, outcome, wait) in
        [(1, "retry", 2.0), (2, "retry", 4.0), (3, "retry", 8.0), (4, "stop", 0.0)]
    {
        assert_decides(
            ONLY_429,
            json!({ "status": 429, "method": "POST", "attempt": attempt }),
            outcome,
            wait,
        );
    }
}

#[test]
fn the_cap_holds_backoff_and_never_a_stated_wait() {
    let patient = ONLY_429.replace("attempts = 4", "attempts = 50");
    for (attempt, wait) in [(5, 32.0), (6, 60.0), (49, 60.0)] {
        assert_decides(&patient, json!({ "status": 429, "attempt": attempt }), "retry", wait);
    }
    assert_decides(ONLY_429, json!({ "status": 429, "headers": { "Retry-After": "120" } }), "retry", 120.0);
}

#[test]
fn a_wait_over_the_maximum_is_deferred_whole() {
    let question =
        |wait: u32| json!({ "status": 429, "headers": { "Retry-After": wait }, "jobId": "order-17" });
    assert_decides(ONLY_429, question(300), "retry", 300.0);
    assert_decides(ONLY_429, question(301), "defer", 301.0);
    let expected = json!({
        "outcome": "defer",
        "waitSeconds": 3600.0,
        "notBefore": "2026-03-01T13:00:00.000Z",
        "reason": "the wait of 3600 s is over the maximum of 300 s (`max_wait`)",
        "jobId": "order-17",
    });
    assert_eq!(ask_with(&rules(ONLY_429), 0.9, &question(3600)), expected);
}

#[test]
fn only_429_is_retried_so_401_and_503_stop() {
    for (status, method) in [(401, "GET"), (401, "POST"), (503, "GET"), (503, "POST")] {
        for headers in [json!({}), json!({ "Retry-After": "5" })] {
            let question = json!({ "status": status, "method": method, "headers": headers });
            assert_decides(ONLY_429, question, "stop", 0.0);
        }
    }
    assert_decides(ONLY_429, json!({ "status": 201 }), "success", 0.0);
}

#[test]
fn no_mix_of_wait_and_jitter_goes_below_the_providers_minimum() {
    let stated = ["0", "0.0004", "0.503", "1", "7", "59.9999", "60", "61", "299.999", "300", "301", "90000"];
    for (jitter, cap) in [("0%", "60s"), ("10%", "60s"), ("100%", "60s"), ("100%", "2s")] {
        let rules =
            rules(&ONLY_429.replace(r#"cap = "60s""#, &format!("cap = '{cap}', jitter = '{jitter}'")));
        for (text, attempt) in stated.iter().flat_map(|text| (1..4).map(move |attempt| (text, attempt))) {
            let question = json!({ "status": 429, "attempt": attempt, "headers": { "retry-after": text } });
            let minimum: f64 = text.parse().unwrap();
            for random in (0..=20).map(|step| f64::from(step) / 20.0) {
                let answer = ask_with(&rules, random, &question);
                let not_before: Timestamp = answer["notBefore"].as_str().unwrap().parse().unwrap();
                assert!(answer["waitSeconds"].as_f64().unwrap() >= minimum, "{question} {answer}");
                assert!(not_before.duration_since(now()).as_secs_f64() >= minimum, "{question} {answer}");
                assert_eq!(answer["outcome"], if minimum > 300.0 { "defer" } else { "retry" });
            }
        }
    }
}

#[test]
fn an_absurd_wait_is_deferred_and_nonsense_means_backoff() {
    let question = |wait: &str| json!({ "status": 429, "headers": { "Retry-After": wait } });
    assert_eq!(ask_with(&rules(ONLY_429), 1.0, &question(&"9".repeat(30)))["outcome"], "defer");
    for nonsense in ["-1", "NaN", "soon"] {
        assert_decides(ONLY_429, question(nonsense), "retry", 2.0);
    }
}

#[test]
fn a_response_is_read_however_a_workflow_tool_writes_it() {
    let questions = [
        json!({ "statusCode": "429", "attempt": " 2 ", "method": "get", "headers": { "RETRY-AFTER": 7 } }),
        json!({ "status": 429.0, "headers": { ":status": "429", "retry-after": ["7"], "etag": null } }),
        json!({ "status": 429, "headers": r#"{"Retry-After": "7"}"#, "attempt": "", "jobId": null }),
        json!({ "status": 429, "headers": [{ "name": "Retry-After", "value": "7" }], "other": true }),
        json!({ "status": 429, "headers": { "Retry-After": "Sun, 01 Mar 2026 12:00:07 GMT" } }),
        json!({ "status": 429, "body": { "retry_after": 7 } }),
        json!({ "status": 429, "body": r#"{"retry_after": 7}"# }),
    ];
    questions.into_iter().for_each(|question| assert_decides("", question, "retry", 7.0));
}

#[test]
fn a_write_in_doubt_is_repeated_only_where_that_is_said_to_be_safe() {
    let toml = "idempotency = { header = 'Idempotency-Key' }\nroutes = [{ match = 'POST /search', idempotent = true }]";
    for status in [0, 502] {
        assert_decides(toml, json!({ "status": status }), "review", 0.0);
        assert_decides(toml, json!({ "status": status, "method": "POST", "path": "/orders" }), "review", 0.0);
        assert_decides(
            toml,
            json!({ "status": status, "method": "POST", "path": "/search?q=1" }),
            "retry",
            1.0,
        );
        assert_decides(
            toml,
            json!({ "status": status, "method": "POST", "idempotent": "true" }),
            "retry",
            1.0,
        );
        assert_decides(toml, json!({ "status": status, "method": "PUT" }), "retry", 1.0);
        assert_decides(
            toml,
            json!({ "status": status, "method": "PUT", "idempotent": false }),
            "review",
            0.0,
        );
    }
}

#[test]
fn a_wrong_question_is_told_which_field_is_wrong() {
    let cases = [
        ("", "not JSON"),
        ("[]", "one JSON object"),
        ("{}", "`status` is missing"),
        (r#"{"status": "s3cret"}"#, "`status` is wrong"),
        (r#"{"status": 70000}"#, "`status` is wrong"),
        (r#"{"status": 429, "attempt": 0}"#, "from 1"),
        (r#"{"status": 429, "method": "a b"}"#, "`method` is wrong"),
        (r#"{"status": 429, "headers": "[object Object]"}"#, "`headers` is wrong"),
        (r#"{"status": 429, "headers": [1]}"#, "`headers` is wrong"),
    ];
    for (body, expected) in cases {
        let error = Question::parse(body.as_bytes()).err().unwrap();
        assert!(error.contains(expected) && !error.contains("s3cret"), "{body}: {error}");
    }
}
