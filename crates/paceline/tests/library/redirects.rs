//! Redirects, over real sockets: no write goes twice, and no key goes to another host.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::client::legacy::Client as Hyper;
use hyper_util::rt::TokioExecutor;
use paceline::{Limiter, Outcome, Report};
use paceline_stub::{Arrival, Reply, Server, Stub};
use reqwest::redirect::Policy;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tower::{Layer, ServiceExt};
use tower_http::follow_redirect::FollowRedirect;

use crate::builder;

const BEARER: &str = "keys = [{ command = ['echo', 'k1'] }]";
const CUSTOM: &str = "keys = [{ command = ['echo', 'k1'] }]\nkey_header = 'X-Api-Key: {key}'";

fn limiter(settings: &str) -> Limiter {
    builder(&format!("retry.base = '1ms'\nconcurrency = 1\n{settings}")).build().unwrap()
}

fn wrapping(client: reqwest::ClientBuilder, settings: &str) -> ClientWithMiddleware {
    ClientBuilder::new(client.no_proxy().build().unwrap()).with(limiter(settings)).build()
}

/// With reqwest's own redirects left on.
fn following(settings: &str) -> ClientWithMiddleware {
    wrapping(reqwest::Client::builder(), settings)
}

fn own(settings: &str) -> ClientWithMiddleware {
    limiter(settings).client(reqwest::Client::builder().no_proxy()).unwrap()
}

async fn serve(respond: impl Fn(&Arrival) -> Reply + Send + Sync + 'static) -> (Stub, Server) {
    let stub = Stub::builder().respond(respond).build();
    let server = stub.listen("127.0.0.1:0").await.unwrap();
    (stub, server)
}

fn redirect(status: u16, location: &str) -> Reply {
    Reply::status(status).header("location", location).body("moved")
}

