//! The real pipeline and pool in front of the stub, under tokio's paused time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use paceline_stub::{Arrival, Reply, Server, Stub};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval};

use crate::config::Config;
use crate::job_service::JobService;
use crate::net::Upload;
use crate::pipeline::{self, ListenerKind, Pipeline, Request};
use crate::registry::Registry;

pub type Headers<'a> = &'a [(&'static str, &'a str)];

#[derive(Clone)]
pub struct Rig {
    pub stub: Stub,
    pub pipeline: Arc<Pipeline>,
    registry: Arc<Registry>,
    _held: Arc<(Server, TempDir)>,
}

#[derive(Debug)]
pub struct Got {
    /// 0 for an error of the gateway's own, whose message is then the text.
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub took: Duration,
}

impl Got {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub fn field<'a>(arrival: &'a Arrival, name: &str) -> &'a str {
    arrival.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

/// A 200 with this ETag and body, or a 304 for a request that has the ETag.
pub fn tagged(arrival: &Arrival, etag: &str, body: &str) -> Reply {
    let etag = format!("W/\"{etag}\"");
    let is_known = field(arrival, "if-none-match") == etag;
    if is_known { Reply::status(304) } else { Reply::status(200).body(body.to_owned()) }.header("etag", &etag)
}

impl Rig {
    /// `settings` are the provider's, apart from any before `[api]`.
    /// In them, KEYS stands for a folder whose files `a` and `b` hold their own names, beside a `token`.
    pub async fn new(settings: &str, respond: impl Fn(&Arrival) -> Reply + Send + Sync + 'static) -> Self {
        let stub = Stub::builder().respond(respond).build();
        let (server, keys) = (stub.listen("127.0.0.1:0").await.unwrap(), TempDir::new().unwrap());
        for (name, key) in [("a", "a"), ("b", "b"), ("token", "a-token-that-is-long-enough")] {
            std::fs::write(keys.path().join(name), key).unwrap();
        }
        let (own, provider) = settings.split_once("[api]").unwrap_or(("", settings));
        let config = format!("{own}\n[providers.api]\nupstream = '{}'\n{provider}", server.url());
        let config = config.replace("KEYS", keys.path().to_str().unwrap());
        let config = Config::parse(&config, &|_| Err("no files".into())).unwrap();
        let held = Arc::new((server, keys));

        // Paused time jumps to the next timer even if a socket has bytes. This keeps the jump short.
        let alive = Arc::downgrade(&held);
        tokio::spawn(async move {
            let mut ticks = interval(Duration::from_millis(2));
            while alive.strong_count() > 0 {
                ticks.tick().await;
            }
        });
        let pipeline = Arc::new(Pipeline::new(Arc::new(JobService::none()), config.cache_bytes));
        Self {
            stub,
            pipeline,
            registry: Arc::new(Registry::build(&config, None, None).unwrap()),
            _held: held,
        }
    }

    /// It is under way at once. Aborting the task hangs up.
    pub fn start(
        &self,
        method: Method,
        target: &str,
        headers: Headers<'_>,
        body: &'static str,
    ) -> JoinHandle<Got> {
        let request = http::Request::builder().method(method).uri(format!("/api{target}"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut head = request.body(()).unwrap().into_parts().0;
        let caller =
            head.headers.remove("caller").and_then(|name| self.registry.auth.caller(name.to_str().ok()?));
        let mut request = Request::route(&self.registry, &ListenerKind::All, caller, head).unwrap();
        (request.is_held, request.body) = (true, Upload::stored(Bytes::from(body)));
        let (pipeline, began) = (Arc::clone(&self.pipeline), Instant::now());
        tokio::spawn(async move {
            let Ok(pipeline::Reply::Sent(sent)) = pipeline.call(request).await else { panic!("not sent") };
            let (head, body) = match sent {
                Ok((response, _)) => response.into_parts(),
                Err(error) => {
                    return Got {
                        status: 0,
                        headers: HeaderMap::new(),
                        text: error.message,
                        took: began.elapsed(),
                    };
                }
            };
            let (status, text) = match body.collect().await {
                Ok(body) => (head.status.as_u16(), String::from_utf8(body.to_bytes().into()).unwrap()),
                Err(error) => (0, error.to_string()),
            };
            Got { status, headers: head.headers, text, took: began.elapsed() }
        })
    }

    pub fn read(&self, target: &str, headers: Headers<'_>) -> JoinHandle<Got> {
        self.start(Method::GET, target, headers, "")
    }

    pub async fn get(&self, target: &str, headers: Headers<'_>) -> Got {
        self.read(target, headers).await.unwrap()
    }

    pub async fn put(&self, target: &str, headers: Headers<'_>) -> Got {
        self.start(Method::PUT, target, headers, "").await.unwrap()
    }

    pub fn targets(&self) -> Vec<String> {
        self.stub.arrivals().into_iter().map(|arrival| arrival.target).collect()
    }

    /// This header of each request that has arrived.
    pub fn sent(&self, name: &str) -> Vec<String> {
        self.stub.arrivals().iter().map(|arrival| field(arrival, name).to_owned()).collect()
    }

    pub fn saved(&self, how: &str) -> u64 {
        let counters = &self.registry.provider("api").unwrap().telemetry.recorder.counters;
        counters.savings().find(|(name, _)| *name == how).unwrap().1
    }
}

pub async fn all(calls: impl IntoIterator<Item = JoinHandle<Got>>) -> Vec<Got> {
    let mut answers = Vec::new();
    for call in Vec::from_iter(calls) {
        answers.push(call.await.unwrap());
    }
    answers
}
