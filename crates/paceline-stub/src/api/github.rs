//! A corner of GitHub's REST API, with the absolute URLs that its clients follow.

use serde_json::{Value, json};

use crate::{Arrival, Reply};

const PAGES: u64 = 3;
const DEFAULT_PAGE_SIZE: u64 = 30;
const MAX_PAGE_SIZE: u64 = 100;
/// Past every listed item.
const CREATED_NUMBER: u64 = PAGES * MAX_PAGE_SIZE + 1;
const LOGIN: &str = "stub";

pub(super) fn answer(arrival: &Arrival, origin: &str) -> Option<Reply> {
    let segments: Vec<_> = arrival.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let repositories = |owner| page(arrival, origin, |n| repository(origin, owner, &format!("repo-{n}")));
    Some(match (arrival.method.as_str(), segments.as_slice()) {
        ("GET", ["user"]) => Reply::json(200, &user(origin, LOGIN)),
        ("GET", ["users", login]) => Reply::json(200, &user(origin, login)),
        ("GET", ["user", "repos"]) => repositories(LOGIN),
        ("GET", ["users" | "orgs", owner, "repos"]) => repositories(owner),
        ("GET", ["repos", owner, name]) => Reply::json(200, &repository(origin, owner, name)),
        (method, ["repos", owner, name, list, rest @ ..]) => {
            let repository_url = format!("{origin}/repos/{owner}/{name}");
            let item = |number| item(origin, &repository_url, list, number);
            match (method, rest) {
                ("GET", []) => page(arrival, origin, item),
                ("GET", [number]) => Reply::json(200, &item(number.parse().ok()?)),
                ("POST", []) => created(item(CREATED_NUMBER), &arrival.body),
                _ => return None,
            }
        }
        _ => return None,
    })
}

fn page(arrival: &Arrival, origin: &str, item: impl Fn(u64) -> Value) -> Reply {
    let parameters = || arrival.query().split('&').filter(|parameter| !parameter.is_empty());
    let number =
        |prefix| parameters().find_map(|parameter| parameter.strip_prefix(prefix)?.parse::<u64>().ok());
    let size = number("per_page=").unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let page = number("page=").unwrap_or(1).clamp(1, PAGES + 1);

    let kept: String = parameters().filter(|p| !p.starts_with("page=")).flat_map(|p| [p, "&"]).collect();
    let links = [
        ("prev", page - 1, page > 1),
        ("next", page + 1, page < PAGES),
        ("last", PAGES, page < PAGES),
        ("first", 1, page > 1),
    ];
    let links: Vec<_> = (links.iter().filter(|(_, _, applies)| *applies))
        .map(|(relation, page, _)| {
            format!("<{origin}{}?{kept}page={page}>; rel=\"{relation}\"", arrival.path())
        })
        .collect();

    let items = ((page - 1) * size + 1..=page.min(PAGES) * size).map(item).collect();
    Reply::json(200, &items).header("link", &links.join(", "))
}

fn created(mut item: Value, request: &[u8]) -> Reply {
    let request: Value = serde_json::from_slice(request).unwrap_or_default();
    for member in ["title", "body"] {
        if let Some(value) = request.get(member) {
            item[member] = value.clone();
        }
    }
    Reply::json(201, &item).header("location", item["url"].as_str().unwrap_or_default())
}

fn user(origin: &str, login: &str) -> Value {
    json!({ "id": 1, "login": login, "type": "User", "url": format!("{origin}/users/{login}") })
}

fn repository(origin: &str, owner: &str, name: &str) -> Value {
    let url = format!("{origin}/repos/{owner}/{name}");
    json!({
        "id": 1,
        "name": name,
        "full_name": format!("{owner}/{name}"),
        "owner": user(origin, owner),
        "private": false,
        "default_branch": "main",
        "issues_url": format!("{url}/issues{{/number}}"),
        "url": url,
    })
}

/// An issue, which also passes for a member of a repository's other lists.
fn item(origin: &str, repository_url: &str, list: &str, number: u64) -> Value {
    json!({
        "id": number,
        "number": number,
        "title": format!("Item {number}"),
        "body": null,
        "state": "open",
        "user": user(origin, LOGIN),
        "repository_url": repository_url,
        "url": format!("{repository_url}/{list}/{number}"),
    })
}
