//! Why an attempt got no answer, in words that hold no URL.

use std::error::Error;
use std::io;

use itertools::Itertools;
use paceline_engine::{Failure, transport};

use super::{Unanswered, http1};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct UpstreamError {
    /// The error type for `Proxy-Status` (RFC 9209).
    pub kind: &'static str,
    message: String,
}

impl UpstreamError {
    pub fn new(kind: &'static str, message: String) -> Self {
        Self { kind, message }
    }

    pub fn is_timeout(&self) -> bool {
        self.kind == "connection_timeout"
    }

    pub(super) fn connecting(host: &str, error: &(dyn Error + 'static)) -> Failure {
        let io_kind = causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
        let kind = match io_kind {
            Some(io::ErrorKind::ConnectionRefused) => "connection_refused",
            _ if error.to_string().starts_with("dns") => "dns_error",
            _ => "destination_unavailable",
        };
        Failure::not_sent(Self::new(kind, format!("cannot connect to {host}: {}", in_full(error))))
    }

    pub(super) fn securing(host: &str, error: &io::Error) -> Failure {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                let message =
                    format!("cannot trust {host}: {error}; if it uses a private CA, name that in `ca_file`");
                Failure::not_sent(Self::new("tls_certificate_error", message)).lasting()
            }
            Some(rustls::Error::InvalidMessage(_)) => {
                let message =
                    format!("{host} does not speak TLS ({error}); if it is plain HTTP, write http://");
                Failure::not_sent(Self::new("tls_protocol_error", message)).lasting()
            }
            _ => {
                Failure::not_sent(Self::new("tls_protocol_error", format!("TLS with {host} failed: {error}")))
            }
        }
    }

    pub(super) fn over_http1(error: &http1::Error) -> Failure {
        let failure = Failure::unknown(Self::no_answer(error, matches!(error, http1::Error::Malformed(_))));
        if matches!(error, http1::Error::Upload(_)) { transport::local(failure) } else { failure }
    }

    /// Only HTTP/2 can prove that a request which was written was not acted on (RFC 9113, section 8.7).
    pub(super) fn over_http2(error: &hyper::Error) -> Unanswered {
        let from_server =
            causes(error).find_map(|it| it.downcast_ref::<h2::Error>()).filter(|it| it.is_remote());
        let no_answer = Self::no_answer(error, error.is_parse());
        match from_server.map(|error| (error.is_go_away(), error.reason())) {
            Some((_, Some(h2::Reason::HTTP_1_1_REQUIRED))) => Unanswered::Http1Required,
            // h2 gives a GOAWAY only to the streams above its last id. Those were not processed,
            // whatever its code (section 6.8).
            Some((true, _) | (_, Some(h2::Reason::REFUSED_STREAM))) => {
                Unanswered::Failed(Failure::not_sent(no_answer))
            }
            _ => Unanswered::Failed(Failure::unknown(no_answer)),
        }
    }

    pub(super) fn http1_required(host: &str) -> Failure {
        let message = format!("{host} asked for HTTP/1.1, which is used from now on");
        transport::local(Failure::not_sent(Self::new("http_protocol_error", message)))
    }

    fn no_answer(error: &(dyn Error + 'static), is_malformed: bool) -> Self {
        let kind = if is_malformed { "http_protocol_error" } else { "connection_terminated" };
        Self::new(kind, format!("the provider gave no answer: {}", in_full(error)))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn in_full(error: &(dyn Error + 'static)) -> String {
    let text = causes(error).map(ToString::to_string).join(": ");
    // rustls ends some errors with a link into its own manual.
    text.split(": https://").next().unwrap_or_default().to_owned()
}
