//! Header fields as both stores keep them: `name:value` lines.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) fn write(headers: &HeaderMap) -> Vec<u8> {
    let pieces =
        headers.iter().flat_map(|(name, value)| [name.as_ref(), b":".as_slice(), value.as_bytes(), b"\n"]);
    pieces.collect::<Vec<_>>().concat()
}

pub(super) fn read(lines: &[u8]) -> Option<HeaderMap> {
    let field = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    };
    lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).map(field).collect()
}
