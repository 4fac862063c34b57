//! The forward proxy, for programs that call a provider's own host: the port of `paceline run`, and `proxy`.
//!
//! A request names its host in its URL, or comes through a `tunnel`. There Paceline ends the TLS with a
//! certificate of its own, so that it can read the calls. In a gateway only configured hosts are served. For a
//! `program` that is being run, every host is.

mod heartbeat;
mod opening;
mod pass;
mod program;
mod program_call;
mod saved_authority;
mod tunnel;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, Response, Uri};
use paceline_core::config::Origin;
use parking_lot::Mutex;

pub(crate) use self::pass::{RELAYED_ORIGIN, Relay};
pub(crate) use self::program::Program;
pub(crate) use self::saved_authority::SavedAuthority;
use super::Shared;
use super::held::{self, own};
use super::receipt::Receipt;
use crate::net::authority::Authority;
use crate::net::{CallerBody, Handler, Io, Port, Session, SharedStream};
use crate::pipeline::Answer;
use crate::problem::{Problem, Result, wants_plain_json};

pub(crate) struct ForwardProxy {
    pub shared: Arc<Shared>,
    pub mode: Mode,
}

pub(crate) enum Mode {
    Gateway(Arc<SavedAuthority>),
    Run(Box<Program>),
}

/// A `CONNECT` that was granted.
struct Tunnel {
    origin: Origin,
    /// It is checked again for each call, so that a token can be revoked.
    login: Option<HeaderValue>,
}

/// Answers the requests of one connection, or of the tunnel in it.
struct Requests<'a, 'b> {
    proxy: &'a ForwardProxy,
    stream: &'a SharedStream<'b>,
    /// The tunnel that they come through.
    through: Option<&'a Tunnel>,
    /// The tunnel that one of them has opened.
    opened: Mutex<Option<Tunnel>>,
    count: AtomicU64,
}

impl Port for ForwardProxy {
    async fn attend(&self, stream: &mut impl Io, session: Session<'_>) {
        let Some((named, unread)) = opening::read_preamble(stream).await else { return };
        let (tunnel, unread) = match named.filter(|_| self.program().is_some()) {
            Some(origin) => (Tunnel { origin, login: None }, unread),
            None => match Box::pin(self.serve(stream, unread, None, session)).await {
                Served { opened: Some(tunnel), unread, .. } => (tunnel, unread),
                _ => return,
            },
        };
        Box::pin(tunnel::attend(self, tunnel, stream, unread, session)).await;
    }
}

/// How a connection's requests ended.
struct Served {
    opened: Option<Tunnel>,
    unread: Bytes,
    requests: u64,
}

impl ForwardProxy {
    fn program(&self) -> Option<&Program> {
        match &self.mode {
            Mode::Gateway(_) => None,
            Mode::Run(program) => Some(program),
        }
    }

    fn authority(&self) -> &Authority {
        match &self.mode {
            Mode::Gateway(saved) => &saved.authority,
            Mode::Run(program) => &program.authority,
        }
    }

    async fn serve(
        &self,
        stream: &mut dyn Io,
        unread: Bytes,
        through: Option<&Tunnel>,
        session: Session<'_>,
    ) -> Served {
        let stream = &SharedStream::new(unread, stream);
        let requests = Requests { proxy: self, stream, through, opened: Mutex::new(None), count: 0.into() };
        let unread = session.serve(&mut &*stream, &requests).await;
        // The copy lets go of the connection's read buffer.
        let unread = [unread, stream.take_unread()].concat().into();
        Served { opened: requests.opened.into_inner(), unread, requests: requests.count.into_inner() }
    }
}

impl Handler for Requests<'_, '_> {
    type Body = Answer;

    async fn answer(&self, mut request: http::Request<CallerBody>) -> Response<Answer> {
        self.count.fetch_add(1, Relaxed);
        let plain_json = wants_plain_json(request.headers());
        let receipt = Receipt::begin(&self.proxy.shared.registry(), &mut request);
        // Boxed, so that an idle connection holds no room for a call.
        let answered = Box::pin(self.forward(request)).await;
        let mut response = answered.unwrap_or_else(|problem| own(problem.into_response(plain_json)));
        receipt.end_if_paced(&mut response);
        response
    }
}

impl Requests<'_, '_> {
    async fn forward(&self, request: http::Request<CallerBody>) -> Result<Response<Answer>> {
        let (shared, registry) = (&*self.proxy.shared, &*self.proxy.shared.registry());
        let (mut head, body) = request.into_parts();
        let is_connect = head.method == Method::CONNECT;
        let origin = match self.through {
            Some(_) if is_connect => return Err(Problem::bad_request("a tunnel cannot hold another")),
            Some(tunnel) => Some(tunnel.origin.clone()),
            None if is_connect => head.uri.authority().and_then(|authority| Origin::new(true, authority)),
            None => Origin::of(&head.uri),
        };
        let Some(origin) = origin else { return self.answer_for_itself(&head.uri) };
        let login = self.through.and_then(|tunnel| tunnel.login.as_ref());
        let caller = registry.auth.admit_proxied(login, &mut head.headers)?;

        if is_connect {
            let mut response = own(Response::default());
            match self.proxy.program() {
                Some(program) if !program.reads(registry, &origin) => {
                    // Connected first, so that the program hears of a host that cannot be reached.
                    program.connect(registry, &origin).await?.put_in(response.extensions_mut());
                }
                None if registry.provider_at(caller, &origin, "/").is_none() => {
                    return Err(held::unknown_host(&origin));
                }
                _ => {
                    *self.opened.lock() =
                        Some(Tunnel { origin, login: head.headers.remove(PROXY_AUTHORIZATION) })
                }
            }
            return Ok(response);
        }
        head.uri = head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        match self.proxy.program() {
            Some(program) => program_call::answer(program, shared, &origin, (head, body), self.stream).await,
            None => held::answer(shared, held::route_by_host(registry, caller, &origin, head)?, body).await,
        }
    }

    fn answer_for_itself(&self, uri: &Uri) -> Result<Response<Answer>> {
        let (Mode::Gateway(saved), "/ca.pem", None) = (&self.proxy.mode, uri.path(), uri.authority()) else {
            let detail = "this port is a proxy for http:// and https:// URLs; name it in HTTPS_PROXY, and call the provider's own URL";
            return Err(Problem::bad_request(detail));
        };
        let mut response = Response::new(Bytes::from(saved.certificate()));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-pem-file"));
        Ok(own(response))
    }
}
