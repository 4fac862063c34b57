use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::*;

const LIMIT: usize = 1 << 20;

/// An upload of unstated length that starts with `chunks`, and the wire for the rest of it.
pub(crate) async fn upload(chunks: &str) -> (Upload, DuplexStream) {
    // Only hyper can make an `Incoming`, and a response's is the easiest to get.
    let (near, mut wire) = tokio::io::duplex(4 * LIMIT);
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
    tokio::spawn(driver);
    let response = sender.send_request(http::Request::new(Empty::<Bytes>::new()));
    wire.read_u8().await.unwrap();
    wire.write_all(format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{chunks}").as_bytes())
        .await
        .unwrap();
    let budget = Arc::new(Budget::new(usize::MAX));
    (Upload::receive(response.await.unwrap().into_body().into(), LIMIT, &budget, false).await.unwrap(), wire)
}

pub(crate) fn last_chunk(size: usize) -> String {
    format!("{size:x}\r\n{}\r\n0\r\n\r\n", "z".repeat(size))
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unstated_length_that_has_all_come_counts_as_its_own_size() {
    let (upload, _wire) = upload(&last_chunk(3 * SMALL)).await;

    assert_eq!(upload.size(), 3 * SMALL);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_a_refused_attempt_read_past_the_limit_is_not_sent_in_part() {
    let (upload, mut wire) = upload("1\r\na\r\n").await;
    let refused = upload.replay();
    assert!(upload.can_repeat());

    wire.write_all(last_chunk(LIMIT).as_bytes()).await.unwrap();
    refused.collect().await.unwrap();

    assert!(!upload.take_back());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_taken_back_is_lost_to_the_earlier_attempt_and_whole_for_the_next() {
    let (upload, mut wire) = upload("1\r\na\r\n").await;
    let mut refused = upload.replay();
    refused.frame().await.unwrap().unwrap();

    assert!(upload.take_back());
    wire.write_all(last_chunk(LIMIT).as_bytes()).await.unwrap();

    assert!(refused.collect().await.is_err());
    assert_eq!(upload.replay().collect().await.unwrap().to_bytes().len(), 1 + LIMIT);
}
