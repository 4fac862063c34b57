//! Why an attempt got no answer, in words that hold no URL.

use std::error::Error;
use std::io;

use paceline::Failure;

use super::http1;

#[derive(Debug, thiserror::Error)]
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
        Failure::unknown(Self::no_answer(error, matches!(error, http1::Error::Malformed(_))))
    }

    /// Only HTTP/2 can prove that a request which was written was not acted on (RFC 9113, section 8.7).
    pub(super) fn over_http2(error: &hyper::Error) -> Failure {
        let unprocessed = causes(error).filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|error| {
            error.is_remote()
                && (error.reason() == Some(h2::Reason::REFUSED_STREAM)
                    || (error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)))
        });
        let error = Self::no_answer(error, error.is_parse());
        if unprocessed { Failure::not_sent(error) } else { Failure::unknown(error) }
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
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
