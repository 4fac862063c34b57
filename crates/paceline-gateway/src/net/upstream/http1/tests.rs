use std::time::Duration;

use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use super::*;
use crate::jumble::jumbles;
use crate::net::upload::tests::{last_chunk, upload};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

fn head(method: &str, target: &str, fields: &[(&str, &str)]) -> Parts {
    let request = Request::builder().method(method).uri(target);
    let request = fields.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    request.body(()).unwrap().into_parts().0
}

/// A provider that reads the start of a request, answers in pieces of at most `step` bytes, and closes.
fn provider(answer: impl AsRef<[u8]>, step: usize) -> DuplexStream {
    let ((near, mut far), answer) = (duplex(1 << 20), answer.as_ref().to_vec());
    tokio::spawn(async move {
        far.read_u8().await.unwrap();
        for piece in answer.chunks(step) {
            if far.write_all(piece).await.is_err() {
                break;
            }
            tokio::task::yield_now().await;
        }
    });
    near
}

struct Heard {
    response: Response<()>,
    body: String,
    trailers: HeaderMap,
    is_idle: bool,
}

async fn hear(method: &str, answer: impl AsRef<[u8]>, step: usize) -> Result<Heard, Error> {
    let mut connection = Http1::new(provider(answer, step));
    let response = connection.send(&head(method, "/", &[]), Replay::Whole(Bytes::new())).await?;
    let (mut body, mut trailers) = (Vec::new(), HeaderMap::new());
    while let Some(frame) = poll_fn(|cx| connection.poll_frame(cx)).await? {
        body.extend(frame.data_ref().into_iter().flatten());
        trailers.extend(frame.into_trailers().unwrap_or_default());
    }
    Ok(Heard {
        response,
        body: String::from_utf8_lossy(&body).into(),
        trailers,
        is_idle: connection.is_idle(),
    })
}

#[tokio::test]
async fn a_response_reads_the_same_wherever_it_is_cut() {
    let cases = [
        ("GET", format!("{OK}Content-Length: 2\r\n\r\nhi"), "hi", true),
        ("GET", format!("{OK}content-length: 2, 2\r\ncontent-length: 2\r\n\r\nhi"), "hi", true),
        ("GET", format!("{OK}content-length: 0\r\nempty:\r\n\r\n"), "", true),
        ("GET", "\r\nHTTP/1.1 200\ncontent-length: 2\n\nhi".into(), "hi", true),
        ("GET", format!("HTTP/1.1 103 Hints\r\nlink: </a>\r\n\r\n{CHUNKED}2\r\nhi\r\n0\r\n\r\n"), "hi", true),
        ("GET", format!("{CHUNKED}1;name=value\r\n\n\r\nA\r\n0123456789\r\n0\r\n\r\n"), "\n0123456789", true),
        ("HEAD", format!("{OK}content-length: 2\r\n\r\n"), "", true),
        ("GET", "HTTP/1.1 304 Not Modified\r\ncontent-length: 2\r\n\r\n".into(), "", true),
        ("GET", "HTTP/1.1 204 No Content\r\n\r\n".into(), "", true),
        (
            "GET",
            "HTTP/1.0 200 OK\r\nconnection: Keep-Alive\r\ncontent-length: 2\r\n\r\nhi".into(),
            "hi",
            true,
        ),
        ("GET", "HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nhi".into(), "hi", false),
        ("GET", format!("{OK}connection: a, Close\r\ncontent-length: 2\r\n\r\nhi"), "hi", false),
        ("GET", format!("{OK}\r\nuntil the end"), "until the end", false),
        ("GET", format!("{OK}transfer-encoding: ,Chunked ,\r\n\r\n2\r\nhi\r\n0\r\n\r\n"), "hi", true),
        ("GET", format!("{OK}transfer-encoding: chunked\r\ntransfer-encoding:\r\n\r\n0\r\n\r\n"), "", true),
        ("GET", format!("{OK}transfer-encoding: chunked, chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"), "hi", true),
        ("GET", format!("{OK}transfer-encoding: identity\r\ncontent-length: 2\r\n\r\nhi"), "hi", true),
        ("GET", format!("{OK}content-length \t: 2\r\n\r\nhi"), "hi", true),
        (
            "GET",
            format!("{OK}content-length: 1\r\n{}2\r\nhi\r\n0\r\n\r\n", &CHUNKED[OK.len()..]),
            "hi",
            false,
        ),
        ("GET", "HTTP/1.1 101 Switching Protocols\r\n\r\n".into(), "", false),
    ];
    for (method, answer, body, is_idle) in cases {
        for step in 1..=answer.len() {
            let heard = hear(method, &answer, step).await.unwrap();
            assert_eq!(
                (heard.body.as_str(), heard.is_idle),
                (body, is_idle),
                "{answer:?} in steps of {step}"
            );
        }
    }
}

