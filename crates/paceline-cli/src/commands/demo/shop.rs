//! The demo's provider: a stub with a rate limit, which now and then loses its answer to an order.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use paceline_stub::{Arrival, Limit, Reply, Server, Stub};
use parking_lot::Mutex;
use serde_json::json;

use super::workers::ORDERS;
use crate::Failure;

/// Calls a second.
pub const LIMIT: u64 = 40;
pub const LOST_EVERY: u64 = 10;
pub const KEY_HEADER: &str = "Idempotency-Key";

pub struct Shop {
    stub: Stub,
    server: Server,
    book: Arc<Mutex<OrderBook>>,
}

#[derive(Default)]
struct OrderBook {
    placed: u64,
    duplicates: u64,
    /// Only as many as the comparison places.
    seen: HashSet<Bytes>,
}

impl Shop {
    /// On `port`, or on any if that is taken.
    pub async fn open(port: u16) -> Result<Self, Failure> {
        let book = Arc::new(Mutex::new(OrderBook::default()));
        let shared = Arc::clone(&book);
        let stub = Stub::builder()
            .limit(Limit::sliding(LIMIT, Duration::from_secs(1)))
            .latency(Duration::from_millis(30))
            .idempotency(KEY_HEADER)
            .respond(move |arrival| shared.lock().answer(arrival))
            .build();
        let server = match stub.listen((Ipv4Addr::LOCALHOST, port)).await {
            Err(_) => stub.listen((Ipv4Addr::LOCALHOST, 0)).await,
            listening => listening,
        };
        let remedy = "the demo needs the loopback interface";
        let server = server.map_err(|error| format!("cannot listen on 127.0.0.1: {error}; {remedy}"))?;
        Ok(Self { stub, server, book })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn refusals(&self) -> u64 {
        self.stub.refused()
    }

    pub fn duplicates(&self) -> u64 {
        self.book.lock().duplicates
    }
}

impl OrderBook {
    /// The stub calls this only for a call that takes effect, and not for a repeat of a key.
    fn answer(&mut self, arrival: &Arrival) -> Reply {
        if arrival.method != http::Method::POST {
            return json_reply(200, &json!({ "item": arrival.target, "in_stock": true }));
        }
        self.placed += 1;
        self.duplicates += u64::from(self.seen.contains(&arrival.body));
        if self.seen.len() < ORDERS as usize {
            self.seen.insert(arrival.body.clone());
        }
        if self.placed.is_multiple_of(LOST_EVERY) {
            Reply::hang_up()
        } else {
            json_reply(201, &json!({ "order": self.placed }))
        }
    }
}

fn json_reply(status: u16, body: &serde_json::Value) -> Reply {
    Reply::status(status).header("content-type", "application/json").body(format!("{body}\n"))
}
