//! Holds the schema to the parser: each place that the schema describes is tried in a real
//! configuration, and the parser's errors say what it takes there.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use paceline_gateway::config::Config;
use serde_json::{Value, json};

static ROOT: LazyLock<Value> = LazyLock::new(|| Config::schema().to_value());

/// The steps of a path that stand for any item of a list, and for any name in a table.
const ITEM: &str = "[]";
const NAME: &str = "name";

struct Place {
    path: Vec<&'static str>,
    /// With any `$ref` followed.
    schema: &'static Value,
    default: Option<&'static Value>,
}

fn places() -> Vec<Place> {
    let (mut places, mut ahead) = (Vec::new(), vec![(Vec::new(), &*ROOT)]);
    while let Some((path, written)) = ahead.pop() {
        let schema = written["$ref"].as_str().map_or(written, |link| ROOT.pointer(&link[1..]).unwrap());
        let keys = schema["properties"].as_object().into_iter().flatten().map(|(key, it)| (key.as_str(), it));
        let inner = keys.chain([(ITEM, &schema["items"]), (NAME, &schema["additionalProperties"])]);
        ahead.extend(
            inner.filter(|(_, it)| it.is_object()).map(|(step, it)| ([&path[..], &[step]].concat(), it)),
        );
        places.push(Place { path, schema, default: written.get("default") });
    }
    places
}

/// Reads the smallest configuration, with `value` put at `path`.
fn read(path: &[&str], value: Value) -> Result<String, String> {
    let mut file = json!({ "providers": { NAME: { "upstream": "http://127.0.0.1:1" } } });
    let place = path.iter().fold(&mut file, |outer, step| match *step {
        ITEM => {
            *outer = json!([null]);
            &mut outer[0]
        }
        key => &mut outer[key],
    });
    *place = value;
    let config = Config::parse(&toml::to_string(&file).unwrap(), &|_| Err(String::new()));
    config.map(|config| format!("{config:?}")).map_err(|error| error.message)
}

/// What the parser would take in the place of an unknown word.
fn offered(path: &[&str], value: Value) -> BTreeSet<String> {
    let error = read(path, value).err().filter(|error| error.starts_with("unknown ")).unwrap_or_default();
    let list = error.split_once(", expected").map_or("", |(_, list)| list);
    list.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

fn words(list: &Value) -> BTreeSet<String> {
    let all = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
    all.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

#[test]
fn every_table_has_the_keys_that_the_parser_takes() {
    for Place { path, schema, .. } in places().into_iter().filter(|it| it.schema["enum"].is_null()) {
        let keys = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.clone());
        // A name's own table is the next place, so it must not be given a stray key here.
        let stray = if schema["additionalProperties"].is_object() { json!({}) } else { json!({ "?": 1 }) };
        assert_eq!(keys.collect::<BTreeSet<_>>(), offered(&path, stray), "{path:?}");
    }
}

#[test]
fn every_choice_has_the_words_that_the_parser_takes() {
    for Place { path, schema, .. } in places().into_iter().filter(|it| !it.path.is_empty()) {
        assert_eq!(words(&schema["enum"]), offered(&path, json!("?")), "{path:?}");
    }
}

#[test]
fn every_value_may_be_of_the_kinds_that_the_schema_names() {
    for Place { path, schema, .. } in places() {
        for kind in words(&schema["type"]) {
            let samples = json!({ "string": "a", "integer": 1, "number": 1.5, "boolean": true, "array": [], "object": {} });
            let error = read(&path, samples[&kind].clone()).err().unwrap_or_default();
            assert!(!error.contains("wrong kind of value"), "{path:?} as {kind}: {error}");
        }
    }
}

#[test]
fn a_key_that_the_parser_misses_is_required() {
    for Place { path, schema, .. } in places().into_iter().filter(|it| !it.path.is_empty()) {
        let error = read(&path, json!({})).err().unwrap_or_default();
        let missed = error.strip_prefix("missing key ").map(|key| key.trim_matches('`'));
        let own = missed.filter(|key| schema["properties"].get(key).is_some());
        assert_eq!(schema["required"][0].as_str(), own, "{path:?}");
    }
}

#[test]
fn writing_a_default_changes_nothing() {
    let plain = read(&["allowed_hosts"], json!([])).unwrap();
    for Place { path, default, .. } in places() {
        let Some(default) = default else { continue };
        assert_eq!(read(&path, default.clone()).unwrap(), plain, "{path:?}");
    }
}