#[tokio::test]
async fn a_reason_repeated_fields_and_trailers_are_kept() {
    let answer = "HTTP/1.1 200 Fine\r\na: 1\r\nA: 2\r\ncontent-length: 9\r\ntransfer-encoding: chunked\r\n\r\n\
                  0\r\nsum: 7\r\n\r\n";
    let Heard { response, trailers, .. } = hear("GET", answer, 5).await.unwrap();

    assert_eq!(response.extensions().get::<ReasonPhrase>().unwrap().as_bytes(), b"Fine");
    assert_eq!(response.headers().get_all("a").iter().collect::<Vec<_>>(), ["1", "2"]);
    assert!(!response.headers().contains_key("content-length"));
    assert_eq!(trailers["sum"], "7");
}

#[tokio::test]
async fn spaces_before_a_colon_are_dropped() {
    let answer = format!("{OK}a : 1\r\nb\t: 2\r\n{}0\r\nsum : 7\r\n\r\n", &CHUNKED[OK.len()..]);
    let Heard { response, trailers, .. } = hear("GET", answer, 5).await.unwrap();

    assert_eq!([&response.headers()["a"], &response.headers()["b"], &trailers["sum"]], ["1", "2", "7"]);
}

#[tokio::test]
async fn a_compressing_transfer_coding_is_undone() {
    let text = "0123456789".repeat(100_000);
    let [mut gzip, mut deflate] = [Vec::new(), Vec::new()];
    std::io::copy(&mut flate2::read::GzEncoder::new(text.as_bytes(), Default::default()), &mut gzip).unwrap();
    std::io::copy(&mut flate2::read::ZlibEncoder::new(text.as_bytes(), Default::default()), &mut deflate)
        .unwrap();
    let chunked = |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n0\r\n\r\n"].concat();
    let answer = |codings: &str, body: &[u8]| {
        [format!("{OK}transfer-encoding: {codings}\r\n\r\n").as_bytes(), body].concat()
    };
    let cases = [
        ("gzip, chunked", chunked(&gzip), true),
        ("Deflate\r\ntransfer-encoding: chunked", chunked(&deflate), true),
        ("x-gzip", gzip.clone(), false),
    ];
    for (codings, body, is_idle) in cases {
        for step in [3, 1 << 20] {
            let heard = hear("GET", answer(codings, &body), step).await.unwrap();
            assert!(heard.body == text && heard.is_idle == is_idle, "{codings} in steps of {step}");
        }
    }
    let cut = hear("GET", answer("gzip", &gzip[..gzip.len() - 9]), 99).await;
    assert!(matches!(cut, Err(Error::Malformed(_))));
}

#[tokio::test]
async fn a_connection_with_bytes_to_spare_is_not_used_again() {
    let answer = format!("{OK}content-length: 2\r\n\r\nhi{OK}\r\n");
    assert!(!hear("GET", &answer, answer.len()).await.unwrap().is_idle);

    let (near, mut far) = duplex(64);
    let mut connection = Http1::new(near);
    assert!(connection.is_quiet());
    far.write_all(b"H").await.unwrap();
    assert!(!connection.is_quiet());
    drop(far);
    assert!(!connection.is_quiet());
}

#[tokio::test]
async fn any_number_of_closed_connections_are_found_closed_in_one_turn() {
    for _ in 0..1000 {
        let (near, far) = duplex(64);
        drop(far);
        assert!(!Http1::new(near).is_quiet());
    }
}

#[tokio::test]
async fn a_response_that_is_cut_anywhere_is_an_error() {
    for answer in
        [format!("{OK}content-length: 2\r\n\r\nhi"), format!("{CHUNKED}2\r\nhi\r\n0\r\na: b\r\n\r\n")]
    {
        for length in 0..answer.len() {
            assert!(matches!(hear("GET", &answer[..length], 99).await, Err(Error::Closed)), "{length}");
        }
    }
}

#[tokio::test]
async fn a_malformed_or_endless_response_is_refused() {
    let answers = [
        "SSH-2.0-OpenSSH\r\n".into(),
        "HTTP/1.1 099 Low\r\n\r\n".into(),
        format!("{OK}a b: c\r\n\r\n"),
        format!("{OK}a: b\r\n folded\r\n\r\n"),
        format!("{OK}transfer-encoding: chunked, gzip\r\n\r\n0\r\n\r\n"),
        format!("{OK}transfer-encoding: compress, chunked\r\n\r\n0\r\n\r\n"),
        format!("{OK}transfer-encoding: gzip, chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"),
        format!("{OK}content-length: 1\r\ncontent-length: 2\r\n\r\nhi"),
        format!("{OK}content-length: x\r\ncontent-length: 2\r\n\r\nhi"),
        format!("{OK}content-length: +2\r\n\r\nhi"),
        format!("{OK}content-length: 18446744073709551616\r\n\r\nhi"),
        format!("{OK}{}\r\n", "a: b\r\n".repeat(101)),
        format!("{OK}a: {}", "b".repeat(300 << 10)),
        CHUNKED.replace("1.1", "1.0"),
        format!("{CHUNKED}\r\n\r\n"),
        format!("{CHUNKED}1\r\nhi\r\n0\r\n\r\n"),
        format!("{CHUNKED}2;a\nb\r\nhi\r\n0\r\n\r\n"),
        format!("{CHUNKED}10000000000000000\r\n"),
        format!("{CHUNKED}1;{}", "x".repeat(5000)),
        format!("{CHUNKED}0\r\na: {}", "b".repeat(300 << 10)),
    ];
    for answer in answers {
        let heard = hear("GET", &answer, 1000).await;
        assert!(matches!(heard, Err(Error::Malformed(_))), "{:?}", &answer[..answer.len().min(80)]);
    }
}

