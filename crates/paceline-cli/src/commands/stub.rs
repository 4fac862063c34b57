//! `paceline stub`: a provider that enforces limits, to try a client or the gateway against.

pub(super) mod notation;
mod script;

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use notation::{Algorithm, Rate};
use paceline_core::model::{parse_duration, parse_share};
use paceline_stub::{Dialect, Limit, Server, Stub, Tls};

use crate::Failure;
use crate::terminal::{say, stop_signals};

#[derive(clap::Args)]
pub struct Args {
    /// The address to serve on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8499")]
    listen: SocketAddr,

    /// A limit to enforce, such as 100/2s or 90000/min:tokens; may be repeated
    #[arg(long = "limit", value_name = "RATE", value_parser = notation::rate)]
    limits: Vec<Rate>,

    /// How limits are counted [default: sliding, or bucket with --burst]
    #[arg(long, requires = "limits")]
    algorithm: Option<Algorithm>,

    /// What the first limit's bucket holds [default: that limit's count]
    #[arg(long, value_name = "N", requires = "limits")]
    burst: Option<u64>,

    /// The most calls in flight
    #[arg(long, value_name = "N")]
    concurrency: Option<u64>,

    /// Refuse every call for this long once a limit is broken
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    penalty: Option<Duration>,

    /// How limits and refusals are worded: silent, retry-after, ietf, ietf12, ietf07, ietf06, legacy, github,
    /// openai, anthropic, discord, shopify, shopify-graphql, problem or aws
    #[arg(long, value_name = "NAME", default_value = "retry-after")]
    dialect: Dialect,

    /// How long an accepted call takes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    latency: Option<Duration>,

    /// Let every Nth accepted call take effect, then hang up on it
    #[arg(long, value_name = "N")]
    drop_every: Option<NonZeroU64>,

    /// Refuse this share of calls at random with a bare 429, such as 5%
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    noise: Option<f64>,

    /// Refuse every call whose path starts with this; may be repeated
    #[arg(long, value_name = "PATH")]
    always_refuse: Vec<String>,

    /// The Retry-After of the refusals by --noise and --always-refuse
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    noise_wait: Option<Duration>,

    /// Honour idempotency keys in this header
    #[arg(long, value_name = "NAME")]
    idempotency_header: Option<HeaderName>,

    /// Answer the first accepted calls from this JSON Lines file
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,

    /// Serve HTTPS, and write the certificate that clients must trust to this file
    #[arg(long, value_name = "CA_FILE_TO_WRITE")]
    tls: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let stub = args.stub().map_err(Failure::Usage)?;
    // Whoever reads the URL may send a signal at once, so the handlers come first.
    let mut stopped = stop_signals()?;
    let server = args.serve(&stub).await?;
    say(&server.url());
    stopped().await;
    drop(server);
    let (accepted, refused, effects, most) =
        (stub.accepted(), stub.refused(), stub.effects(), stub.most_in_flight());
    say(&format!("accepted {accepted}, refused {refused}, effects {effects}, most in flight {most}"));
    Ok(())
}

impl Args {
    fn stub(&self) -> Result<Stub, String> {
        let mut builder = Stub::builder()
            .dialect(self.dialect)
            .latency(self.latency.unwrap_or_default())
            .noise(self.noise.unwrap_or_default())
            .drop_every(self.drop_every.map_or(0, NonZeroU64::get));
        for limit in self.limits()? {
            builder = builder.limit(limit.penalty(self.penalty.unwrap_or_default()));
        }
        for path in &self.always_refuse {
            builder = builder.always_refuse(&format!("/{}", path.trim_start_matches('/')));
        }
        if let Some(wait) = self.noise_wait {
            builder = builder.noise_wait(wait);
        }
        if let Some(header) = &self.idempotency_header {
            builder = builder.idempotency(header.as_str());
        }
        if let Some(path) = &self.script {
            builder = builder.script(script::load(path)?);
        }
        Ok(builder.build())
    }

    fn limits(&self) -> Result<Vec<Limit>, String> {
        let algorithm = Algorithm::chosen(self.algorithm, self.burst)
            .ok_or("only a bucket has a burst: drop --burst or --algorithm")?;
        if self.penalty.is_some() && self.limits.is_empty() && self.concurrency.is_none() {
            return Err("--penalty needs a limit to break: add --limit or --concurrency".into());
        }
        let mut first_burst = self.burst;
        let rates = self.limits.iter().map(|rate| algorithm.limit(rate, first_burst.take()));
        Ok(rates.chain(self.concurrency.map(Limit::in_flight)).collect())
    }

    async fn serve(&self, stub: &Stub) -> Result<Server, String> {
        let server = match self.tls {
            Some(_) => stub.listen_tls(self.listen, Tls::new()).await,
            None => stub.listen(self.listen).await,
        };
        let server = server
            .map_err(|error| format!("cannot listen on {}: {error}; choose another --listen", self.listen))?;
        if let (Some(path), Some(pem)) = (&self.tls, server.ca_pem()) {
            let file = path.display();
            std::fs::write(path, pem).map_err(|error| {
                format!("cannot write the certificate to {file}: {error}; give --tls another path")
            })?;
        }
        Ok(server)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};
    use paceline_stub::Enforcer;

    use super::*;

    fn limits(flags: &str) -> Result<Vec<Limit>, String> {
        let command = Args::augment_args(Command::new("stub").no_binary_name(true));
        Args::from_arg_matches(&command.try_get_matches_from(flags.split(' ')).unwrap()).unwrap().limits()
    }

    fn accepted_at_once(flags: &str) -> usize {
        let mut enforcer = Enforcer::new(limits(flags).unwrap());
        (0..100).filter(|_| enforcer.arrive(Duration::ZERO, 1).accepted()).count()
    }

    #[test]
    fn a_burst_makes_a_bucket_of_the_first_limit_only() {
        assert_eq!(accepted_at_once("--limit 2/s"), 2);
        assert_eq!(accepted_at_once("--limit 2/s --burst 40"), 40);
        assert_eq!(accepted_at_once("--limit 2/s --burst 40 --limit 30/day"), 30);
        assert_eq!(accepted_at_once("--limit 2/s --burst 40 --concurrency 5"), 5);
    }

    #[test]
    fn flags_that_would_do_nothing_are_refused() {
        assert!(limits("--limit 2/s --algorithm fixed --burst 4").unwrap_err().contains("only a bucket"));
        assert!(limits("--penalty 5s").unwrap_err().contains("add --limit"));
    }
}