fn closed_port() -> String {
    format!("http://{}/", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

/// Answers a POST with a redirect, and the first GET with 429.
async fn shop(status: u16, location: String) -> (Stub, Server) {
    let is_first = AtomicBool::new(true);
    serve(move |arrival| match arrival.method.as_str() {
        "POST" => redirect(status, &location),
        _ if is_first.swap(false, Ordering::Relaxed) => Reply::status(429).header("retry-after", "0"),
        _ => Reply::status(200).body("order 1"),
    })
    .await
}

fn posts(stub: &Stub) -> usize {
    stub.arrivals().iter().filter(|arrival| arrival.method == "POST").count()
}

fn outcome(sent: reqwest_middleware::Result<reqwest::Response>) -> Outcome {
    match sent {
        Ok(response) => response.extensions().get::<Report>().unwrap().outcome(),
        Err(reqwest_middleware::Error::Middleware(error)) => {
            let error: paceline::Error = error.downcast().unwrap();
            assert!(error.may_have_been_sent(), "{error}");
            error.report().outcome()
        }
        Err(error) => panic!("not the limiter's: {error}"),
    }
}

fn has_seen_the_key(stub: &Stub) -> bool {
    let has_key = |arrival: &Arrival| arrival.headers.values().any(|value| value.as_bytes().ends_with(b"k1"));
    stub.arrivals().iter().any(has_key)
}

#[tokio::test]
async fn a_write_that_the_client_has_redirected_is_not_sent_again() {
    for settings in ["", BEARER, CUSTOM] {
        for location in ["/orders/1".into(), "/orders".into(), closed_port(), "ftp://127.0.0.1/".into()] {
            for (status, body) in [(303, "order"), (302, "order"), (303, "")] {
                let (stub, server) = shop(status, location.clone()).await;
                let sent =
                    following(settings).post(format!("{}/orders", server.url())).body(body).send().await;
                let case = format!("{settings} {status} {location} {body:?}");
                assert_eq!((outcome(sent), posts(&stub)), (Outcome::Review, 1), "{case}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_refused_or_finds_no_connection_is_still_repeated() {
    for settings in ["", BEARER, CUSTOM] {
        for body in ["order", ""] {
            let stub = Stub::builder().script([Reply::status(429).header("retry-after", "0")]).build();
            let server = stub.listen("127.0.0.1:0").await.unwrap();
            let client = following(settings);
            assert_eq!(outcome(client.post(server.url()).body(body).send().await), Outcome::Success);
            assert!(posts(&stub) == 2 && stub.arrivals().iter().all(|arrival| arrival.body == body));

            let error = client.post(closed_port()).body(body).send().await.unwrap_err().to_string();
            assert!(error.contains("all 5 attempts are used"), "{error}");
        }
    }
}

#[tokio::test]
async fn the_limiters_own_client_repeats_only_the_read_that_follows_a_write() {
    let (stub, server) = shop(303, "/orders/1".into()).await;
    let response = own(CUSTOM).post(format!("{}/orders", server.url())).body("order").send().await.unwrap();

    assert_eq!(response.url().path(), "/orders/1");
    assert_eq!(response.text().await.unwrap(), "order 1");
    let arrivals = stub.arrivals();
    assert_eq!(
        arrivals.iter().map(|arrival| arrival.method.as_str()).collect::<Vec<_>>(),
        ["POST", "GET", "GET"]
    );
    assert!(arrivals.iter().all(|arrival| arrival.headers["x-api-key"] == "k1"));
}

#[tokio::test]
async fn a_write_has_succeeded_even_if_its_result_cannot_be_read() {
    for (reply, status) in [(Reply::hang_up(), 303), (Reply::status(404), 404)] {
        let (stub, server) =
            serve(move |arrival| if arrival.method == "POST" { redirect(303, "/1") } else { reply.clone() })
                .await;
        let response = own("").post(server.url()).body("order").send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), outcome(Ok(response)), posts(&stub)),
            (status, Outcome::Success, 1)
        );
    }
}

#[tokio::test]
async fn no_redirect_takes_a_key_to_another_host() {
    for settings in [BEARER, CUSTOM] {
        for status in [301, 302, 303, 307, 308] {
            for (method, body) in [("GET", None), ("POST", Some("order")), ("POST", None), ("DELETE", None)] {
                for client in [following(settings), own(settings)] {
                    let (other, elsewhere) =
                        serve(
                            |it| if it.target == "/" { redirect(303, "/file") } else { Reply::status(200) },
                        )
                        .await;
                    let location = elsewhere.url();
                    let (provider, server) = serve(move |_| redirect(status, &location)).await;
                    let request = client.request(method.parse().unwrap(), server.url());
                    let _ = body.into_iter().fold(request, |request, body| request.body(body)).send().await;
                    assert!(
                        has_seen_the_key(&provider) && !has_seen_the_key(&other),
                        "{settings} {status} {method}"
                    );
                    assert!(method != "POST" || posts(&provider) == 1);
                }
            }
        }
    }
}

#[tokio::test]
async fn a_client_with_a_key_still_does_with_redirects_what_it_was_built_to() {
    let (_, elsewhere) = serve(|_| Reply::status(200).body("file")).await;
    let download = elsewhere.url();
    let (_, server) = serve(move |arrival| match &*arrival.target {
        "/old" => redirect(301, "/new"),
        "/new" => redirect(302, &download),
        "/upload" => redirect(307, "/store"),
        _ => Reply::status(201).body(arrival.body.clone()),
    })
    .await;
    for settings in ["", BEARER, CUSTOM] {
        let response = following(settings).get(format!("{}/old", server.url())).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), "file", "{settings}");
        let response = following(settings).post(format!("{}/upload", server.url())).body("data").send().await;
        assert_eq!(response.unwrap().text().await.unwrap(), "data", "{settings}");

        let staying = wrapping(reqwest::Client::builder().redirect(Policy::none()), settings);
        assert_eq!(staying.get(format!("{}/old", server.url())).send().await.unwrap().status(), 301);
        let response = own(settings).get(format!("{}/old", server.url())).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.url().path()), (302, "/new"));
    }
}

async fn through_tower(settings: &str, method: &str, url: String, body: &'static str) -> Report {
    let client = FollowRedirect::new(Hyper::builder(TokioExecutor::new()).build_http());
    let request = http::Request::builder().method(method).uri(url).body(Full::<Bytes>::from(body)).unwrap();
    match limiter(settings).layer(client).oneshot(request).await {
        Ok(response) => response.extensions().get::<Report>().unwrap().clone(),
        Err(error) => error.report().clone(),
    }
}

#[tokio::test]
async fn the_same_holds_for_a_tower_service_that_follows_redirects() {
    for body in ["order", ""] {
        for location in ["/orders".into(), closed_port()] {
            let (stub, server) = shop(303, location).await;
            let report = through_tower("", "POST", format!("{}/orders", server.url()), body).await;
            assert_eq!((report.outcome(), posts(&stub)), (Outcome::Review, 1));
        }
        let report = through_tower(CUSTOM, "POST", closed_port(), body).await;
        assert_eq!((report.outcome(), report.attempts()), (Outcome::Stop, 5));
    }
    let (other, elsewhere) = serve(|_| Reply::status(200)).await;
    let location = elsewhere.url();
    let (_, server) = serve(move |_| redirect(302, &location)).await;
    assert_eq!(through_tower(CUSTOM, "GET", server.url(), "").await.outcome(), Outcome::Stop);
    assert_eq!(through_tower(BEARER, "GET", server.url(), "").await.outcome(), Outcome::Success);
    assert!(!has_seen_the_key(&other));
}
