//! `paceline serve` as a child process.

use std::fs::File;
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus};

use rustix::process::Signal;
use serde_json::Value;

use super::{Answer, Call, Folder, until};

const FREE_PORT: &str = "127.0.0.1:0";
const CONFIG: &str = "paceline.toml";
const LOG: &str = "serve.log";
const THIS_BUILD: &str = env!("CARGO_BIN_EXE_paceline");

/// What a gateway is started with.
pub struct Launch {
    pub folder: Folder,
    args: Vec<String>,
    env: Vec<(String, String)>,
    ulimit: Option<String>,
    program: String,
}

impl Launch {
    /// A bare `paceline serve`.
    pub fn new() -> Self {
        Self {
            folder: Folder::new(),
            args: Vec::new(),
            env: Vec::new(),
            ulimit: None,
            program: THIS_BUILD.into(),
        }
    }

    /// `listen` and `admin` are put before `config`, and the data folder is `data`.
    pub fn config(config: &str) -> Self {
        let launch = Self::new().args(&["--config", CONFIG]);
        launch.write_config(config);
        launch
    }

    /// With no file: `flags` has `--upstream`.
    pub fn flags(flags: &[&str]) -> Self {
        Self::new().args(&["--listen", FREE_PORT, "--admin", FREE_PORT]).args(flags)
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts it from a shell that has run `ulimit` with these arguments.
    pub fn ulimit(self, arguments: &str) -> Self {
        Self { ulimit: Some(arguments.into()), ..self }
    }

    /// Starts the earlier release that `scripts/test-upgrade` has built.
    pub fn released(self) -> Self {
        Self { program: std::env::var("PACELINE_RELEASED").expect("run scripts/test-upgrade"), ..self }
    }

    /// Writes a file beside the configuration.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.folder.write(name, content);
        self
    }

    pub async fn start(self) -> Gateway {
        let unknown = FREE_PORT.parse().unwrap();
        let mut gateway = Gateway { child: self.spawn(), launch: self, listen: unknown, admin: unknown };
        gateway.wait_until_ready().await;
        gateway
    }

    fn write_config(&self, config: &str) {
        self.folder.write(CONFIG, format!("listen = '{FREE_PORT}'\nadmin = '{FREE_PORT}'\n{config}"));
    }

    fn spawn(&self) -> Child {
        let mut command = self.folder.command(&self.program);
        if let Some(arguments) = &self.ulimit {
            let paceline = std::mem::replace(&mut command, self.folder.command("sh"));
            command
                .args(["-c", &format!(r#"ulimit {arguments} && exec "$0" "$@""#)])
                .arg(paceline.get_program());
        }
        command.arg("serve").args(&self.args).envs(self.env.iter().cloned());
        command.stderr(File::create(self.folder.path(LOG)).unwrap()).spawn().unwrap()
    }
}

/// A running gateway. It is killed when dropped, and its log is printed if the test failed.
pub struct Gateway {
    child: Child,
    launch: Launch,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
}

impl Gateway {
    /// See [`Launch`] for files, variables and flags.
    pub async fn start(config: &str) -> Self {
        Launch::config(config).start().await
    }

    pub fn folder(&self) -> &Folder {
        &self.launch.folder
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn url(&self, target: &str) -> String {
        format!("http://{}{target}", self.listen)
    }

    pub fn call(&self, method: &str, target: &str) -> Call {
        Call::new(self.listen, method, target)
    }

    pub fn get(&self, target: &str) -> Call {
        self.call("GET", target)
    }

    pub fn post(&self, target: &str, body: impl Into<bytes::Bytes>) -> Call {
        self.call("POST", target).body(body)
    }

    /// A call to the admin port.
    pub fn admin(&self, method: &str, target: &str) -> Call {
        Call::new(self.admin, method, target)
    }

    /// One provider's part of `/v1/status`.
    pub async fn status(&self, provider: &str) -> Value {
        let answer: Answer = self.admin("GET", "/v1/status").await;
        answer.json()["providers"][provider].take()
    }

    /// Standard error since the last start.
    pub fn log(&self) -> String {
        self.folder().read(LOG)
    }

    /// The first whole line of the log that holds `text`, once there is one.
    pub async fn wait_for_log(&self, text: &str) -> String {
        until(&format!("`{text}` in the log"), async || !self.lines_with(text).is_empty()).await;
        self.lines_with(text).remove(0)
    }

    pub fn signal(&self, signal: Signal) {
        super::signal(self.pid(), signal);
    }

    /// Replaces the configuration, sends SIGHUP, and returns the log's line on how that went.
    pub async fn reload(&self, config: &str) -> String {
        let before = self.lines_with("reloaded").len();
        self.launch.write_config(config);
        self.signal(Signal::HUP);
        until("the reload", async || self.lines_with("reloaded").len() > before).await;
        self.lines_with("reloaded").remove(before)
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit().await
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        // It fails only if the process has already ended.
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        until("the gateway's exit", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    /// Kills it if it still runs, and starts it again on the same folder, with new ports and a new log.
    pub async fn restart(&mut self) {
        self.kill();
        self.child = self.launch.spawn();
        self.wait_until_ready().await;
    }

    /// As [`Gateway::restart`], with this build in the place of an earlier release.
    pub async fn upgrade(&mut self) {
        self.launch.program = THIS_BUILD.into();
        self.restart().await;
    }

    async fn wait_until_ready(&mut self) {
        let is_ready = |line: &String| line.contains("ready") && line.contains("listen");
        until("the gateway to be ready", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the gateway did not start");
            self.lines_with("admin").iter().any(is_ready)
        })
        .await;
        let line = self.lines_with("admin").into_iter().find(is_ready).unwrap();
        let mut addresses = line.split("://").skip(1).map(|rest| rest.split(['"', ' ']).next().unwrap());
        self.listen = addresses.next().unwrap().parse().unwrap();
        self.admin = addresses.next().unwrap().parse().unwrap();
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        let log = self.log();
        let whole_lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole_lines.filter(|line| line.contains(text)).map(str::to_owned).collect()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the gateway's log ---\n{}", self.log());
        }
    }
}
