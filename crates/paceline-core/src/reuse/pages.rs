//! An ETag covers a page's items, and not its `Link`. So a list can grow behind a page that answers 304.

use http::HeaderMap;
use http::header::LINK;
use serde_json::Value;

/// GitHub's default, and the sizes that it cuts a larger wish down to.
const USUAL_PAGE_SIZES: [usize; 3] = [30, 50, 100];

/// Whether a kept page may have other links by now, where its 304 has none. `text` gives its decoded body.
pub fn links_may_have_changed(query: &str, kept: &HeaderMap, text: impl FnOnce() -> Option<Vec<u8>>) -> bool {
    let relations = relations(kept);
    let has = |wanted: &str| relations.iter().any(|relation| relation == wanted);
    if ["next", "last", "prev", "previous", "first"].into_iter().any(has) {
        // A next page is still there, or is empty. Where the list ends can change.
        return has("last") || !has("next");
    }
    let Some(text) = text() else { return true };
    let is_asked_for = |items: usize| {
        form_urlencoded::parse(query.as_bytes())
            .any(|(name, value)| name != "page" && value.parse() == Ok(items))
    };
    let may_be_full = |list: &Value| {
        let items = list.as_array().map_or(0, Vec::len);
        items > 0 && (USUAL_PAGE_SIZES.contains(&items) || is_asked_for(items))
    };
    match serde_json::from_slice(&text).unwrap_or_default() {
        Value::Object(members) => members.values().any(may_be_full),
        list => may_be_full(&list),
    }
}

fn relations(headers: &HeaderMap) -> Vec<String> {
    let lists =
        headers.get_all(LINK).iter().map(|list| String::from_utf8_lossy(list.as_bytes()).to_lowercase());
    let of_list = |list: String| {
        let parameters = list.split([';', ',']).filter_map(|part| part.split_once('='));
        let values = parameters.filter(|(name, _)| name.trim() == "rel").map(|(_, value)| value);
        values.flat_map(|value| value.split([' ', '"'])).map(str::to_owned).collect::<Vec<_>>()
    };
    lists.flat_map(of_list).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_behind_which_the_list_can_grow_is_in_doubt() {
        let cases = [
            ("", "", 29, false),
            ("", "", 30, true),
            ("per_page=2", "", 2, true),
            ("per_page=500", "", 100, true),
            ("per_page=2&page=1", "", 1, false),
            ("per_page=0", "", 0, false),
            ("", "<a>; rel=\"deprecation\"", 3, false),
            ("", "<a?after=1>; rel=next", 30, false),
            ("", "<a?page=2>; rel=\"next\", <a?page=9>; REL=\"last\"", 30, true),
            ("page=2", "<a?page=1>; rel=\"prev first\"", 7, true),
        ];
        for (query, link, items, is_in_doubt) in cases {
            let headers = HeaderMap::from_iter([(LINK, link.parse().unwrap())]);
            let text = || serde_json::to_vec(&vec![0; items]).ok();
            assert_eq!(links_may_have_changed(query, &headers, text), is_in_doubt, "{query} {link} {items}");
        }
        let wrapped =
            |query| links_may_have_changed(query, &HeaderMap::new(), || Some(b"{\"items\": [1]}".into()));
        assert!(wrapped("limit=1") && !wrapped("limit=2"));
        assert!(links_may_have_changed("", &HeaderMap::new(), || None));
    }
}
