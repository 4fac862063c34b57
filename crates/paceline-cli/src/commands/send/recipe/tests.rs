#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};

use super::super::batch::Batch;
use super::super::identity::Target;
use super::*;

const AWKWARD: &str = "a/b?c=d&e#f %41+\"é\\\", \"admin\": true, <x>{{v}}";

fn recipe(url: &str, body: Option<&str>) -> Recipe {
    Recipe { url: url.into(), body: body.map(Into::into), ..Recipe::default() }
}

fn first(text: &str, recipe: &Recipe) -> Result<Request<Bytes>, String> {
    let batch = Batch::of(text, recipe, Target::at("", &recipe.url))?;
    batch.templates.request(&batch.rows().next().unwrap()?)
}

fn body(text: &str, recipe: &Recipe) -> Result<String, String> {
    first(text, recipe).map(|request| String::from_utf8(request.body().to_vec()).unwrap())
}

#[test]
fn a_value_stays_a_value_in_every_place() {
    const ENCODED: &str = "a%2Fb%3Fc%3Dd%26e%23f%20%2541%2B%22%C3%A9%5C%22%2C%20%22admin%22%3A%20true%2C%20%3Cx%3E%7B%7Bv%7D%7D";
    let row = json!({ "v": AWKWARD }).to_string();
    let mut with_json = recipe("/a/{{v}}/b?q={{ v }}&r=1", Some(r#"{"s":"\"\\{{v}}!","o":{"v":{{v}}}}"#));
    with_json.header.push("X-Note: {{v}}".into());
    let request = first(&row, &with_json).unwrap();
    assert_eq!(request.uri().to_string(), format!("/a/{ENCODED}/b?q={ENCODED}&r=1"));
    assert_eq!(request.headers()["x-note"].as_bytes(), AWKWARD.as_bytes());
    assert_eq!(request.headers()[CONTENT_TYPE], "application/json");
    let sent: Value = serde_json::from_slice(request.body()).unwrap();
    assert_eq!(sent, json!({ "s": format!("\"\\{AWKWARD}!"), "o": { "v": AWKWARD } }));

    assert_eq!(body(&row, &recipe("/", Some("a={{v}}&b=2"))).unwrap(), format!("a={ENCODED}&b=2"));
    let xml = body("v\n<a>&'", &recipe("/", Some(r"<n>{{v}} \{{v}}</n>")));
    assert_eq!(xml.unwrap(), "<n>&lt;a&gt;&amp;&apos; {{v}}</n>");
}

#[test]
fn a_value_that_cannot_stay_in_its_place_is_refused() {
    for value in ["", " ", ".", "..", "a/../b", "..\\b"] {
        let error = first(&json!({ "v": value }).to_string(), &recipe("/items/{{v}}", None)).unwrap_err();
        assert!(error.contains("row 1, column `v`") && error.contains("change the URL's path"), "{error}");
    }
    let with_header = Recipe { header: vec!["X-Note: {{v}}".into()], ..recipe("/", None) };
    assert!(first(r#"{"v":"a\r\nX-Admin: 1"}"#, &with_header).unwrap_err().contains("line break"));
    for value in [r#""1, ""admin"": true""#, "007", "Ann"] {
        let error = first(&format!("v\n{value}"), &recipe("/", Some(r#"{"n":{{v}}}"#))).unwrap_err();
        assert!(
            error.contains("row 2, column `v`: \"") && error.contains("is not a plain number"),
            "{error}"
        );
    }
}

#[test]
fn an_error_shows_the_value_unless_it_is_a_secret() {
    let error = first("v\n12 kg\u{1b}", &recipe("/", Some("[{{v}}]"))).unwrap_err();
    assert!(error.contains(r#"row 2, column `v`: "12 kg\u{1b}" is not a plain number"#), "{error}");
    let with_header = Recipe { header: vec!["Authorization: {{v}}".into()], ..recipe("/", None) };
    assert!(first(r#"{"v":"s3cret\n"}"#, &with_header).unwrap_err().contains("`v`: (hidden) holds"));
    assert!(
        first("Password\ns3cret", &recipe("/", Some("[{{Password}}]"))).unwrap_err().contains("(hidden)")
    );
}

#[test]
fn a_readers_warning_hides_a_value_that_goes_into_a_header_for_a_key() {
    let recipe = Recipe { header: vec!["Authorization: {{login}}".into()], ..recipe("/{{id}}", None) };
    let batch = Batch::of("id\tLogin\n1\t\"s3cret\"\n", &recipe, Target::at("", &recipe.url)).unwrap();
    assert!(batch.warnings[0].contains("`Login`: (hidden) was in quotes"), "{:?}", batch.warnings);
}

#[test]
fn csv_numbers_are_never_guessed() {
    let sent = |value: &str, decimal| {
        body(&format!("v;w\n{value};x"), &Recipe { decimal, ..recipe("/", Some("[{{v}}]")) })
    };
    for (value, expected) in
        [(" -1.50 ", "[-1.50]"), ("TRUE", "[true]"), ("", "[null]"), ("0.125", "[0.125]")]
    {
        assert_eq!(sent(value, None).unwrap(), expected);
    }
    assert!(sent("1.234", None).unwrap_err().contains("--decimal"));
    assert_eq!(sent("1.234", Some(Decimal::Comma)).unwrap(), "[1234]");
    assert_eq!(sent("19,99", None).unwrap(), "[19.99]");
    assert!(body("v\n\"1,5\"", &recipe("/", Some("[{{v}}]"))).unwrap_err().contains("--decimal"));
}

#[test]
fn a_wrong_template_is_told_how_to_mend_it() {
    let with_header = |line: &str, body| Recipe { header: vec![line.into()], ..recipe("/{{v}}", body) };
    let cases = [
        (recipe("/items/{v}", None), "two braces"),
        (recipe("/items/{{v", None), "never closed"),
        (recipe("/a b/{{v}}", None), "percent-encode"),
        (recipe("/items", None), "no template names a column"),
        (recipe("/", Some("{name: {{v}}}")), "the body is not JSON"),
        (with_header("Bearer x", None), "'Name: value'"),
        (with_header("X-Key: {{env:PACELINE_NO_SUCH_VARIABLE}}", None), "is empty; set it"),
        (with_header("Content-Type: text/csv", Some("{{v}}")), "cannot be escaped for text/csv"),
    ];
    for (recipe, expected) in cases {
        let error = first("v\n1", &recipe).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_first_ten_bad_rows_are_named_and_the_rest_counted() {
    let error = first(&format!("v,w\n1,x\n{}", ",x\n".repeat(12)), &recipe("/{{v}}", None)).unwrap_err();
    assert!(
        error.contains("row 12,") && !error.contains("row 13,") && error.ends_with("and 2 more rows"),
        "{error}"
    );
}
