//! `paceline generate`: what a package installs beside the binary.

use std::path::{Path, PathBuf};

use clap_complete::Shell;
use paceline_gateway::config::Config;

use crate::Failure;
use crate::terminal::print;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Print the completions for a shell
    Completions {
        /// The shell that will load them
        shell: Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where the pages go, such as ~/.local/share/man/man1
        #[arg(value_hint = clap::ValueHint::DirPath)]
        folder: PathBuf,
    },
    /// Print the JSON Schema of the configuration file, for editors
    Schema,
}

pub fn run(args: Args, cli: clap::Command) -> Result<(), Failure> {
    match args {
        Args::Completions { shell } => print(completions(shell, cli)).map(drop)?,
        Args::Man { folder } => write_man_pages(&folder, cli)?,
        Args::Schema => print(format!("{:#}\n", Config::schema().as_value())).map(drop)?,
    }
    Ok(())
}

/// Gathered in memory, because the generator panics where a write fails.
fn completions(shell: Shell, mut cli: clap::Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, env!("CARGO_BIN_NAME"), &mut script);
    script
}

fn write_man_pages(folder: &Path, cli: clap::Command) -> Result<(), String> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(cli, folder));
    written.map_err(|error| format!("cannot write to {}: {error}; name another folder", folder.display()))
}

#[cfg(test)]
mod tests;
