//! What an earlier release stored opens whole.

use paceline_stub::{Reply, Stub};

use super::launch;
use crate::standing;
use crate::support::Provider;

#[tokio::test]
#[ignore = "needs an earlier release: run scripts/test-upgrade"]
async fn jobs_counts_and_pauses_are_kept_by_an_upgrade() {
    for is_clean in [true, false] {
        let provider = Provider::start(Stub::builder().respond(|call| match call.target.as_str() {
            "/review" => Reply::hang_up(),
            "/stopped" => Reply::status(400),
            _ => Reply::status(201).body("made"),
        }))
        .await;
        let mut gateway = launch(&provider.config("limits = ['10/day']")).released().start().await;
        for state in ["done", "review", "stopped"] {
            gateway.post(&format!("/api/{state}"), "{}").job(state).queued().await;
            assert_eq!(gateway.settled(state).await["state"], state);
        }
        gateway.admin("POST", "/v1/providers/api/pause").await;
        for id in ["first", "second"] {
            gateway.post(&format!("/api/{id}"), id).job(id).header("paceline-order", "sku").queued().await;
        }
        if is_clean {
            assert!(gateway.stop().await.success());
        }

        gateway.upgrade().await;

        assert_eq!(gateway.status("api").await["paused"], true);
        for state in ["done", "review", "stopped"] {
            assert_eq!(standing(&gateway.job(state).await), (state, 1));
        }
        assert_eq!(gateway.get("/_paceline/v1/jobs/done/response").await.text(), "made");
        gateway.admin("POST", "/v1/providers/api/resume").await;
        assert_eq!(gateway.settled("second").await["state"], "done");
        assert_eq!(provider.targets()[3..], ["/first", "/second"]);
        assert_eq!(provider.arrivals()[4].body, "second");
        for status in [201, 201, 201, 201, 201, 429] {
            assert_eq!(gateway.get("/api/x").await.status, status);
        }
    }
}
