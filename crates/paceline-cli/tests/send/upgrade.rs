//! A run that an earlier release began is finished by this one.

use paceline_stub::Stub;

use crate::support::{Provider, ms};
use crate::{Sending, column, rows, send};

#[tokio::test]
#[ignore = "needs an earlier release: run scripts/test-upgrade"]
async fn an_interrupted_run_is_resumed_after_an_upgrade() {
    let released = std::env::var("PACELINE_RELEASED").expect("run scripts/test-upgrade");
    for (begins_configured, ends_configured) in [(false, false), (true, true), (false, true)] {
        for is_clean in [true, false] {
            let (provider, folder) = (Provider::start(Stub::builder().latency(ms(30))).await, rows(60));
            folder.write("paceline.toml", provider.config(""));
            let whole = format!("{}/items/{{{{id}}}}", provider.url());
            let args = |is_configured| {
                let url = if is_configured { "/api/items/{{id}}" } else { &whole };
                ["--url", url, "--body", r#"{"id":{{id}}}"#, "--parallel", "2", "--json"]
            };
            let sending = Sending::start_with(folder.command(&released), &args(begins_configured));
            provider.wait_for_arrivals(20).await;
            if is_clean {
                sending.interrupt().await;
                assert_eq!(sending.end().await.status, Some(1));
            } else {
                drop(sending);
            }

            let output = send(&folder, &args(ends_configured)).await;
            assert!(output.stderr.contains("resuming"), "{output:?}");
            let outcomes = column(&output, "outcome");
            let succeeded = outcomes.iter().filter(|outcome| *outcome == "success").count();
            assert!(outcomes.len() == 60 && succeeded >= if is_clean { 60 } else { 58 }, "{output:?}");
            assert!(itertools::Itertools::all_unique(&mut provider.targets().iter()));
            assert!(provider.arrivals().len() >= succeeded);
        }
    }
}
