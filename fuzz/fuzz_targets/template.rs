//! The input is a line with a template for `paceline send`, then the value of every column.

#![no_main]
#![allow(dead_code)]

use libfuzzer_sys::fuzz_target;
use serde::de::IgnoredAny;

#[path = "../../crates/paceline-cli/src/commands/send"]
mod send {
    pub mod escape;
    pub mod number;
    pub mod row;
    pub mod template;
}

use send::escape::Place;
use send::number::Decimal;
use send::row::Cell;
use send::template::{Language, Secrets, Template};

fuzz_target!(|input: &str| {
    let (text, value) = input.split_once('\n').unwrap_or((input, ""));
    let marks = [
        (Language::Url, "/?&=# "),
        (Language::All(Place::Query), "&="),
        (Language::All(Place::Header), "\r\n"),
        (Language::All(Place::Xml), "<>\"'"),
    ];
    for (language, marks) in marks {
        let Some(filled) = fill(text, language, ["null", value], Decimal::Point) else { continue };
        let [plain, given] = filled.map(|text| text.replace(|c| !marks.contains(c), ""));
        assert_eq!(plain, given, "a value changed the structure around it");
    }
    for decimal in [Decimal::Point, Decimal::Comma, Decimal::LikelyPoint, Decimal::Unsure] {
        let Some(filled) = fill(text, Language::Json, ["null", value], decimal) else { continue };
        let [plain, given] = filled.map(|text| serde_json::from_str::<IgnoredAny>(&text).is_ok());
        assert!(given || !plain, "a value broke the JSON around it");
    }
});

fn fill(text: &str, language: Language, values: [&str; 2], decimal: Decimal) -> Option<[String; 2]> {
    let mut columns = Vec::new();
    let template = Template::parse(text, language, &mut columns).ok()?;
    let [first, second] = values
        .map(|value| template.fill(&vec![Cell::Text(value.into()); columns.len()], decimal, Secrets::Hidden));
    Some([first.ok()?, second.ok()?])
}
