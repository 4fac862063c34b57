//! Durable jobs, through the real binary.

#![allow(clippy::unwrap_used)]

mod fleet;
mod fleet_run;
mod kill_run;
mod replace_run;
#[path = "../../../paceline-jobs/tests/store/server.rs"]
mod server;
mod storage;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;

use crate::support::{Call, Gateway, until};

const KEYED: &str = "idempotency = { header = 'Idempotency-Key', ttl = '1h' }";
const QUICK_RETRIES: &str = "retry = { base = '10ms', cap = '50ms' }";

/// Declares the tests that run on each store, beside the `configured` and `launch` that choose it.
macro_rules! suite {
    () => {
        mod accepting;
        mod crashes;
        mod dispatch;
        mod operating;
        mod replacing;
        mod review;
        mod upgrade;
        mod webhooks;

        async fn start(config: &str) -> crate::Gateway {
            launch(config).start().await
        }
    };
}

#[path = "."]
mod in_sqlite {
    use crate::support::Launch;

    suite!();

    fn configured(config: &str) -> String {
        config.into()
    }

    fn launch(config: &str) -> Launch {
        Launch::config(config)
    }
}

#[path = "."]
#[allow(clippy::duplicate_mod)]
mod in_postgres {
    use crate::server::Server;
    use crate::support::Launch;

    suite!();

    fn configured(config: &str) -> String {
        crate::fleet::setting("2s") + config
    }

    fn launch(config: &str) -> Launch {
        crate::fleet::member(&Server::shared().database(), &configured(config))
    }
}

#[tokio::test]
async fn the_newest_values_win_through_kills() {
    for uses_postgres in [false, true] {
        replace_run::ReplaceRun { products: 60, kills: 1, uses_postgres, seed: 1 }.run().await;
    }
}

impl Call {
    fn job(self, id: &str) -> Self {
        self.header("paceline-mode", "job").header("paceline-job-id", id)
    }

    /// Sends it, and requires that it is stored.
    async fn queued(self) -> Value {
        let answer = self.await;
        assert_eq!((answer.status, answer.header("paceline-outcome")), (202, "queued"), "{answer:?}");
        answer.json()
    }
}

impl Gateway {
    async fn job(&self, id: &str) -> Value {
        self.admin("GET", &format!("/v1/jobs/{id}")).await.json()
    }

    /// The job, once it no longer moves by itself.
    async fn settled(&self, id: &str) -> Value {
        let is_active = |job: Value| job["state"] == "waiting" || job["state"] == "sending";
        until(&format!("the job {id} to settle"), async || !is_active(self.job(id).await)).await;
        self.job(id).await
    }

    /// The job, once it has been put off until a known time.
    async fn deferred(&self, id: &str) -> Value {
        until(&format!("the job {id} to be put off"), async || self.job(id).await["not_before"].is_string())
            .await;
        self.job(id).await
    }
}

/// The state and the number of attempts.
fn standing(job: &Value) -> (&str, u64) {
    (job["state"].as_str().unwrap_or_else(|| panic!("not a job: {job}")), job["attempts"].as_u64().unwrap())
}

fn time(value: &Value) -> jiff::Timestamp {
    value.as_str().unwrap().parse().unwrap()
}
