use std::fs::File;

use paceline_stub::Reply;
use serde_json::Value;

use crate::support::{Folder, Gateway, Provider, until};
use crate::{brief_refusal, queue_up, with_quota};

#[tokio::test]
async fn it_says_who_waits_for_what_and_why_calls_were_refused() {
    let provider = Provider::scripted([brief_refusal(), with_quota(Reply::status(200), "core")]).await;
    let gateway = Gateway::start(&provider.config("limits = ['2/hour']\nmax_wait = '5h'")).await;
    assert_eq!(gateway.get("/api/items").await.status, 200);
    queue_up(&gateway, "urgent", 2).await;

    let admin = gateway.admin.to_string();
    let output = gateway.folder().run(&["status", "--admin", &admin]);
    assert_eq!(output.status, Some(0), "{output:?}");
    for words in [
        "queue       2 urgent; 0 in flight",
        "waiting     2 for the limit 2/hour of the account",
        "[##########] 2/hour: 2 of 2 used",
        "[######....] quota core: 40 of 100 left, resets in ",
        "429, account default: Too many calls; the provider named no limit. Retried after 0.01",
    ] {
        assert!(output.stdout.contains(words), "no `{words}` in\n{}", output.stdout);
    }
    let json = gateway.folder().run(&["status", "--json", "--admin", &admin]).stdout;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["providers"]["api"]["queue"]["urgent"], 2);
}

struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn watching_follows_changes_and_outlasts_the_gateway() {
    let mut gateway = Gateway::start(&Provider::echo().await.config("")).await;
    let folder = Folder::new();
    let screen = File::create(folder.path("screen")).unwrap();
    let mut command = folder.paceline();
    command.args(["status", "--watch", "--admin", &gateway.admin.to_string()]);
    let mut watching = Running(command.stderr(screen.try_clone().unwrap()).stdout(screen).spawn().unwrap());
    let shows = async |text: &str| until(text, async || folder.read("screen").contains(text)).await;

    shows("api\n").await;
    gateway.admin("POST", "/v1/providers/api/pause").await;
    shows("api (paused by an operator)").await;
    gateway.kill();
    shows("no answer from").await;
    assert_eq!(watching.0.try_wait().unwrap(), None);
    assert!(!folder.read("screen").contains('\x1b'), "a file gets no escapes");
}

#[tokio::test]
async fn the_wrong_port_or_url_is_explained() {
    let gateway = Gateway::start(&Provider::echo().await.config("")).await;
    let callers_port = gateway.folder().run(&["status", "--admin", &gateway.url("")]);
    assert!(callers_port.status == Some(1) && callers_port.stderr.contains("404"), "{callers_port:?}");
    let scheme = gateway.folder().run(&["status", "--admin", &format!("ftp://{}", gateway.admin)]);
    assert!(scheme.status == Some(2) && scheme.stderr.contains("http or https URL"), "{scheme:?}");
    assert_eq!(gateway.admin("GET", "/v1/status?samples=lots").await.json()["code"], "bad_request");
}

#[tokio::test]
async fn the_openapi_description_has_every_field_of_a_real_status() {
    let provider = Provider::scripted([brief_refusal(), with_quota(Reply::status(200), "core")]).await;
    let gateway = Gateway::start(&provider.config("limits = ['100/hour']")).await;
    gateway.get("/api/items").await;
    let status = async || gateway.admin("GET", "/v1/status?samples=true").await.json();
    until("a sample", async || status().await["providers"]["api"]["samples"][0].is_object()).await;

    let description = gateway.admin("GET", "/openapi.json").await.json();
    for path in
        ["/v1/status", "/v1/providers/{name}/pause", "/v1/providers/{name}/resume", "/metrics", "/readyz"]
    {
        assert!(description["paths"][path].is_object(), "{path}");
    }
    let schema =
        &description["paths"]["/v1/status"]["get"]["responses"]["200"]["content"]["application/json"];
    assert_described(&status().await, &schema["schema"], &description);
}

fn assert_described(value: &Value, schema: &Value, description: &Value) {
    let parts = parts(schema, description);
    let find = |look: &dyn Fn(&Value) -> Option<&Value>| parts.iter().find_map(|part| look(part));
    for item in value.as_array().into_iter().flatten() {
        assert_described(item, find(&|part| part.get("items")).unwrap(), description);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let schema = find(&|part| part["properties"].get(name).or(part.get("additionalProperties")));
        assert_described(field, schema.unwrap_or_else(|| panic!("`{name}` is not described")), description);
    }
}

/// Follows `$ref` and `allOf`.
fn parts<'a>(schema: &'a Value, description: &'a Value) -> Vec<&'a Value> {
    match (schema["$ref"].as_str(), schema["allOf"].as_array()) {
        (Some(target), _) => parts(description.pointer(&target[1..]).unwrap(), description),
        (_, Some(all)) => all.iter().flat_map(|part| parts(part, description)).collect(),
        _ => vec![schema],
    }
}
