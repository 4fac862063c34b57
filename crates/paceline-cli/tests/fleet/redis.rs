//! Real Redis servers on free loopback ports. `PACELINE_TEST_REDIS` names another program, such as Valkey's.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::process::{Child, Stdio};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::support::{Folder, until};

pub struct Redis {
    pub port: u16,
    pub folder: Folder,
    child: Option<Child>,
    is_sentinel: bool,
}

/// Below the range from which the system picks, so that nothing takes it while its server is down.
pub fn free_port() -> u16 {
    let random =
        || 12_000 + (std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) % 18_000) as u16;
    std::iter::repeat_with(random)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

impl Redis {
    pub async fn start(settings: &str) -> Self {
        Self::start_in(Folder::new(), settings).await
    }

    pub async fn start_in(folder: Folder, settings: &str) -> Self {
        let port = free_port();
        folder.write(
            "redis.conf",
            format!("bind 127.0.0.1\nport {port}\nsave ''\nlogfile redis.log\n{settings}\n"),
        );
        let mut redis =
            Self { port, folder, child: None, is_sentinel: settings.contains("sentinel monitor") };
        redis.restart().await;
        redis
    }

    /// A master, its replica, and a sentinel that knows both under the name `main`.
    pub async fn with_sentinel(password: &str) -> [Self; 3] {
        let login = format!("requirepass {password}\nmasterauth {password}\nrepl-diskless-sync-delay 0");
        let master = Self::start(&login).await;
        let replica = Self::start(&format!("{login}\nreplicaof 127.0.0.1 {}", master.port)).await;
        let is_in_step = async || {
            master.ask(&format!("AUTH {password}\r\nINFO replication")).await.contains("state=online")
        };
        until("the replica", is_in_step).await;
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {password}\n\
             sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000",
            master.port
        );
        let sentinel = Self::start(&watch).await;
        until("the sentinel", async || sentinel.ask("SENTINEL replicas main").await.contains("\r\nok\r\n"))
            .await;
        [master, replica, sentinel]
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// With no data.
    pub async fn restart(&mut self) {
        self.kill();
        let mut command =
            self.folder.command(&std::env::var("PACELINE_TEST_REDIS").unwrap_or("redis-server".into()));
        command.arg("./redis.conf").args(self.is_sentinel.then_some("--sentinel")).stdout(Stdio::null());
        self.child = Some(command.spawn().expect("redis-server is installed"));
        until("Redis", async || TcpStream::connect(("127.0.0.1", self.port)).await.is_ok()).await;
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn signal(&self, signal: Signal) {
        crate::support::signal(self.child.as_ref().unwrap().id(), signal);
    }

    /// Sends inline commands, and returns the replies as they are on the wire.
    pub async fn ask(&self, commands: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        stream.write_all(format!("{commands}\r\nECHO the-end\r\n").as_bytes()).await.unwrap();
        let mut replies = Vec::new();
        // A sentinel has no ECHO, but names its argument as well.
        while !String::from_utf8_lossy(&replies).contains("the-end") {
            assert_ne!(stream.read_buf(&mut replies).await.unwrap(), 0);
        }
        String::from_utf8_lossy(&replies).into_owned()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A way to Redis that can be cut.
pub struct Relay {
    pub port: u16,
    to: u16,
    task: Option<JoinHandle<()>>,
}

impl Relay {
    pub async fn to(redis: &Redis) -> Self {
        let mut relay = Self { port: free_port(), to: redis.port, task: None };
        relay.mend().await;
        relay
    }

    pub async fn mend(&mut self) {
        let (listener, to) = (TcpListener::bind(("127.0.0.1", self.port)).await.unwrap(), self.to);
        self.task = Some(tokio::spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(("127.0.0.1", to)).await.unwrap();
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                links.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }));
    }

    pub fn cut(&mut self) {
        self.task.take().unwrap().abort();
    }
}
