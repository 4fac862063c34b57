//! `paceline status`: the dashboard's figures in a terminal.

use std::io::{Write, stdout};

use serde_json::Value;

use crate::Failure;
use crate::admin_client::Admin;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    admin: Admin,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let status: Value = args.admin.get("/v1/status").await?;
    writeln!(stdout(), "{status:#}").map_err(|error| Failure::Work(format!("cannot write: {error}")))
}
