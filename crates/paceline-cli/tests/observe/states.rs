//! A provider's state and figures on bad days, as the page, `paceline status` and the metrics show them.

use paceline_stub::{Limit, Reply, Stub};
use serde_json::{Value, json};

use crate::browser::ENTER;
use crate::support::{Call, Gateway, Launch, Provider, ms, until};
use crate::{dashboard, findings};

/// It answers as the first segment of the path says.
async fn moody() -> Provider {
    Provider::start(Stub::builder().respond(|call| match call.target.split('/').nth(1).unwrap_or_default() {
        "never" => Reply::never(),
        "cut" => Reply::status(200).header("content-type", "text/plain").chunks(["a"], ms(1)).then_cut(),
        "429" => Reply::status(429).header("retry-after", "3600"),
        status => Reply::status(status.parse().unwrap_or(200)),
    }))
    .await
}

fn status_text(gateway: &Gateway, flags: &[&str]) -> String {
    let output = gateway.folder().run(&[&["status", "--admin", &gateway.admin.to_string()], flags].concat());
    assert_eq!(output.status, Some(0), "{output:?}");
    output.stdout
}

#[tokio::test]
async fn a_bad_day_reads_the_same_everywhere_with_trouble_on_top() {
    let (provider, closed) =
        (moody().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    // Each has its path at the provider, its state and its cause, in the order in which they must be listed.
    let expected = [
        ("s-503", "503", "down", "it answers 503"),
        ("t-500", "500", "down", "it answers 500"),
        ("u-closed", "", "down", "no connection can be made"),
        ("p-401", "401", "failing", "it answers 401, so check the key"),
        ("q-hangs", "never", "failing", "It does not answer"),
        ("o-hourly", "200", "spent", "The limit 2/hour of the account is spent."),
        ("n-429", "429", "paused", "A refusal has paused the account."),
        ("m-slow", "200", "pacing", "for the limit 2/min of the account"),
        ("a-404", "404", "healthy", ""),
        ("b-fine", "200", "healthy", ""),
        ("c-fine", "200", "healthy", ""),
        ("d-fine", "200", "healthy", ""),
    ];
    let table = |(name, path, ..): &(&str, &str, &str, &str)| {
        let upstream =
            if path.is_empty() { format!("http://{closed}") } else { format!("{}/{path}", provider.url()) };
        let limits = match *name {
            "o-hourly" => "limits = ['2/hour']",
            "m-slow" => "limits = ['2/min']\nmax_wait = '1h'",
            _ => "limits = ['100/s']",
        };
        format!("[providers.{name}]\nupstream = '{upstream}'\n{limits}\nretry = {{ base = '10ms' }}\n")
    };
    let gateway = Gateway::start(&expected.iter().map(table).collect::<String>()).await;
    let _calls: Vec<_> = expected
        .iter()
        .flat_map(|(name, ..)| {
            (0..6).map(|n| gateway.get(&format!("/{name}/{n}")).spawn()).collect::<Vec<_>>()
        })
        .collect();

    let browser = dashboard(&gateway, "/").await;
    for (name, _, state, cause) in expected {
        browser.sees(&format!(".row[data-key={name}] .pill"), &state[1..]).await;
        browser.sees(&format!(".row[data-key={name}]"), cause).await;
    }
    browser.sees("[data-key=o-hourly]", "4 calls deferred in 5 min").await;
    browser.sees("[data-key=n-429] .why", "Ends in ").await;
    let names = json!(expected.map(|(name, ..)| name));
    assert_eq!(
        browser.evaluate("[...document.querySelectorAll('.row')].map(row => row.dataset.key)").await,
        names
    );
    assert_eq!(browser.evaluate("document.title").await, "s-503 down, and 6 more · Paceline");
    browser.be_a_phone().await;
    let size = "[document.documentElement.scrollWidth <= 390, document.documentElement.scrollHeight < 2 * innerHeight]";
    assert_eq!(browser.evaluate(size).await, json!([true, true]));

    let (lines, metrics) = (status_text(&gateway, &["--brief"]), gateway.admin("GET", "/metrics").await);
    assert_eq!(lines.trim_end().lines().count(), 1 + expected.len());
    for ((name, _, state, cause), line) in expected.iter().zip(lines.lines().skip(1)) {
        assert!(line.split_whitespace().take(2).eq([*name, *state]) && line.contains(cause), "{lines}");
        assert!(
            metrics
                .text()
                .contains(&format!("paceline_provider_state{{provider=\"{name}\",state=\"{state}\"}} 1")),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_provider_is_healthy_again_with_its_first_answer() {
    let provider = moody().await;
    let gateway = Gateway::start(&provider.config("")).await;
    for (path, state) in [("/api/401", "failing"), ("/api/200", "healthy"), ("/api/401", "healthy")] {
        gateway.get(path).await;
        assert_eq!(gateway.status("api").await["state"], state, "after {path}");
    }
}

#[tokio::test]
async fn a_provider_whose_answers_break_off_is_failing() {
    let provider = moody().await;
    let gateway = Gateway::start(&("access_log = '-'\n".to_owned() + &provider.config(""))).await;
    for _ in 0..3 {
        crate::support::raw(
            gateway.listen,
            "GET /api/cut HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n",
        )
        .await;
    }
    let cause = "The last 3 attempts failed: its answers break off.";
    until("the state", async || gateway.status("api").await["cause"] == cause).await;
    gateway.wait_for_log(r#""cut_short":true"#).await;
    gateway.get("/api/200").await;
    until("its end", async || gateway.status("api").await["state"] == "healthy").await;
}

#[tokio::test]
async fn a_customer_with_a_dead_key_is_named_until_it_is_served() {
    let provider = moody().await;
    let gateway = Gateway::start(&provider.config("")).await;
    let call = |path, account| gateway.get(path).header("paceline-account", account);
    for _ in 0..3 {
        call("/api/401", "shop-7").await;
        call("/api/200", "shop-8").await;
    }
    let browser = dashboard(&gateway, "/providers/api").await;
    browser.sees(".notes", "1 of 2 accounts failing: shop-7").await;
    browser.sees(".holds", "it answers 401").await;
    call("/api/200", "shop-7").await;
    assert_eq!(gateway.status("api").await["notes"], json!([]));
}

#[tokio::test]
async fn one_paused_account_of_300_is_named_found_and_reset_even_after_a_restart() {
    let provider = moody().await;
    let mut gateway = Gateway::start(&provider.config("limits = ['1000/hour']")).await;
    let key = "sk-Zx81Kq0PmA7c2LdE9rTb";
    for account in ["seller-117", key] {
        assert_eq!(gateway.get("/api/429").header("paceline-account", account).await.status, 429);
    }
    gateway.admin("POST", &format!("/v1/providers/api/reset?account={key}")).await;
    for number in (0..299).filter(|number| *number != 117) {
        gateway.get("/api/200").header("paceline-account", &format!("seller-{number}")).await;
    }
    let status = gateway.status("api").await;
    assert_eq!(status["state"], "healthy");
    assert!(
        status["refused_accounts"].to_string().contains("seller-117") && !status.to_string().contains("Zx81"),
        "{status}"
    );
    let hidden = gateway.admin("GET", &format!("/v1/providers/api/accounts?search={key}")).await.json();
    assert!(hidden["scopes"][0]["account"].as_str().unwrap().starts_with('#'), "{hidden}");
    assert!(!gateway.admin("GET", "/v1/usage?by=account").await.text().contains("Zx81"));

    gateway.stop().await;
    gateway.restart().await;
    let browser = dashboard(&gateway, "/").await;
    browser.sees(".row .notes", "1 of 300 accounts paused: seller-117").await;
    assert!(
        status_text(&gateway, &["--provider", "api", "--account", "SELLER-42"])
            .contains("1 of 1000 used | seller-42")
    );
    browser.go("/providers/api").await;
    browser.press("[name=account]", &format!("ller-11{ENTER}")).await;
    browser.sees("[aria-label=Limits]", "11 accounts found").await;
    browser.choose(".holds", "Reset").await;
    browser.sees("dialog[open]", "This cannot be undone").await;
    browser.choose("dialog[open]", "Reset it").await;
    browser.sees("#result", "1 pause lifted").await;
    assert_eq!(gateway.get("/api/200").header("paceline-account", "seller-117").await.status, 200);
}

#[tokio::test]
async fn who_spent_a_budget_is_seen_long_after_and_through_a_restart() {
    let provider = Provider::echo().await;
    let callers =
        "callers.cron = { token.file = 'cron', limits.api = ['5/day'] }\ncallers.web.token.file = 'web'\n";
    let launch = Launch::config(&(callers.to_owned() + &provider.config("")));
    let mut gateway = launch.file("cron", "c").file("web", "w").start().await;
    for token in ["c"; 8].into_iter().chain(["w"]) {
        gateway.get("/api/items").header("paceline-token", token).header("paceline-tenant", "acme").await;
    }
    gateway.stop().await;
    gateway.restart().await;

    let browser = dashboard(&gateway, "/providers/api").await;
    browser.sees(".why", "The budget 5/day of the caller cron is spent.").await;
    browser.sees(".usage tbody tr", "cron\tacme\t5\t3").await;
    for (range, title) in [("5min", "Calls a second"), ("24h", "15 min"), ("30d", "6 h")] {
        browser.go(&format!("/providers/api?range={range}")).await;
        browser.sees("[data-key=accepted] h3", title).await;
        browser.sees("[data-key=accepted] .legend", "accepted 6\ndeferred 3").await;
    }
    browser.go("/usage?by=caller&search=WE").await;
    browser.sees(".usage tbody tr", "web\t1").await;
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
async fn a_limit_that_is_too_high_is_a_finding() {
    let provider = Provider::start(Stub::builder().limit(Limit::sliding(5, ms(1000)))).await;
    let gateway = Gateway::start(&provider.config("limits = ['10/s']\nmax_wait = '5min'")).await;
    let _calls: Vec<_> = (0..300).map(|number| gateway.get(&format!("/api/{number}")).spawn()).collect();
    until("the finding", async || findings(&gateway).await.iter().any(|it| it["code"] == "limit_too_high"))
        .await;
}

#[tokio::test]
async fn throughput_is_held_against_a_limit_only_where_one_number_is_true() {
    let provider = Provider::echo().await;
    let cases: [(&str, &[&str], Value); 5] = [
        ("'10/s'", &["a"], json!(10.0)),
        ("'10/s', '5000/hour'", &["a"], json!(10.0)),
        ("'5000/hour'", &["a"], json!(null)),
        ("'10/s'", &["a", "b"], json!(null)),
        ("'10/s', '900 tokens/min'", &["a"], json!(null)),
    ];
    for (limits, accounts, expected) in cases {
        let gateway = Gateway::start(&provider.config(&format!("limits = [{limits}]"))).await;
        Call::all(accounts.iter().map(|it| gateway.get("/api/x").header("paceline-account", it))).await;
        assert_eq!(gateway.status("api").await["traffic"]["limit_per_s"], expected, "{limits} {accounts:?}");
    }
}

#[tokio::test]
async fn a_queue_over_many_accounts_is_counted_whole_and_shows_its_age() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("limits = ['1/min']\nmax_wait = '1h'")).await;
    let _calls: Vec<_> = (0..60)
        .map(|n| gateway.get("/api/x").header("paceline-account", &format!("shop-{}", n % 20)).spawn())
        .collect();
    let cause = "40 calls wait for the limit 1/min of the account, and 19 more like it.";
    until("the calls to queue", async || gateway.status("api").await["cause"] == cause).await;

    until("them to age", async || gateway.status("api").await["oldest_wait_s"].as_f64() > Some(1.0)).await;
    assert!(
        gateway
            .admin("GET", "/metrics")
            .await
            .text()
            .contains("paceline_waiting_calls{provider=\"api\",reason=\"limit\"} 40")
    );
}

#[tokio::test]
async fn a_quota_is_spent_until_its_reset_and_no_longer() {
    let quota = |reset: &str| {
        Reply::status(200)
            .header("ratelimit-policy", "\"core\";q=100;w=3600")
            .header("ratelimit", &format!("\"core\";r=0;t={reset}"))
    };
    let provider = Provider::scripted([quota("1"), quota("1800")]).await;
    let gateway = Gateway::start(&provider.config("")).await;
    gateway.get("/api/x").await;
    until("the reset", async || gateway.status("api").await["scopes"][0]["quotas"][0]["remaining"].is_null())
        .await;
    assert_eq!(gateway.status("api").await["state"], "healthy");

    gateway.get("/api/x").await;
    let status = gateway.status("api").await;
    assert!(status["state"] == "spent" && status["ends_in_s"].as_f64() > Some(1700.0), "{status}");
}

#[tokio::test]
async fn a_limit_with_too_few_tokens_left_for_a_call_is_spent() {
    let provider = Provider::echo().await;
    let gateway = Gateway::start(&provider.config("limits = ['1000 tokens/day']")).await;
    for status in [200, 429] {
        assert_eq!(gateway.get("/api/x").header("paceline-cost", "tokens=600").await.status, status);
    }
    assert_eq!(gateway.status("api").await["state"], "spent");
}
