//! `paceline status`: the dashboard's figures in a terminal.

mod text;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::Value;

use super::explain::printable;
use crate::Failure;
use crate::admin_client::Admin;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    admin: Admin,
    /// Show it anew each second, until interrupted
    #[arg(long)]
    watch: bool,
    /// Print /v1/status as it is, on one line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let clear = if args.watch && !args.json && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    let mut frame = look(&args).await?;
    loop {
        match writeln!(io::stdout(), "{clear}{}", printable(&frame)) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                return Err(Failure::Work(format!(
                    "cannot print the status: {error}; check where it is redirected"
                )));
            }
            Ok(()) if args.watch => {}
            _ => return Ok(()),
        }
        frame = loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            // A gateway that has answered once may only be restarting.
            match look(&args).await {
                Ok(frame) => break frame,
                Err(Failure::Work(cause) | Failure::Usage(cause)) => {
                    drop(writeln!(io::stderr(), "{clear}{}", printable(&cause)));
                }
            }
        };
    }
}

async fn look(args: &Args) -> Result<String, Failure> {
    let status: Value = args.admin.get("/v1/status").await?;
    if !status["providers"].is_object() {
        return Err(Failure::Work("that is not Paceline's status; give its admin port with --admin".into()));
    }
    Ok(if args.json { status.to_string() } else { text::render(&status) })
}
