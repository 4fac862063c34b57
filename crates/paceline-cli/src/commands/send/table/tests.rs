#![allow(clippy::unwrap_used)]

use super::*;

fn read(text: &str, columns: &[&str]) -> Result<Vec<String>, String> {
    let table = Table::new(text.into(), columns.iter().map(ToString::to_string).collect(), None)?;
    let show = |row: Row| {
        format!("{}:{}", row.number, row.cells.iter().map(Cell::text).collect::<Vec<_>>().join("/"))
    };
    table.rows().map(|row| row.map(show)).collect()
}

#[test]
fn files_are_read_as_spreadsheets_save_them_with_the_row_numbers_that_those_show() {
    let cases = [
        ("id,name\n1,Ann\n2,\"B, b\"\n", ["2:1/Ann", "3:2/B, b"]),
        ("\u{feff}id;name\r\n1;Ann\r\n2;B, b\r\n", ["2:1/Ann", "3:2/B, b"]),
        ("sep=;\nid;name\n1;Ann\n2;Bo", ["3:1/Ann", "4:2/Bo"]),
        ("Name\tID\r1\t2\r\r3\t4\r", ["2:2/1", "4:4/3"]),
        (
            "Customers, by id;;\r\n;;\r\n\r\nid;name;\r\n1;Ann;\r\n\r\n ; ;\r\n2;Bo;\r\n;;\r\n",
            ["5:1/Ann", "8:2/Bo"],
        ),
        ("id,name\nTotal,1\nTotal,Energies\n", ["2:Total/1", "3:Total/Energies"]),
        ("id, name\n1, Ann\n2, Bo\n", ["2:1/Ann", "3:2/Bo"]),
        (",id,name,note\n0,1,\"A\nnn\",x\n1,2,5\" nail\n", ["2:1/A\nnn", "3:2/5\" nail"]),
        ("\u{feff}{\"id\":1,\"name\":\"Ann\"}\r\n\r\n {\"name\":null,\"id\":\"2\"}", ["1:1/Ann", "3:2/"]),
    ];
    for (text, expected) in cases {
        assert_eq!(read(text, &["id", "name"]).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_title_that_reads_like_the_only_column_named_is_not_the_header() {
    for title in ["Email", "Email,", "email"] {
        assert_eq!(read(&format!("{title}\nemail,name\na@b.c,Ann\n"), &["email"]).unwrap(), ["3:a@b.c"]);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_row_and_column() {
    let cases = [
        ("id,title\n1,x\n", "no column is named `name`; row 1 has \"id, title\""),
        ("id,name,name\n1,a,b\n", "row 1 names two columns `name`"),
        ("id,name\n1,a\n\n2\n", "row 4, column `name`: the row ends before it"),
        ("id,name\n1,Smith, Ann\n", "row 2, column 3: the header in row 1 has no such column"),
        ("id,name\n1,\"Ann\n2,Bo\n", "row 2, column `name`: a quote opens and never closes"),
        ("id,name\n1,a\nid,name\n2,b\n", "row 3 repeats the header"),
        ("{\"id\":1,\"name\":2}\n{\"id\":2}\n", "row 2, column `name`: the row has no such field"),
        ("{\"id\":1,\"name\":2}\n{\"id\":2,\n", "row 2, character 8: not a JSON object"),
        ("{\"id\":1,\"name\":\"\\ud800\"}", "row 1, column `name`: the text holds half"),
        ("id,name,n\n1,a,2\nTotal:,,2\n,,\n", "row 3 looks like a total"),
        ("// exported\n{\"id\":1,\"name\":2}\n", "row 1, character 1: not a JSON object"),
        ("[\n {\"id\": 1}\n]", "one JSON array"),
    ];
    for (text, expected) in cases {
        let error = read(text, &["id", "name"]).unwrap_err();
        assert!(error.contains(expected), "{text:?}: {error}");
    }
}

#[test]
fn json_keeps_every_digit_and_gives_nested_fields_and_whole_rows() {
    let line = r#"{"id":123456789012345678901234567890,"a":{"b":1.10}}"#;
    assert_eq!(
        read(line, &["id", "a.b", "."]).unwrap(),
        [format!("1:123456789012345678901234567890/1.10/{line}")]
    );
    assert_eq!(read("Title\nid;name\n1;A\"n\n", &["."]).unwrap(), [r#"3:{"id":"1","name":"A\"n"}"#]);
}

#[test]
fn an_empty_file_has_no_rows() {
    for text in ["", "\r\n", "id\n"] {
        assert_eq!(read(text, &["id"]), Ok(Vec::new()));
    }
}
