//! Callers and a provider that misbehave in every ordinary way.

use std::net::SocketAddr;
use std::ops::AddAssign;

use bytes::Bytes;
use fastrand::Rng;
use paceline_stub::{Arrival, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Call, Connection, ms, raw};

/// The paths at which the provider fails, each in its own way.
const TROUBLES: [&str; 6] = ["reset", "cut", "stall", "never", "unavailable", "throttle"];
/// Each is counted apart. A ledger keeps up to 20,000 idle counts, and filling those would hide a slow leak.
const ITEMS: u64 = 500;
static MEGABYTE: [u8; 1 << 20] = [b'x'; 1 << 20];

pub fn reply(arrival: &Arrival) -> Reply {
    let ok = Reply::status(200);
    match arrival.target.split('/').nth(1).unwrap_or_default() {
        "reset" => Reply::hang_up(),
        "cut" => ok.chunks(["a"], ms(0)).then_cut(),
        "stall" => ok.chunks(["a"], ms(0)).then_stall(),
        "never" => Reply::never(),
        "unavailable" => Reply::status(503),
        "throttle" => Reply::status(429).header("retry-after", "0.05"),
        "stream" => ok.chunks(["data: a\n\n"; 5], ms(10)),
        "large" => ok.chunks(vec![Bytes::from_static(&MEGABYTE); 32], ms(0)),
        _ => ok.body("{}").after(ms(5)),
    }
}

/// `line` is a method and a target, and `fields` are whole lines.
pub fn request(line: &str, fields: &str, body_bytes: usize) -> Vec<u8> {
    let head = format!("{line} HTTP/1.1\r\nhost: localhost\r\n{fields}content-length: {body_bytes}\r\n\r\n");
    [head.as_bytes(), &MEGABYTE[..body_bytes]].concat()
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// Good calls to a good path, and how many of them did not succeed.
    pub ordinary: u64,
    pub failed: u64,
    pub hang_ups: u64,
    pub provider_faults: u64,
    pub jobs_and_permits: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.ordinary += other.ordinary;
        self.failed += other.failed;
        self.hang_ups += other.hang_ups;
        self.provider_faults += other.provider_faults;
        self.jobs_and_permits += other.jobs_and_permits;
    }
}

pub struct Caller {
    pub gateway: SocketAddr,
    pub random: Rng,
    pub tally: Tally,
}

impl Caller {
    pub async fn run(mut self, until: Instant) -> Tally {
        while Instant::now() < until {
            let provider = if self.random.bool() { "api" } else { "secure" };
            match self.random.u8(..100) {
                0..40 => self.call_properly(provider).await,
                40..70 => self.hang_up(provider).await,
                70..85 => self.meet_a_fault(provider).await,
                85..99 => self.leave_work_behind(provider).await,
                _ => self.fall_silent(provider).await,
            }
            sleep(ms(self.random.u64(..20))).await;
        }
        self.tally
    }

    /// Each has a tenant that was never seen before, and so must be forgotten again.
    async fn call_properly(&mut self, provider: &str) {
        let mut connection = Connection::to(self.gateway).await;
        for _ in 0..5 {
            let (id, size) = (self.random.u64(..), self.random.usize(..4096));
            let call = Call::new(self.gateway, "PUT", &format!("/{provider}/items/{}", id % ITEMS))
                .header("paceline-tenant", &id.to_string())
                .header("paceline-priority", self.random.choice(["urgent", "normal", "bulk"]).unwrap());
            let answer = connection.send(call.body(&MEGABYTE[..size])).await;
            self.tally.ordinary += 1;
            if answer.status != 200 {
                self.tally.failed += 1;
                return eprintln!("an ordinary call failed: {answer:?}");
            }
        }
    }

    /// In its request, in the queue, or in the answer; with a close or a reset.
    async fn hang_up(&mut self, provider: &str) {
        let path = self.random.choice(["/api/stream", "/secure/stream", "/passing/stream"]).unwrap();
        let whole = match self.random.bool() {
            true => request(&format!("GET {path}"), "", 0),
            false => request(&format!("POST /{provider}/never"), "", self.random.usize(..200_000)),
        };
        let sent = if self.random.bool() { whole.len() } else { self.random.usize(..whole.len()) };
        let mut stream = TcpStream::connect(self.gateway).await.unwrap();
        // The gateway may have refused and closed already.
        let _ = stream.write_all(&whole[..sent]).await;
        let _ = timeout(ms(self.random.u64(..40)), stream.read_u8()).await;
        if self.random.bool() {
            let _ = stream.set_zero_linger();
        }
        self.tally.hang_ups += 1;
    }

    async fn meet_a_fault(&mut self, provider: &str) {
        let (method, trouble) =
            (self.random.choice(["GET", "POST"]).unwrap(), self.random.choice(TROUBLES).unwrap());
        // An account of their own, so that the pauses and lessons of these calls hold up no others.
        let fields = format!("connection: close\r\npaceline-account: {trouble}\r\npaceline-deadline: 1s\r\n");
        raw(self.gateway, request(&format!("{method} /{provider}/{trouble}"), &fields, 100)).await;
        self.tally.provider_faults += 1;
    }

    /// A job, or a permit that is never reported.
    async fn leave_work_behind(&mut self, provider: &str) {
        let path = self.random.choice(["orders", "orders", "reset"]).unwrap();
        let call = match self.random.bool() {
            true => {
                Call::new(self.gateway, "PUT", &format!("/{provider}/{path}")).header("paceline-mode", "job")
            }
            false => Call::new(self.gateway, "POST", "/_paceline/v1/permits"),
        };
        let answer = call.json(&serde_json::json!({ "provider": provider, "ttl": 0.05 })).await;
        assert!(matches!(answer.status, 201 | 202), "{answer:?}");
        self.tally.jobs_and_permits += 1;
    }

    /// Stays connected until the gateway gives up on it.
    async fn fall_silent(&mut self, provider: &str) {
        let upload = request(&format!("POST /{provider}/orders"), "", 1000);
        let unread = request(&format!("GET /{provider}/large"), "", 0);
        let said = self.random.choice([&upload[..10], &upload[..500], &unread]).unwrap();
        let mut stream = TcpStream::connect(self.gateway).await.unwrap();
        stream.write_all(said).await.unwrap();
        sleep(2 * crate::rounds::CALLER_TIMEOUT).await;
        self.tally.hang_ups += 1;
    }
}
