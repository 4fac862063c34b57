//! `paceline serve`: runs the gateway until it is told to stop.

use paceline_gateway::config::Config;
use paceline_gateway::{Gateway, StartError};
use tokio::signal::unix::SignalKind;

use crate::Failure;
use crate::log::Logging;
use crate::source::Source;
use crate::terminal::{listen_for, stop_signals};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let (config, data) = args.source.load_gateway().map_err(Failure::Usage)?;
    args.logging.start();
    let (mut stop, mut hang_up) = (stop_signals()?, listen_for(SignalKind::hangup())?);
    // SIGXFSZ. Once caught, a limit on a file's size fails the write, as a full disk does, and kills nothing.
    let _file_too_large = listen_for(SignalKind::from_raw(25))?;

    let gateway = Gateway::start(&config, data).await.map_err(|error| match error {
        StartError::Config(_) => Failure::Usage(error.to_string()),
        StartError::Listen(..) => Failure::Work(error.to_string()),
    })?;
    announce(&config, &gateway);
    loop {
        tokio::select! {
            () = stop() => break,
            _ = hang_up.recv() => reload(&args.source, &gateway),
        }
    }
    tracing::info!("stopping once the calls in hand have ended; signal again to stop now");
    for (provider, finding) in gateway.observations() {
        tracing::info!(provider, "{} {}", finding.summary, finding.advice);
    }
    gateway.drain(stop()).await;
    Ok(())
}

fn announce(config: &Config, gateway: &Gateway) {
    let (scheme, listen) = (config.scheme(), gateway.listen());
    for provider in &config.providers {
        let prefix = if config.at_root { String::new() } else { format!("/{}", provider.name) };
        let upstream = &provider.upstream;
        tracing::info!(provider = provider.name, "serving {upstream} at {scheme}://{listen}{prefix}");
        if let Some(address) = gateway.own_port(&provider.name) {
            tracing::info!(provider = provider.name, "also at {scheme}://{address}");
        }
    }
    if let Some((address, certificate)) = gateway.proxy() {
        let (proxy, certificate) = (format!("{scheme}://{address}"), certificate.display());
        tracing::info!(%proxy, "taking calls to the providers' hosts from callers that trust {certificate}");
    }
    log_warnings(config);
    let admin = gateway.admin().map(|address| format!("{scheme}://{address}"));
    tracing::info!(listen = %format_args!("{scheme}://{listen}"), admin = admin.map(tracing::field::display), "ready");
}

fn log_warnings(config: &Config) {
    for provider in &config.providers {
        if provider.rules.observes {
            tracing::warn!(
                provider = provider.name,
                "calls are only observed, so no limit or budget holds them"
            );
        }
        for warning in provider.rules.warnings() {
            tracing::warn!(provider = provider.name, "{warning}");
        }
    }
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
}

fn reload(source: &Source, gateway: &Gateway) {
    match source.load_gateway().and_then(|(config, data)| gateway.reload(&config, &data).map(|()| config)) {
        Ok(config) => {
            log_warnings(&config);
            tracing::info!("reloaded");
        }
        Err(error) => tracing::error!("not reloaded, and nothing has changed: {error}"),
    }
}
