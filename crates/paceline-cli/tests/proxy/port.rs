//! A gateway's `proxy` port.

use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::rig::{Client, SHOP, expect_text, throttle};
use crate::support::{Call, Connection, Folder, Gateway, Launch, Provider};

fn config(provider: &Provider, hosts: &str) -> String {
    format!("proxy = '127.0.0.1:0'\n{}", provider.config(&format!("hosts = [{hosts}]")))
}

pub async fn client(gateway: &Gateway) -> Client {
    let line = gateway.wait_for_log("proxy=").await;
    let address = line.rsplit("://").next().unwrap().parse().unwrap();
    Client::new(address, &gateway.folder().read("data/proxy/ca.pem"))
}

fn login(client: &Client, token: &str) -> Client {
    Client {
        login: Some(format!("Basic {}", STANDARD.encode(format!("paceline:{token}")))),
        ..client.clone()
    }
}

#[tokio::test]
async fn it_serves_configured_hosts_and_is_never_an_open_proxy() {
    let (provider, other) = (Provider::scripted([throttle("0.01")]).await, Provider::echo().await);
    let gateway = Gateway::start(&config(&provider, "'api.shop.test'")).await;
    let client = client(&gateway).await;

    assert_eq!(client.get(SHOP, "/items").await.summary(), (200, "success", 2));
    assert_eq!(provider.arrivals()[1].headers["host"], SHOP);

    let elsewhere = other.server.addr().to_string();
    expect_text(&client.tunnel(&elsewhere).await.unwrap_err(), &[" 403 "]);
    assert_eq!(client.call("GET", SHOP, &other.url()).await.json()["code"], "host_not_allowed");
    assert_eq!(client.send(SHOP, client.call("GET", &elsewhere, "/")).await.status, 403);
    assert_eq!(client.send(SHOP, client.call("CONNECT", SHOP, &elsewhere)).await.status, 400);
    let as_a_shim =
        crate::support::raw(client.proxy, format!("PACELINE {elsewhere}\nGET / HTTP/1.0\r\n\r\n"));
    expect_text(&as_a_shim.await, &[" 400 "]);
    let mut only_http_2 = client.clone();
    only_http_2.tls.alpn_protocols = vec![b"h2".to_vec()];
    assert!(only_http_2.secure(SHOP).await.is_err());
    assert_eq!((other.arrivals().len(), provider.arrivals().len()), (0, 2));
}

#[tokio::test]
async fn each_call_needs_a_callers_token_and_spends_that_callers_budget() {
    let provider = Provider::echo().await;
    let callers = "callers.a = { token = { file = 'a' }, limits = { api = ['2/day'] } }\n\
                   callers.b = { token = { file = 'b' }, providers = [] }";
    let config = format!("{callers}\n{}", config(&provider, "'api.shop.test'"));
    let gateway = Launch::config(&config).file("a", "token-a").file("b", "token-b").start().await;
    let (nobody, tunnel) = (client(&gateway).await, format!("{SHOP}:443"));
    let (a, b) = (login(&nobody, "token-a"), login(&nobody, "token-b"));

    for client in [&nobody, &login(&nobody, "wrong")] {
        expect_text(&client.tunnel(&tunnel).await.unwrap_err(), &[" 407 ", "proxy-authenticate: Basic"]);
    }
    assert_eq!(nobody.call("GET", SHOP, "http://api.shop.test/").await.status, 407);
    expect_text(&b.tunnel(&tunnel).await.unwrap_err(), &[" 403 "]);
    let mut kept = Connection::over(a.secure(SHOP).await.unwrap()).await;
    for status in [200, 200, 429] {
        let call = a.call("GET", SHOP, "/").header("authorization", "Bearer token-a");
        assert_eq!(kept.send(call).await.status, status);
    }
    assert!(!format!("{:?}", provider.arrivals()).contains("token-a"));

    gateway.folder().write("a", "another");
    gateway.reload(&config).await;
    assert_eq!(kept.send(a.call("GET", SHOP, "/")).await.status, 407);
}

#[tokio::test]
async fn its_authority_outlasts_a_restart_and_covers_new_hosts_only_with_a_new_certificate() {
    let provider = Provider::echo().await;
    let mut gateway = Gateway::start(&config(&provider, "'api.shop.test'")).await;
    let certificate = gateway.folder().read("data/proxy/ca.pem");
    gateway.restart().await;
    assert_eq!(gateway.folder().read("data/proxy/ca.pem"), certificate);
    let key_file = gateway.folder().path("data/proxy/authority.json");
    assert_eq!(key_file.metadata().unwrap().permissions().mode() & 0o077, 0);

    let old = client(&gateway).await;
    gateway.reload(&config(&provider, "'api.shop.test', '*.bank.test'")).await;
    expect_text(&gateway.log(), &["callers of bank.test", "ca.pem"]);
    assert_eq!(old.get(SHOP, "/").await.status, 200);
    assert!(old.secure("a.bank.test").await.is_err());
    gateway.wait_for_log("rejected the proxy's certificate").await;

    let served = Call::new(old.proxy, "GET", "/ca.pem").await;
    assert_eq!(Client::new(old.proxy, served.text()).get("a.bank.test", "/").await.status, 200);
}

#[tokio::test]
async fn an_authority_in_format_1_opens() {
    let (provider, saved) = (Provider::echo().await, include_str!("../data/authority-format-1.json"));
    let launch =
        Launch::config(&config(&provider, "'api.shop.test'")).file("data/proxy/authority.json", saved);
    let gateway = launch.start().await;
    let saved: serde_json::Value = serde_json::from_str(saved).unwrap();
    assert_eq!(gateway.folder().read("data/proxy/ca.pem"), saved["certificate"]);
    assert_eq!(client(&gateway).await.get(SHOP, "/").await.status, 200);
}

#[test]
fn it_does_not_listen_beyond_loopback_without_tokens_or_replace_a_damaged_authority() {
    let folder = Folder::new();
    folder.write("data/proxy/authority.json", "{\"key\": \"secret");
    for (address, remedy) in
        [("0.0.0.0:0", "configure `callers`"), ("127.0.0.1:0", "it is damaged; restore it")]
    {
        let ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--proxy", address];
        let output = folder.run(&[&["serve", "--upstream", "http://127.0.0.1:1"], &ports[..]].concat());
        assert!(output.status == Some(2) && !output.stderr.contains("secret"), "{output:?}");
        expect_text(&output.stderr, &[remedy]);
    }
}
