//! Settings and secrets from `PACELINE_*` variables.

use crate::common::{expect_text, fields, in_turn};
use crate::support::{Folder, Launch, Output, Provider};

const FILE: &str = "listen = 1001\nproviders.file.upstream = 'http://127.0.0.1:1'";

fn check(folder: &Folder, flags: &[&str], variables: &[(&str, &str)]) -> Output {
    let named = variables.iter().map(|(name, value)| (format!("PACELINE_{name}"), value));
    Output::of(folder.paceline().arg("check").args(flags).envs(named))
}

#[tokio::test]
async fn variables_alone_run_a_gateway() {
    let provider = Provider::echo().await;
    let variables = [
        ("UPSTREAM", &*provider.url()),
        ("LIMIT", "100/s, 2/day"),
        ("KEY", "real-key"),
        ("LISTEN", "127.0.0.1:0"),
        ("ADMIN_LISTEN", "127.0.0.1:0"),
        ("ALLOWED_HOSTS", "paceline, gateway"),
        ("ADMIN_TOKEN", "a-1"),
        ("PRESET", ""),
    ];
    let launch =
        variables.iter().fold(Launch::new(), |it, (name, value)| it.env(&format!("PACELINE_{name}"), value));
    let gateway = launch.start().await;

    assert_eq!(gateway.get("/x").header("host", "gateway").await.status, 200);
    assert_eq!(in_turn(&gateway, "/x", 2).await, [200, 429]);
    assert_eq!(fields(&provider, "authorization"), ["Bearer real-key"; 2]);
    assert_eq!(gateway.admin("GET", "/v1/status").await.status, 401);
}

#[test]
fn flags_and_the_file_outrank_variables() {
    let folder = Folder::new();
    folder.write("other.toml", FILE);
    let variables =
        [("LISTEN", "1002"), ("UPSTREAM", "http://127.0.0.1:2"), ("LIMIT", "2/s"), ("TOKEN", "t-1")];
    let with_file = [&variables[..], &[("CONFIG", "other.toml")]].concat();

    let cases = [
        (check(&folder, &["--upstream", "http://127.0.0.1:3"], &[("KEY", "k-1")]), &["keys: 1"][..]),
        (check(&folder, &[], &variables), &[":1002/ -> http://127.0.0.1:2", "2/s", "caller default"]),
        (check(&folder, &[], &with_file), &[":1001/file", "no limits", "caller default"]),
        (check(&folder, &["--listen", "1003", "--limit", "3/s"], &variables), &[":1003/", "3/s"]),
        (
            check(&folder, &["--upstream", "http://127.0.0.1:3"], &with_file),
            &[":1002/ -> http://127.0.0.1:3", "no limits"],
        ),
    ];
    for (output, parts) in cases {
        expect_text(&output.stdout, parts);
    }
}

#[test]
fn a_wrong_variable_is_named_and_an_empty_token_opens_nothing() {
    let cases = [
        ("LISTEN", "nowhere", "PACELINE_LISTEN is wrong"),
        ("LISTEN", "0.0.0.0:8429", "PACELINE_TOKEN"),
        ("ADMIN_LISTEN", "0.0.0.0:8430", "PACELINE_ADMIN_TOKEN"),
        ("LIMIT", "1/s,fast", "PACELINE_LIMIT is wrong"),
        ("CONCURRENCY", "0", "PACELINE_CONCURRENCY is wrong"),
        ("TLS_CERT", "cert.pem", "PACELINE_TLS_KEY"),
        ("TOKEN", "", "PACELINE_TOKEN is empty"),
        ("ADMIN_TOKEN", "", "PACELINE_ADMIN_TOKEN is empty"),
    ];
    for (name, value, remedy) in cases {
        let output = check(&Folder::new(), &[], &[("UPSTREAM", "http://127.0.0.1:1"), (name, value)]);
        assert_eq!(output.status, Some(2), "{name}");
        expect_text(&output.stderr, &[remedy]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_of_the_variables_goes_to_no_host_that_a_flag_names() {
    let (provider, folder) = (Provider::echo().await, Folder::new());
    let variables = [("PACELINE_UPSTREAM", "http://127.0.0.1:1"), ("PACELINE_KEY", "real-key")];
    let launch = Launch::flags(&["--upstream", &provider.url()]);
    let gateway = variables.iter().fold(launch, |it, (name, value)| it.env(name, value)).start().await;
    folder.write("rows.csv", "id\n1\n");

    gateway.get("/x").await;
    Output::of(
        folder.paceline().args(["send", "rows.csv", "--url", &(provider.url() + "/{{id}}")]).envs(variables),
    );

    assert_eq!(fields(&provider, "authorization"), ["", ""]);
}

#[test]
fn a_file_that_counts_on_a_token_in_the_environment_serves_other_commands_too() {
    let folder = Folder::new();
    folder.write("paceline.toml", FILE.replace("1001", "'0.0.0.0:1001'"));
    folder.write("rows.csv", "id\n1\n");

    let send = ["send", "rows.csv", "--url", "/file/{{id}}", "--dry-run"];
    let output = Output::of(folder.paceline().args(send).env("PACELINE_TOKEN", "t-1"));

    assert_eq!(output.status, Some(0), "{output:?}");
}
