//! The reqwest middleware, over real sockets.

use http_body_util::Full;
use paceline::{ErrorKind, Outcome, Report};
use paceline_stub::{Reply, Stub};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};

use crate::builder;

fn client(settings: &str) -> ClientWithMiddleware {
    let limiter = builder(&format!("retry.base = '1ms'\n{settings}")).build().unwrap();
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap()).with(limiter).build()
}

fn ours(error: reqwest_middleware::Error) -> paceline::Error {
    let reqwest_middleware::Error::Middleware(error) = error else { panic!("not the limiter's: {error}") };
    error.downcast().unwrap()
}

#[tokio::test]
async fn the_response_keeps_its_url_and_body_and_gains_a_report() {
    let provider = Stub::builder().script([Reply::status(429), Reply::status(201).body("made")]).build();
    let server = provider.listen("127.0.0.1:0").await.unwrap();
    let url = format!("{}/orders?a=1", server.url());
    let response = client("").post(&url).body("order").send().await.unwrap();
    assert_eq!(
        (response.url().as_str(), response.extensions().get::<Report>().unwrap().attempts()),
        (url.as_str(), 2)
    );
    assert_eq!(response.text().await.unwrap(), "made");
    assert!(provider.arrivals().iter().all(|arrival| arrival.body == "order"));
}

#[tokio::test]
async fn a_streamed_body_is_sent_once() {
    let provider = Stub::builder().script([Reply::status(429)]).build();
    let server = provider.listen("127.0.0.1:0").await.unwrap();
    let stream = reqwest::Body::wrap(Full::<bytes::Bytes>::from("order"));
    let response = client("").post(server.url()).body(stream).send().await.unwrap();
    assert_eq!((response.status().as_u16(), provider.arrivals().len()), (429, 1));
}

#[tokio::test]
async fn a_refused_connection_was_not_sent_and_its_error_hides_the_url() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let error = ours(client("").post(format!("http://{closed}/s3cret")).send().await.unwrap_err());
    assert_eq!(
        (error.report().outcome(), error.report().attempts(), error.may_have_been_sent()),
        (Outcome::Stop, 5, false)
    );
    assert!(!format!("{error} {error:?}").contains("s3cret"));
}

#[tokio::test]
async fn a_key_goes_to_its_own_host_alone() {
    let (own, other) = (Stub::builder().build(), Stub::builder().build());
    let servers = (own.listen("127.0.0.1:0").await.unwrap(), other.listen("127.0.0.1:0").await.unwrap());
    let client =
        client(&format!("upstream = '{}'\nkeys = [{{ command = ['echo', 'k1'] }}]", servers.0.url()));
    client.get(servers.0.url()).send().await.unwrap();
    assert_eq!(own.arrivals()[0].headers["authorization"], "Bearer k1");
    assert_eq!(ours(client.get(servers.1.url()).send().await.unwrap_err()).kind(), ErrorKind::InvalidOptions);
    assert!(other.arrivals().is_empty());
}
