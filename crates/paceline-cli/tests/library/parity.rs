//! One table of scripted cases. Every way of making a call must give the same result on each.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use paceline::{Error, Limiter, Options, Report};
use paceline_stub::{Reply, Stub};
use tower::{Layer, ServiceExt};

use crate::support::{Gateway, Provider};

const QUICK: &str = "retry = { attempts = 3, base = '5ms' }";
const KEYED: &str = "idempotency = { header = 'Idempotency-Key' }";

struct Case {
    name: &'static str,
    settings: &'static str,
    method: &'static str,
    script: Vec<Reply>,
    /// The outcome, and the attempts, each of which must have arrived.
    expected: (&'static str, u32),
}

fn cases() -> Vec<Case> {
    let case = |name, settings, method, script: &[Reply], expected| Case {
        name,
        settings,
        method,
        script: script.into(),
        expected,
    };
    let status = Reply::status;
    let wait = |seconds| status(429).header("Retry-After", seconds);
    let no_credit = status(429).body(r#"{"error":{"type":"insufficient_quota"}}"#);
    vec![
        case("accepted", "", "POST", &[], ("success", 1)),
        case("rejected", "", "GET", &[status(422)], ("stop", 1)),
        case("throttled", "", "POST", &[wait("0.05"), status(429)], ("success", 3)),
        case(
            "throttled in a body",
            "",
            "POST",
            &[status(400).body(r#"{"__type":"ThrottlingException"}"#)],
            ("success", 2),
        ),
        case("out of credit", "", "POST", &[no_credit], ("stop", 1)),
        case("a long wait", "", "POST", &[wait("3600")], ("defer", 1)),
        case("a failing read", "", "GET", &[status(503), status(500), status(502)], ("stop", 3)),
        case("a failing write", "", "POST", &[status(500)], ("review", 1)),
        case(
            "a failing idempotent write",
            "",
            "PUT",
            &[status(500), status(500), status(500)],
            ("review", 3),
        ),
        case("a lost read", "", "GET", &[Reply::hang_up()], ("success", 2)),
        case("a lost write", "", "POST", &[Reply::hang_up()], ("review", 1)),
        case("a lost write with a key", KEYED, "POST", &[Reply::hang_up(), status(409)], ("success", 3)),
        case("told not to retry", "", "GET", &[status(503).header("x-should-retry", "false")], ("stop", 1)),
    ]
}

#[derive(Clone, Copy, Debug)]
enum Mode {
    Gateway,
    Reqwest,
    Tower,
    Permit,
}

impl Mode {
    async fn call(self, provider: &Provider, settings: &str, method: &str) -> (String, u32) {
        let limiter = Limiter::builder().toml(settings).build().unwrap();
        let request = http::Request::builder().method(method).body(Full::<Bytes>::from("{}")).unwrap();
        let report = match self {
            Self::Gateway => {
                let gateway = Gateway::start(&provider.config(settings)).await;
                let answer = gateway.call(method, "/api/").body("{}").await;
                return (answer.summary().1.into(), answer.summary().2);
            }
            Self::Reqwest => {
                let client = reqwest::Client::builder().no_proxy().build().unwrap();
                let client = reqwest_middleware::ClientBuilder::new(client).with(limiter).build();
                match client.request(request.method().clone(), provider.url()).body("{}").send().await {
                    Ok(response) => response.extensions().get::<Report>().unwrap().clone(),
                    Err(reqwest_middleware::Error::Middleware(error)) => {
                        error.downcast::<Error>().unwrap().report().clone()
                    }
                    Err(error) => panic!("{error}"),
                }
            }
            Self::Tower => match limiter.layer(Stub::clone(provider)).oneshot(request).await {
                Ok(response) => response.extensions().get::<Report>().unwrap().clone(),
                Err(error) => error.report().clone(),
            },
            Self::Permit => by_permit(&limiter, provider, request).await,
        };
        (report.outcome().to_string(), report.attempts())
    }
}

async fn by_permit(
    limiter: &Limiter,
    provider: &Provider,
    mut request: http::Request<Full<Bytes>>,
) -> Report {
    let mut permit = limiter.acquire_for(request.method(), "/", &Options::new()).await.unwrap();
    loop {
        request.headers_mut().clone_from(permit.headers());
        let completion =
            match Stub::clone(provider).oneshot(request.clone()).await.map(http::Response::into_parts) {
                Ok((head, body)) => {
                    permit.complete(head.status, &head.headers, &body.collect().await.unwrap().to_bytes())
                }
                Err(_) => permit.no_answer(),
            };
        let report = completion.report().clone();
        let Some(next) = completion.retry().await.unwrap() else { return report };
        permit = next;
    }
}

#[tokio::test]
async fn every_way_of_calling_gives_the_same_results() {
    for case in cases() {
        for mode in [Mode::Gateway, Mode::Reqwest, Mode::Tower, Mode::Permit] {
            let provider = Provider::scripted(case.script.clone()).await;
            let (outcome, attempts) =
                mode.call(&provider, &format!("{QUICK}\n{}", case.settings), case.method).await;
            assert_eq!((outcome.as_str(), attempts), case.expected, "{}, by {mode:?}", case.name);

            let keys: Vec<_> =
                provider.arrivals().iter().map(|it| it.headers.get("idempotency-key").cloned()).collect();
            assert_eq!(keys, vec![keys[0].clone(); attempts as usize], "{}, by {mode:?}", case.name);
            assert_eq!(keys[0].is_some(), case.settings == KEYED);
        }
    }
}
