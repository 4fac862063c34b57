use super::{Paste, PasteError, PastedResponse};
use crate::signal::testing::{NOW, headers};

const BODY: &str = r#"{"message":"slow down"}"#;

fn response(text: &str) -> PastedResponse {
    match Paste::parse(text, NOW) {
        Ok(Paste::Response(response)) => response,
        other => panic!("{text:?} gave {other:?}"),
    }
}

fn refusal() -> PastedResponse {
    PastedResponse { status: Some(429), headers: headers(&["retry-after: 7"]), body: BODY.to_owned() }
}

#[test]
fn line_endings_and_layout_do_not_matter() {
    let text = format!("HTTP/1.1 429 Too Many Requests\nRetry-After: 7\n\n{BODY}\n");
    for ending in ["\n", "\r\n", "\r", "\r\r\n", " \n", "\n\n"] {
        assert_eq!(response(&text.replace('\n', ending)), refusal(), "{ending:?}");
    }
    assert_eq!(response(&format!("\u{feff}```\n$ curl -i https://a.example\n{text}```")), refusal());
    assert_eq!(response(&format!("  HTTP/2 429\n  retry-after:\n  7\n{BODY}")), refusal());
    assert_eq!(response(&format!(":status: 429\nretry-after: 7\n\n{BODY}")), refusal());
}

#[test]
fn the_last_of_several_responses_counts() {
    for earlier in [
        "HTTP/1.1 100 Continue\r\n\r\n",
        "HTTP/1.1 200 Connection established\r\n\r\n",
        "HTTP/1.1 302 Found\r\nRetry-After: 99\r\n\r\nMoved.\r\n",
    ] {
        assert_eq!(response(&format!("{earlier}HTTP/2 429 \r\nretry-after: 7\r\n\r\n{BODY}")), refusal());
    }
}

#[test]
fn verbose_output_loses_its_request_and_remarks() {
    let text = format!(
        "*   Trying 127.0.0.1:80...\n> GET / HTTP/1.1\n> Retry-After: 1\n>\n< HTTP/1.1 302 Found\n< Location: /b\n<\n\
         * Issue another request\n> GET /b HTTP/1.1\n>\n\r  0  0 --:--:-- --:--:--  0< HTTP/1.1 429 Slow\n\
         * a remark\n< Retry-After: 7\n< \n{{ [23 bytes data]\n{BODY}* Connection #0 to host a left intact\n"
    );
    assert_eq!(response(&text), refusal());
    assert_eq!(response("< Retry-After: 7\n").headers, refusal().headers);
}

#[test]
fn a_body_is_not_mistaken_for_more_of_the_head() {
    for body in ["Error: too fast", "The upstream said\nHTTP/1.1 500 Oops"] {
        let response = response(&format!("HTTP/1.1 429 Slow\nRetry-After: 7\n\n{body}"));
        assert_eq!(response, PastedResponse { body: body.to_owned(), ..refusal() });
    }
}

#[test]
fn parts_of_a_response_have_no_status() {
    assert_eq!(response("Retry-After: 7"), PastedResponse { status: None, body: String::new(), ..refusal() });
    assert_eq!(response(BODY), PastedResponse { body: BODY.to_owned(), ..PastedResponse::default() });
    assert_eq!(response(r#""api";r=5;t=9"#).headers, headers(&[r#"ratelimit: "api";r=5;t=9"#]));
}

#[test]
fn a_lone_time_is_measured_from_now() {
    for text in [
        "130",
        "2m10s",
        "1790235010\n",
        "1790235010000",
        "2026-09-24T07:30:10Z",
        "Thu, 24 Sep 2026 07:30:10 GMT",
    ] {
        let Ok(Paste::Time(reset)) = Paste::parse(text, NOW) else { panic!("{text}") };
        assert_eq!(reset.after.as_secs(), 130, "{text}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    let error = |text: &str| Paste::parse(text, NOW).unwrap_err();
    assert_eq!(error(" \n"), PasteError::Empty);
    assert_eq!(error("hello there"), PasteError::NoResponse);
    assert_eq!(
        error("HTTP/2 429\nRetry-After 7"),
        PasteError::NotAHeader { line: 2, text: "Retry-After 7".to_owned() }
    );
    assert_eq!(error(&"a: b\n".repeat(40_000)), PasteError::TooManyHeaders);
}
