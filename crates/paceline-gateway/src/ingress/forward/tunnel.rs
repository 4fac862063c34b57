//! What comes through a tunnel: calls to read, with or without TLS, or bytes to pass on unread.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::opening::{self, Opening};
use super::{ForwardProxy, Tunnel};
use crate::net::{Io, Session, SharedStream};

/// In some protocols the server speaks first. On a port that is not the web's, this much silence is taken for that.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) async fn attend(
    proxy: &ForwardProxy,
    tunnel: Tunnel,
    stream: &mut dyn Io,
    unread: Bytes,
    session: Session<'_>,
) {
    let mut read = BytesMut::from(unread);
    let Some(reason) = read_calls(proxy, &tunnel, stream, &mut read, session).await else { return };
    let (origin, registry) = (&tunnel.origin, proxy.shared.registry());
    let Some(program) = proxy.program() else {
        return tracing::warn!(host = %origin.authority, "closed a tunnel, since {reason}; add the host to NO_PROXY");
    };
    if program.reads(&registry, origin) {
        program.report.note(origin.authority.as_str(), |host| host.unpaced = Some(reason));
    }
    // The tunnel has been granted, so the program can only see it close.
    if let Ok(splice) = Box::pin(program.connect(&registry, origin)).await {
        Box::pin(session.splice(stream, read.freeze(), splice)).await;
    }
}

/// Serves the tunnel to its end, or says why it cannot. `read` then has all that was read.
async fn read_calls(
    proxy: &ForwardProxy,
    tunnel: &Tunnel,
    stream: &mut dyn Io,
    read: &mut BytesMut,
    session: Session<'_>,
) -> Option<&'static str> {
    let (origin, registry) = (&tunnel.origin, proxy.shared.registry());
    if proxy.program().is_some_and(|program| !program.reads(&registry, origin)) {
        return Some("it is to pass untouched");
    }
    let is_web = matches!(origin.port(), 80 | 443) || registry.provider_at(None, origin, "/").is_some();
    drop(registry);
    let opening = timeout(if is_web { Duration::MAX } else { SILENCE }, opening::read(stream, read));
    match session.stopping.run_until_cancelled(opening).await?.unwrap_or(Some(Opening::Other))? {
        Opening::Other => Some("the client does not speak HTTP/1.1 to it"),
        Opening::Tls { speaks_http1: false, .. } => Some("the client speaks only HTTP/2"),
        // Its certificate could not be checked under the name that the client means.
        Opening::Tls { server_name: Some(name), .. } if name.trim_end_matches('.') != origin.host() => {
            Some("the client connects by one name and asks for another")
        }
        Opening::Tls { .. } => {
            let stream = SharedStream::new(std::mem::take(read).freeze(), stream);
            Box::pin(serve_tls(proxy, tunnel, &stream, session)).await;
            None
        }
        Opening::Http => {
            let tunnel = Tunnel { origin: origin.with_tls(false), login: tunnel.login.clone() };
            Box::pin(proxy.serve(stream, std::mem::take(read).freeze(), Some(&tunnel), session)).await;
            None
        }
    }
}

async fn serve_tls(proxy: &ForwardProxy, tunnel: &Tunnel, stream: &SharedStream<'_>, session: Session<'_>) {
    let host = tunnel.origin.authority.as_str();
    let acceptor = match proxy.authority().acceptor(tunnel.origin.host()) {
        Ok(acceptor) => acceptor,
        Err(error) => return tracing::error!(host, "{error}"),
    };
    let requests = match Box::pin(acceptor.accept(stream)).await {
        Ok(mut secure) => {
            let served = proxy.serve(&mut secure, Bytes::new(), Some(tunnel), session).await;
            // The caller has gone if this fails.
            let _ = secure.shutdown().await;
            served.requests
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            return match proxy.program() {
                Some(program) => program.warn_of_certificate(host),
                None => tracing::warn!(
                    host,
                    "a caller rejected the proxy's certificate; have it trust proxy/ca.pem from the data folder"
                ),
            };
        }
        Err(_) => 0,
    };
    // Some clients reject a certificate by hanging up, but so do those that only opened a spare connection.
    if let Some(program) = proxy.program().filter(|_| requests == 0) {
        program.report.note(host, |host| host.silent_connections += 1);
    }
}
