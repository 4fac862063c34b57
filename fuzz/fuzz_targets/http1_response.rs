//! The input is all that a provider sends on an HTTP/1 connection before it closes.

#![no_main]
#![allow(dead_code)]

use bytes::BytesMut;
use http::{HeaderMap, Method, StatusCode};
use libfuzzer_sys::fuzz_target;

#[path = "../../crates/paceline-gateway/src/net/upstream/http1"]
mod http1 {
    pub mod body;
    pub mod coding;
    pub mod error;
    pub mod fields;
    pub mod head;
}

use http1::body::Framing;
use http1::fields::Section;
use http1::head::{self, Head};

#[derive(Debug, PartialEq)]
struct Heard {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: HeaderMap,
    stays_open: bool,
    bytes_to_spare: usize,
}

fuzz_target!(|input: &[u8]| {
    for method in [Method::GET, Method::HEAD] {
        let whole = hear(input, usize::MAX, &method);
        for step in [1, 7] {
            assert_eq!(hear(input, step, &method), whole, "in steps of {step}");
        }
    }
});

fn hear(input: &[u8], step: usize, method: &Method) -> Option<Heard> {
    let (mut pieces, mut received, mut section) = (input.chunks(step), BytesMut::new(), Section::default());
    let Head { response, mut framing, stays_open, .. } = loop {
        match head::take(&mut section, &mut received, method).ok()? {
            Some(head) => break head,
            None => received.extend_from_slice(pieces.next()?),
        }
    };
    let (stated, mut body, mut trailers) = (framing.size_hint().exact(), Vec::new(), HeaderMap::new());
    while !matches!(framing, Framing::Ended) {
        match framing.take(&mut received).ok()? {
            Some(frame) => {
                body.extend(frame.data_ref().into_iter().flatten());
                trailers.extend(frame.into_trailers().unwrap_or_default());
            }
            None if matches!(framing, Framing::Ended) => {}
            None => match pieces.next() {
                Some(piece) => received.extend_from_slice(piece),
                None => framing.close().ok()?,
            },
        }
    }
    assert!(stated.is_none_or(|length| length == body.len() as u64));
    let bytes_to_spare = received.len() + pieces.map(<[u8]>::len).sum::<usize>();
    let (status, headers) = (response.status(), response.into_parts().0.headers);
    Some(Heard { status, headers, body, trailers, stays_open, bytes_to_spare })
}
