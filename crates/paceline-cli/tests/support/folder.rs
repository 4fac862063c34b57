//! A temporary folder, and commands that run in it.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];

pub struct Folder(TempDir);

/// What a command that has ended left behind.
#[derive(Debug)]
pub struct Output {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names and contents of all files below `name`, to search for what must not be stored.
    pub fn everything_in(&self, name: &str) -> String {
        let (mut text, mut paths) = (String::new(), vec![self.path(name)]);
        while let Some(path) = paths.pop() {
            text += &format!("{}\n", path.display());
            if path.is_dir() {
                paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else {
                text += &String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default());
            }
        }
        text
    }

    pub fn paceline(&self) -> Command {
        self.command(env!("CARGO_BIN_EXE_paceline"))
    }

    /// Set to run here, keep Paceline's data in `data` here, and ignore the machine's settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PACELINE_"))
        {
            command.env_remove(name);
        }
        command.current_dir(self.0.path()).stdin(Stdio::null()).env("PACELINE_DATA", self.path("data"));
        for name in PROXY_VARIABLES {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command
    }

    /// Runs `paceline` to its end. It blocks, so a stub on this thread cannot answer meanwhile.
    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(self.paceline().args(args))
    }
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}
