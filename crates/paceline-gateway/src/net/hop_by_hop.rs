//! The header fields that concern one connection, and are not passed on.

use http::{HeaderMap, HeaderName, HeaderValue, header};

/// RFC 9110, section 7.6.1. `Expect` is among them because the gateway has answered it already.
pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "expect"
    )
}

/// The `Upgrade` field, if it names WebSocket.
pub(crate) fn websocket_upgrade(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(header::UPGRADE).filter(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// A WebSocket's handshake keeps its two fields, since both hops switch protocols together.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(is_hop_by_hop) {
        return;
    }
    let websocket = websocket_upgrade(headers).cloned();
    if headers.get_all(header::CONNECTION).iter().any(|list| list != "keep-alive" && list != "close") {
        let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
        let named: Vec<HeaderName> =
            lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
        named.into_iter().for_each(|name| drop(headers.remove(name)));
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
    if let Some(websocket) = websocket {
        headers.insert(header::UPGRADE, websocket);
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}
