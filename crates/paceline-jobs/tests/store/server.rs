//! A real PostgreSQL on a free loopback port. The gateway's tests and benchmark use it too.

// Each binary uses its own part of this.
#![allow(dead_code)]

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

/// Runs the server until it is told a signal. If its input ends first, the tests are over in whatever way,
/// and it leaves nothing behind.
const SUPERVISOR: &str = r#"
    "$0" -D data -p "$1" 2>log &
    read -r signal
    kill -s "${signal:-QUIT}" $!
    wait
    [ -n "$signal" ] || rm -rf "$2"
"#;

pub struct Server {
    folder: PathBuf,
    pub port: u16,
    pub password: String,
    supervisor: Option<Child>,
}

pub struct Database {
    pub name: String,
    pub url: String,
}

impl Server {
    /// For tests that leave the server itself alone.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> =
            LazyLock::new(|| Server::start("fsync = off\nmax_connections = 400", &[]));
        &SHARED
    }

    /// `files` are put in the data folder, in place of any with their names.
    pub fn start(settings: &str, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::Builder::new().prefix("paceline-postgres").tempdir().unwrap().keep();
        if folder.metadata().unwrap().uid() == 0 {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let password = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let mut server = Self { folder, port: 0, password, supervisor: None };
        server.write("password", &server.password);
        // SCRAM is slow by design, and far slower unoptimised, so only its own test uses it.
        let options =
            "-D data -U paceline --pwfile=password --auth=md5 --encoding=UTF8 --no-locale --no-sync";
        succeed(server.command(&program("initdb")).args(options.split(' ')));
        let usual = "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\nshared_buffers = '32MB'";
        server.write("data/postgresql.conf", &format!("{usual}\n{settings}\n"));
        for (name, content) in files {
            server.write(&format!("data/{name}"), content);
        }
        for _ in 0..20 {
            // Below the ports that the system hands out, so that it is still free after a stop.
            server.port = fastrand::u16(20_000..32_000);
            if TcpListener::bind(("127.0.0.1", server.port)).is_ok() && server.launch() {
                return server;
            }
        }
        panic!("PostgreSQL found no free port");
    }

    /// A new, empty one.
    pub fn database(&self) -> Database {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let database = |name: String| Database {
            url: format!("postgres://paceline:{}@127.0.0.1:{}/{name}", self.password, self.port),
            name,
        };
        let name = format!("jobs_{}", MADE.fetch_add(1, Ordering::Relaxed));
        database("postgres".into()).sql(&format!("CREATE DATABASE {name}"));
        database(name)
    }

    /// Ends every process at once, so the next start must recover from the log.
    pub fn crash(&mut self) {
        if let Some(mut supervisor) = self.supervisor.take() {
            supervisor.stdin.take().unwrap().write_all(b"QUIT\n").unwrap();
            supervisor.wait().unwrap();
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        assert!(self.launch(), "PostgreSQL's port was taken while it was down");
    }

    /// False if the port is taken.
    fn launch(&mut self) -> bool {
        self.write("log", "");
        let mut shell = self.command(Path::new("sh"));
        shell.args(["-c", SUPERVISOR]).arg(program("postgres")).arg(self.port.to_string()).arg(&self.folder);
        // In a group of its own, so that it outlives a Ctrl-C for long enough to clear up.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        self.supervisor = Some(shell.spawn().unwrap());
        let began = Instant::now();
        loop {
            let log = fs::read_to_string(self.folder.join("log")).unwrap();
            if log.contains("ready to accept connections") {
                return true;
            }
            if log.contains("could not create any TCP/IP sockets") {
                self.crash();
                return false;
            }
            assert!(began.elapsed() < Duration::from_secs(120), "PostgreSQL did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn command(&self, program: &Path) -> Command {
        let (mut command, owner) = (Command::new(program), self.folder.metadata().unwrap());
        command.current_dir(&self.folder).env("LC_ALL", "C");
        if owner.uid() == NOBODY {
            command.uid(owner.uid()).gid(owner.gid());
        }
        command
    }

    fn write(&self, name: &str, content: &str) {
        let (path, owner) = (self.folder.join(name), self.folder.metadata().unwrap());
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(owner.uid()), None).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl Database {
    /// The rows that it gives, one to a line.
    pub fn sql(&self, sql: &str) -> String {
        let options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", sql];
        succeed(Command::new(program("psql")).args(options).arg(&self.url)).trim().into()
    }

    /// All that a backup would hold, with bytes as text where they are printable.
    pub fn dump(&self) -> String {
        let mut dump = Command::new(program("pg_dump"));
        dump.env("PGOPTIONS", "-c bytea_output=escape");
        succeed(dump.args(["--inserts", "--no-owner", "--schema=paceline", &self.url]))
    }
}

/// Debian keeps these off the `PATH`, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest =
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    newest.unwrap_or_default().join(name)
}

fn succeed(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
