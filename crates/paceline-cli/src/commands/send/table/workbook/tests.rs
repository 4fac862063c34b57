#![allow(clippy::unwrap_used)]

use std::io::{Cursor, Write};

use rust_xlsxwriter::{Format, Workbook};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::super::Options;
use super::super::tests::{read_with, rows};

fn read(bytes: &[u8], columns: &[&str]) -> Result<Vec<String>, String> {
    read_with(bytes, columns, &Options::default())
}

/// Each sheet is a name and lines of cells between commas. One whose name starts with a dot is hidden.
fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    let mut workbook = Workbook::new();
    for (name, text) in sheets {
        let sheet = workbook.add_worksheet().set_name(*name).unwrap().set_hidden(name.starts_with('.'));
        for (row, line) in (0..).zip(text.lines()) {
            sheet.write_row(row, 0, line.split(',')).unwrap();
        }
    }
    workbook.save_to_buffer().unwrap()
}

fn zipped(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in parts {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// An .xlsx as a script might write it, with the header `v` and then these rows.
fn with_rows(xml: &str, text: &str) -> Vec<u8> {
    let relation = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>"#)
    };
    let header = r#"<row><c t="inlineStr"><is><t>v</t></is></c></row>"#;
    zipped(&[
        ("_rels/.rels", &relation("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="S" r:id="a"/></sheets></workbook>"#),
        ("xl/_rels/workbook.xml.rels", &relation("worksheet", "worksheets/s.xml")),
        ("xl/sharedStrings.xml", &format!("<sst><si><t>{text}</t></si></sst>")),
        ("xl/worksheets/s.xml", &format!("<worksheet><sheetData>{header}{xml}</sheetData></worksheet>")),
    ])
}

fn number(value: f64, format: &str) -> Result<String, String> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write(0, 0, "v").unwrap();
    sheet.write_with_format(1, 0, value, &Format::new().set_num_format(format)).unwrap();
    Ok(rows(&workbook.save_to_buffer().unwrap(), &["v"], &Options::default())?.0[0].cells[0].json())
}

#[test]
fn numbers_stay_whole_and_dates_are_iso_8601() {
    let cases = [
        (4_006_381_333_931.0, "General", "4006381333931"),
        (9_007_199_254_740_991.0, "0.00E+00", "9007199254740991"),
        (1.234_567_890_123_45e18, "General", "1234567890123450000"),
        (0.1 + 0.2, "General", "0.3"),
        (-0.000_000_1, "General", "-0.0000001"),
        (0.15, "0%", "0.15"),
        (1234.5, "#,##0.00 \"days\"", "1234.5"),
        (123.0, "00000", "\"00123\""),
        (123_456.0, "00000;@", "\"123456\""),
        (21_341_234.0, r"00000\-0000", "\"02134-1234\""),
        (1234.0, "\"SKU-\"00000", "\"SKU-01234\""),
        (612_345_678.0, "0#\" \"##\" \"##\" \"##\" \"##", "\"06 12 34 56 78\""),
        (5.0, "0 \"kg\"", "5"),
        (5.0, "00.00", "5"),
        (46_085.0, "dd/mm/yyyy", "\"2026-03-04\""),
        (46_085.0, "yyyy-mm-dd hh:mm", "\"2026-03-04T00:00:00\""),
        (46_085.572_916_666_664, "m/d/yy", "\"2026-03-04T13:45:00\""),
        (0.572_916_666_666_666_6, "h:mm AM/PM", "\"13:45:00\""),
        (1.520_833_333_333_333_3, "[h]:mm", "\"PT36H30M\""),
    ];
    for (value, format, expected) in cases {
        assert_eq!(number(value, format).unwrap(), expected, "{format}");
    }
    for (value, cause) in [(-1.0, "is none"), (0.0, "is none"), (4e12, "is none")] {
        assert!(number(value, "yyyy-mm-dd").unwrap_err().contains(cause), "{value}");
    }
}

#[test]
fn a_value_that_is_not_known_is_refused_where_it_is_sent() {
    let cases = [
        ("<c><v>1234567890123456789</v></c>", "row 2, column `v`: \"1234567890123456800\" has more digits"),
        ("<c><f>1+1</f><v/></c>", "row 2, column `v`: \"\" is a formula whose result was never stored"),
    ];
    for (cell, expected) in cases {
        let error = read(&with_rows(&format!("<row>{cell}</row>"), ""), &["v"]).unwrap_err();
        assert!(error.contains(expected), "{error}");
        let beside = with_rows(&format!("<row><c><f>1+1</f><v>2</v></c>{cell}</row>"), "");
        assert_eq!(read(&beside, &["v"]).unwrap(), ["2:2"]);
    }
}

#[test]
fn rows_have_the_numbers_of_the_sheet_and_text_keeps_its_zeros() {
    let bytes = workbook(&[("Stock", "March\n\n,ID,name\n,007,Ann,,a note\n\n,,,,another\n,008")]);
    assert_eq!(read(&bytes, &["id", "name"]).unwrap(), ["4:007/Ann", "7:008/"]);
    assert!(read(&bytes, &["."]).unwrap_err().contains("row 4, column 5: \"a note\" is beyond"));
}

#[test]
fn the_sheet_is_the_one_with_the_columns_and_is_never_guessed() {
    let mut sheets = vec![("Notes", "Read me"), (".Old", "id\n0"), ("Blank form", "id"), ("March", "id\n3")];
    assert_eq!(read(&workbook(&sheets), &["id"]).unwrap(), ["2:3"]);
    assert!(read(&workbook(&sheets), &["sku"]).unwrap_err().contains("sheet \"March\": no column is named"));

    sheets.push(("April", "id\n4"));
    let bytes = workbook(&sheets);
    let error = read(&bytes, &["id"]).unwrap_err();
    assert!(error.contains("\"March\", \"April\"") && error.contains("--sheet"), "{error}");
    let from =
        |name: &str| read_with(&bytes, &["id"], &Options { sheet: Some(name.into()), ..Options::default() });
    assert_eq!([from("april").unwrap(), from(".Old").unwrap()], [["2:4"], ["2:0"]]);
    assert!(from("May").unwrap_err().contains("no sheet \"May\"; give --sheet one of \"Notes\""));
}

fn ods(rows: &str) -> Vec<u8> {
    let header = r#"<table:table-row><table:table-cell office:value-type="string"><text:p>v</text:p></table:table-cell></table:table-row>"#;
    zipped(&[
        ("mimetype", "application/vnd.oasis.opendocument.spreadsheet"),
        ("META-INF/manifest.xml", "<manifest/>"),
        ("content.xml", &format!(r#"<a><table:table table:name="S">{header}{rows}</table:table></a>"#)),
    ])
}

#[test]
fn times_in_an_ods_are_spelled_as_in_other_workbooks() {
    let row = |time| {
        format!(
            r#"<table:table-row><table:table-cell office:value-type="time" office:time-value="{time}"/></table:table-row>"#
        )
    };
    assert_eq!(
        read(&ods(&(row("PT13H45M00S") + &row("PT36H30M00S"))), &["v"]).unwrap(),
        ["2:13:45:00", "3:PT36H30M"]
    );
}

#[test]
fn a_workbook_that_unpacks_past_the_bound_is_refused() {
    let repeated = |rows: u32, empty: u32, filled: u32| {
        ods(&format!(
            r#"<table:table-row table:number-rows-repeated="{rows}">
            <table:table-cell table:number-columns-repeated="{filled}" office:value-type="float" office:value="1"/>
            <table:table-cell table:number-columns-repeated="{empty}"/></table:table-row>
            <table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>"#
        ))
    };
    assert_eq!(read(&repeated(2, 16_000, 1), &["v"]).unwrap(), ["2:1", "3:1"]);

    let with_stated_size = |size: u32| {
        let mut bytes = with_rows("", "");
        let entry = bytes.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap();
        bytes[entry + 24..entry + 28].copy_from_slice(&size.to_le_bytes());
        bytes
    };
    let one_text_many_times =
        with_rows(&r#"<row><c t="s"><v>0</v></c></row>"#.repeat(1100), &"x".repeat(1 << 20));
    let scratch = super::Scratch { folder: std::env::temp_dir() };
    for bytes in [repeated(1_000_000, 1, 90), with_stated_size(2 << 30), one_text_many_times] {
        let table = super::super::Table::open(&bytes[..], vec!["v".into()], &Options::default(), &scratch);
        let error = table.and_then(|table| table.read(&mut |_| Ok(()))).unwrap_err();
        assert!(error.contains("unpacks to over 1 GiB"), "{error}");
    }
    assert!(read(&with_stated_size(10), &["v"]).unwrap_err().contains("cannot be read as a workbook"));
}

#[test]
fn a_damaged_workbook_is_refused_or_read_as_it_was() {
    let whole = workbook(&[("S", "id\n1\n2")]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut bytes = whole.clone();
        let at = random.usize(4..bytes.len());
        if random.bool() {
            bytes.truncate(at);
        } else {
            bytes[at] = random.u8(..);
        }
        if let Ok(rows) = read(&bytes, &["id"]) {
            assert_eq!(rows, ["2:1", "3:2"]);
        }
    }
}