/// What hyper's client makes of the same answer.
async fn hypers_body(answer: &str) -> Option<String> {
    let wire = TokioIo::new(provider(answer, answer.len()));
    let (mut sender, driver) = hyper::client::conn::http1::handshake(wire).await.unwrap();
    tokio::spawn(driver);
    let response = sender.send_request(Request::new(Empty::<Bytes>::new())).await.ok()?;
    Some(String::from_utf8_lossy(&response.collect().await.ok()?.to_bytes()).into())
}

#[tokio::test]
async fn a_jumbled_response_is_read_as_hyper_reads_it_or_not_at_all() {
    let fields = [
        "content-length: 2\r\n",
        "content-length:",
        "transfer-encoding: chunked\r\n",
        "a:",
        "2",
        "\r\n",
        "\n",
    ];
    let heads = jumbles(&fields).map(|fields| format!("{OK}{fields}\r\n2\r\nhi\r\n0\r\n\r\n"));
    let bodies = jumbles(&["2\r\nhi\r\n", "0\r\n", "\r\n", "2", ";", "hi", "\r"])
        .map(|it| format!("{CHUNKED}{it}0\r\n\r\n"));
    let mut read = 0;
    for answer in heads.chain(bodies) {
        let ours = hear("GET", &answer, 7).await.ok().map(|heard| heard.body);
        read += usize::from(ours.is_some());
        assert_eq!(ours, hypers_body(&answer).await, "{answer:?}");
    }
    assert!(read > 1000, "{read}");
}

/// What a provider that never answers receives, through a pipe that takes `room` bytes at a time.
async fn written(head: &Parts, body: Replay, room: usize) -> String {
    let ((near, mut far), mut text) = (duplex(room), String::new());
    let send = async { timeout(Duration::from_secs(1), Http1::new(near).send(head, body)).await.is_err() };
    assert!(tokio::join!(send, far.read_to_string(&mut text)).0);
    text
}

#[tokio::test(start_paused = true)]
async fn a_request_states_the_length_that_its_body_has() {
    let wrong = [("content-length", "9"), ("transfer-encoding", "chunked")];
    let cases = [
        (
            head("GET", "//a%2F?b=%20", &[("a", "1"), ("a", "2")]),
            "",
            "GET //a%2F?b=%20 HTTP/1.1\r\na: 1\r\na: 2\r\n\r\n",
        ),
        (head("POST", "/?", &[]), "", "POST /? HTTP/1.1\r\ncontent-length: 0\r\n\r\n"),
        (head("GET", "/", &[]), "hi", "GET / HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi"),
        (head("PUT", "/", &wrong), "hi", "PUT / HTTP/1.1\r\ncontent-length: 2\r\n\r\nhi"),
    ];
    for (head, body, expected) in cases {
        for room in [1, 7, 1000] {
            assert_eq!(written(&head, Replay::Whole(body.into()), room).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unstated_length_goes_in_chunks_and_each_at_once() {
    let (upload, mut caller) = upload("1\r\na\r\n").await;
    let (head, begun) =
        (head("POST", "/", &[]), "POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n");
    assert_eq!(written(&head, upload.replay(), 3).await, begun);

    caller.write_all(last_chunk(26).as_bytes()).await.unwrap();
    for room in [1, 1000] {
        assert_eq!(written(&head, upload.replay(), room).await, format!("{begun}{}", last_chunk(26)));
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_has_ended_is_heard() {
    let mut connection = Http1::new(provider("HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n", 99));
    let response = connection.send(&head("POST", "/", &[]), Replay::Whole(vec![0; 4 << 20].into())).await;

    assert_eq!(response.unwrap().status(), 413);
    assert!(!connection.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_or_falls_short_is_never_given_an_end() {
    let head = head("POST", "/", &[]);
    let (cut, caller) = upload("1\r\na\r\n").await;
    drop(caller);
    let (whole, mut caller) = upload("1\r\na\r\n").await;
    caller.write_all(last_chunk(1).as_bytes()).await.unwrap();
    let mut short = whole.replay();
    let Replay::Stream { left, .. } = &mut short else { panic!("it is still coming") };
    *left = Some(3);

    for body in [cut.replay(), short] {
        let ((near, mut far), mut text) = (duplex(1000), String::new());
        let mut connection = Http1::new(near);
        assert!(matches!(connection.send(&head, body).await, Err(Error::Upload(_))));
        assert!(!connection.is_idle());
        drop(connection);
        far.read_to_string(&mut text).await.unwrap();
        assert!(!text.ends_with("0\r\n\r\n"), "{text:?}");
    }
}
