//! TLS, passwords, Sentinel and Cluster.

use crate::redis::{Redis, free_port};
use crate::support::{Folder, Gateway, Launch, Provider, until};
use crate::{at, crew, served};

const QUOTA: &str = "limits = ['20/hour']";

/// A gateway that stalls on a busy machine, or loses the leader, may cost a call that was promised.
async fn assert_quota_is_shared(gateways: &[Gateway], provider: &Provider) {
    served(gateways, 15).await;
    assert!((16..=20).contains(&provider.arrivals().len()), "{}", provider.arrivals().len());
}

fn documented_commands() -> &'static str {
    include_str!("../../../../docs/fleet.md").lines().find(|line| line.starts_with("+@connection")).unwrap()
}

#[tokio::test]
async fn with_tls_and_a_user() {
    let (folder, made) =
        (Folder::new(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    folder.write("cert.pem", made.cert.pem());
    folder.write("key.pem", made.signing_key.serialize_pem());
    folder.write("password", "hunter2\n");
    let (port, ca, password) = (free_port(), folder.path("cert.pem"), folder.path("password"));
    let settings = format!(
        "tls-port {port}\ntls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no\nuser default off\n\
         user pace on >hunter2 ~team:* {}",
        documented_commands()
    );
    let (_redis, provider) = (Redis::start_in(folder, &settings).await, Provider::echo().await);
    let setting = |more: &str| {
        format!(
            "{{ url = 'rediss://127.0.0.1:{port}', username = 'pace', password = {{ file = {password:?} }}{more} }}"
        )
    };
    let trusting = setting(&format!(", prefix = 'team', ca_file = {ca:?}"));
    assert_quota_is_shared(&crew::start(&[&trusting; 2], &provider, QUOTA).await, &provider).await;

    let wary = Gateway::start(&format!("redis = {}\n{}", setting(""), provider.config(""))).await;
    assert!(wary.wait_for_log("cannot use Redis").await.contains("certificate"), "{}", wary.log());
}

#[tokio::test]
async fn through_a_sentinels_failover() {
    let ([mut master, replica, sentinel], provider) =
        (Redis::with_sentinel("hunter2").await, Provider::echo().await);
    master.folder.write("password", "hunter2");
    let setting = format!(
        "{{ sentinels = ['redis://127.0.0.1:{}', {}], master = 'main', password = {{ file = {:?} }} }}",
        free_port(),
        at(&sentinel),
        master.folder.path("password")
    );
    let gateways = crew::start(&[&setting; 2], &provider, QUOTA).await;
    assert_eq!(served(&gateways, 3).await, 6);
    master.kill();
    crew::wait_for_mode(&gateways[1], "fallback").await;
    assert_eq!(served(&gateways, 2).await, 4);
    crew::together(&gateways).await;
    assert!(replica.ask("AUTH hunter2\r\nROLE").await.contains("master"));
    assert_quota_is_shared(&gateways, &provider).await;
}

#[tokio::test]
async fn a_planned_failover_is_followed_though_the_old_master_stays_up() {
    let ([master, replica, sentinel], provider) =
        (Redis::with_sentinel("hunter2").await, Provider::echo().await);
    master.folder.write("password", "hunter2");
    let password = master.folder.path("password");
    let setting = format!(
        "{{ sentinels = [{}], master = 'main', password = {{ file = {password:?} }} }}",
        at(&sentinel)
    );
    let gateways = crew::start(&[&setting; 3], &provider, QUOTA).await;
    assert_eq!(served(&gateways, 2).await, 6);
    // So that the sentinel can never demote it, nor end its connections.
    master.ask("AUTH hunter2\r\nACL SETUSER default -slaveof -replicaof -client|kill").await;
    assert!(sentinel.ask("SENTINEL FAILOVER main").await.starts_with("+OK"));
    until("the old master to be left", async || {
        !master.ask("AUTH hunter2\r\nCLIENT LIST").await.contains("cmd=evalsha")
    })
    .await;
    crew::together(&gateways).await;
    assert!(replica.ask("AUTH hunter2\r\nKEYS *").await.contains("paceline:{api}:keeper"));
    assert_quota_is_shared(&gateways, &provider).await;
}

#[tokio::test]
async fn a_gateway_that_redis_refuses_says_why_and_is_not_ready_until_it_joins() {
    let (redis, provider) = (Redis::start("requirepass hunter2").await, Provider::echo().await);
    let gateway = Gateway::start(&format!("redis = {}\n{}", at(&redis), provider.config(""))).await;
    let fleet = async || gateway.status("api").await["fleet"].take();
    until("the refusal", async || {
        fleet().await["problem"].as_str().is_some_and(|it| it.contains("`password`"))
    })
    .await;
    assert_eq!(gateway.admin("GET", "/readyz").await.status, 503);

    let job = gateway.post("/api/orders", "{}").header("paceline-mode", "job").await;
    let reason = async || gateway.get(job.header("location")).await.json()["reason"].take();
    until("the job to be set aside", async || reason().await == "it waits for a connection to Redis").await;

    redis.ask("AUTH hunter2\r\nCONFIG SET requirepass \"\"").await;
    provider.wait_for_arrivals(1).await;
    assert_eq!(gateway.admin("GET", "/readyz").await.status, 200);
    assert!(fleet().await["problem"].is_null());
}

#[test]
fn check_tells_where_limits_are_shared_without_the_password() {
    let folder = Folder::new();
    let config = "redis = 'redis://:hunter2@127.0.0.1:1'\n[providers.api]\nupstream = 'http://127.0.0.1:1'";
    folder.write("paceline.toml", config);
    let output = folder.run(&["check"]);
    assert!(output.stdout.contains("Redis at 127.0.0.1:1, as \"paceline\""), "{output:?}");
    assert!(!output.stdout.contains("hunter2"), "{output:?}");
}

#[tokio::test]
async fn in_a_cluster_whose_first_node_does_not_hold_the_keys() {
    let (buses, provider) = ([free_port(), free_port()], Provider::echo().await);
    let node = async |bus| Redis::start(&format!("cluster-enabled yes\ncluster-port {bus}")).await;
    let (first, second) = (node(buses[0]).await, node(buses[1]).await);
    first.ask("CLUSTER ADDSLOTS 0").await;
    second
        .ask(&format!("CLUSTER ADDSLOTSRANGE 1 16383\r\nCLUSTER MEET 127.0.0.1 {} {}", first.port, buses[0]))
        .await;
    for node in [&first, &second] {
        until("the cluster", async || node.ask("CLUSTER INFO").await.contains("cluster_state:ok")).await;
    }
    let setting = format!("{{ cluster = [{}] }}", at(&first));
    assert_quota_is_shared(&crew::start(&[&setting; 2], &provider, QUOTA).await, &provider).await;
    assert!(second.ask("KEYS *").await.contains("paceline:{api}:ledger"));
}

#[test]
fn check_names_a_wrong_setting_without_repeating_it() {
    let cases = [
        ("'http://:hunter2@127.0.0.1:1'", "write redis://HOST:PORT"),
        ("{ url = 'redis://127.0.0.1:1', ca_file = 'ca.pem' }", "rediss://"),
        ("{ url = 'redis://127.0.0.1:1', password = { env = 'PACELINE_TEST_UNSET' } }", "is not set"),
        ("{ sentinels = ['redis://127.0.0.1:1'] }", "with `master`"),
    ];
    for (setting, cause) in cases {
        let folder = Folder::new();
        folder.write(
            "paceline.toml",
            format!("redis = {setting}\n[providers.api]\nupstream = 'http://127.0.0.1:1'"),
        );
        let output = folder.run(&["check", "--config", "paceline.toml"]);
        assert_eq!(output.status, Some(2), "{output:?}");
        assert!(output.stderr.contains(cause) && !output.stderr.contains("hunter2"), "{output:?}");
    }
}

#[tokio::test]
async fn the_documented_permissions_are_enough_and_a_denied_command_is_named() {
    let master = Redis::start("").await;
    let sentinel = Redis::start(&format!("sentinel monitor main 127.0.0.1 {} 1", master.port)).await;
    let cluster = Redis::start(&format!("cluster-enabled yes\ncluster-port {}", free_port())).await;
    cluster.ask("CLUSTER ADDSLOTSRANGE 0 16383").await;
    until("the cluster", async || cluster.ask("CLUSTER INFO").await.contains("cluster_state:ok")).await;
    let provider = Provider::echo().await;
    for (server, servers, command) in [
        (&master, format!("sentinels = [{}], master = 'main'", at(&sentinel)), "role"),
        (&cluster, format!("cluster = [{}]", at(&cluster)), "cluster|slots"),
    ] {
        server
            .ask(&format!("ACL SETUSER pace on >hunter2 ~paceline:* {} -{command}", documented_commands()))
            .await;
        let redis = format!("redis = {{ {servers}, username = 'pace', password.env = 'PASSWORD' }}\n");
        let gateway =
            Launch::config(&(redis + &provider.config(""))).env("PASSWORD", "hunter2").start().await;
        let line = gateway.wait_for_log("cannot use Redis").await;
        assert!(line.contains(command) && line.contains("allow the user") && !line.contains("TLS"), "{line}");

        server.ask(&format!("ACL SETUSER pace -@all {}", documented_commands())).await;
        assert_eq!(gateway.get("/api/items").await.status, 200);
    }
}
