//! Updates many products several times while gateways are killed, and then checks every job against the provider's
//! own record. The benchmark runs it at full size.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use crate::kill_run::{ended_jobs, submit_as};
use crate::server::Server;
use crate::support::{Gateway, Launch, Provider, ms, until};
use paceline_stub::Stub;

const UPDATES: usize = 5;

pub struct ReplaceRun {
    pub products: usize,
    /// In each round of updates, and as many again while the jobs are sent.
    pub kills: usize,
    /// With two gateways, in place of one with SQLite.
    pub uses_postgres: bool,
    pub seed: u64,
}

impl ReplaceRun {
    /// Returns the calls that the provider got. Panics if it ends with a stale value, or gets a replaced one.
    pub async fn run(&self) -> usize {
        let provider = Provider::start(Stub::builder().latency(ms(20))).await;
        let server = self.uses_postgres.then(|| Server::start("", &[]));
        let store = server
            .as_ref()
            .map(|it| format!("postgres = {{ url = '{}', lease = '1s' }}\n", it.database().url));
        let config =
            |limit| store.clone().unwrap_or_default() + &provider.config(&format!("limits = ['{limit}']"));
        let mut gateways = Vec::new();
        for _ in 0..=usize::from(self.uses_postgres) {
            gateways.push(Launch::config(&config("1/s")).start().await);
        }

        let mut random = fastrand::Rng::with_seed(self.seed);
        for update in 0..UPDATES {
            let mut unacknowledged: VecDeque<_> =
                (0..self.products).map(|it| it * UPDATES + update).collect();
            for _ in 0..self.kills {
                let batch = unacknowledged.drain(..self.products / (self.kills + 1)).collect();
                let victim = random.choice(&mut gateways).unwrap();
                let submitting = tokio::spawn(submit(victim.listen, batch));
                tokio::time::sleep(ms(random.u64(5..40))).await;
                victim.kill();
                unacknowledged.extend(submitting.await.unwrap());
                victim.restart().await;
            }
            let address = gateways[update % gateways.len()].listen;
            assert!(submit(address, unacknowledged.into()).await.is_empty());
        }

        let sent_meanwhile = provider.arrivals().len();
        for gateway in &gateways {
            gateway.reload(&config("100/s")).await;
        }
        for kill in 1..=self.kills {
            provider.wait_for_arrivals(kill * self.products / (self.kills + 1)).await;
            random.choice(&mut gateways).unwrap().restart().await;
        }
        until("every product", async || last_values(&provider).len() == self.products).await;
        let done = self.check(&gateways[0], &provider).await;
        assert!(done <= self.products + sent_meanwhile + UPDATES * self.kills + 2, "{done} jobs were sent");
        provider.arrivals().len()
    }

    /// Returns how many jobs are done.
    async fn check(&self, gateway: &Gateway, provider: &Provider) -> usize {
        let (jobs, arrived) = (ended_jobs(gateway).await, ids(provider));
        assert_eq!(jobs.len(), self.products * UPDATES, "acknowledged jobs are lost");
        assert!(last_values(provider).values().all(|update| *update == UPDATES - 1), "a product is stale");
        for job in &jobs {
            let number = |member: &str| job[member].as_str().map(|id| id.parse::<usize>().unwrap());
            let id = number("id").unwrap();
            match job["state"].as_str().unwrap() {
                "done" => assert!(arrived.contains(&id), "{job}"),
                _ => assert!(!arrived.contains(&id) && number("replaced_by") == Some(id + 1), "{job}"),
            }
        }
        jobs.iter().filter(|job| job["state"] == "done").count()
    }
}

fn ids(provider: &Provider) -> Vec<usize> {
    provider.targets().iter().map(|target| target.rsplit('?').next().unwrap().parse().unwrap()).collect()
}

fn last_values(provider: &Provider) -> BTreeMap<usize, usize> {
    let mut values = BTreeMap::new();
    values.extend(ids(provider).into_iter().map(|id| (id / UPDATES, id % UPDATES)));
    values
}

/// Returns the jobs that were not acknowledged.
async fn submit(address: SocketAddr, jobs: Vec<usize>) -> Vec<usize> {
    submit_as(address, jobs, "PUT /api/stock", |id| format!("paceline-replace: sku-{}\r\n", id / UPDATES))
        .await
}
