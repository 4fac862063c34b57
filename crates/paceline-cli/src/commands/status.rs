//! `paceline status`: the dashboard's figures in a terminal.

mod text;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::Value;

use super::explain::printable;
use crate::admin_client::Admin;
use crate::{Failure, terminal};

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
    while terminal::print(format!("{clear}{}\n", printable(&frame)))? && args.watch {
        frame = loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            // A gateway that has answered once may only be restarting.
            match look(&args).await {
                Ok(frame) => break frame,
                Err(Failure::Work(cause) | Failure::Usage(cause) | Failure::Command(cause, _)) => {
                    drop(writeln!(io::stderr(), "{clear}{}", printable(&cause)));
                }
            }
        };
    }
    Ok(())
}

async fn look(args: &Args) -> Result<String, Failure> {
    let status: Value = args.admin.get("/v1/status").await?;
    if !status["providers"].is_object() {
        return Err(Failure::Work("that is not Paceline's status; give its admin port with --admin".into()));
    }
    Ok(if args.json { status.to_string() } else { text::render(&status) })
}
