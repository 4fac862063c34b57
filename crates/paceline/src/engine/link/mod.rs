//! Carries a node's posts to Redis and its letters back, on a thread of its own.

mod mailbox;
mod servers;

use std::convert::Infallible;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use paceline_core::config::{Redis, WhenLost};
use paceline_core::fleet::{FleetStatus, Mode, Node, NodeId, Post, Trouble};
use paceline_core::time::{Span, Time};
use redis::RedisError;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::mailbox::Mailbox;
use self::servers::{Connection, Servers};
use super::{Engine, Start};
use crate::background;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// Enough to pass over a sentinel or two that do not answer.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);
/// Slow enough that the moment in which a node joins seldom shows as a silence.
const CALL_THE_ROLL_EVERY: Duration = Duration::from_secs(2);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);

/// A node's last post, and whom to tell when it is made.
type Farewell = (Post, SyncSender<()>);

/// Finds what is wrong with the settings, without connecting. Returns the servers' addresses.
pub fn check_redis(settings: &Redis) -> Result<String, String> {
    Servers::new(settings).map(|servers| servers.addresses)
}

/// The engine's end.
pub(super) struct Link {
    /// When the courier will next ask for a post. Zero while it is busy.
    planned: Time,
    sooner: Arc<Notify>,
    farewell: Option<oneshot::Sender<Farewell>>,
    mode: Mode,
    /// The members that the log last called silent.
    silent: usize,
    pub problem: Option<String>,
}

/// The end at Redis.
pub(super) struct Courier {
    pub node: NodeId,
    pub share_for: Option<Span>,
    servers: Servers,
    mailbox: Mailbox,
    sooner: Arc<Notify>,
    farewell: oneshot::Receiver<Farewell>,
}

impl Link {
    pub fn prepare(settings: &Redis, start: &Start) -> Result<(Self, Courier), String> {
        if start.name.is_empty() {
            return Err("limiters share a budget by name; call `name` with the provider's".into());
        }
        // A program that keeps no state is likely to be short-lived, and its seat would outlast it.
        let usual = if start.state_file.is_some() { WhenLost::Share } else { WhenLost::Hold };
        let shares = settings.when_lost.unwrap_or(usual) == WhenLost::Share;
        let (node, sooner) = (NodeId(uuid::Uuid::new_v4().as_u64_pair().1), Arc::new(Notify::new()));
        let (farewell, farewells) = oneshot::channel();
        let courier = Courier {
            node,
            share_for: shares.then(|| settings.share_for.into()),
            servers: Servers::new(settings)?,
            mailbox: Mailbox::new(&settings.prefix, &start.name, node),
            sooner: Arc::clone(&sooner),
            farewell: farewells,
        };
        let (planned, farewell, mode) = (Time::ZERO, Some(farewell), Mode::Holding);
        Ok((Self { planned, sooner, farewell, mode, silent: 0, problem: None }, courier))
    }

    /// Follows up any change to the node.
    pub fn attend(&mut self, node: &Node, provider: &str) {
        if self.planned > Time::ZERO && node.next_post() < self.planned {
            self.planned = Time::ZERO;
            self.sooner.notify_one();
        }
        match (std::mem::replace(&mut self.mode, node.mode()), self.mode) {
            (before, mode) if before == mode || self.farewell.is_none() => {}
            (_, Mode::Shared) => tracing::info!(provider, "sharing limits through Redis"),
            (_, Mode::Fallback) => {
                let share = node.status().share;
                tracing::warn!(provider, share, "cut off from the other gateways; spending its share");
            }
            (_, Mode::Holding) => {
                tracing::info!(provider, "holding calls until it has joined the others again")
            }
        }
    }

    fn log_silences(&mut self, node: &Node, provider: &str) {
        let FleetStatus { keeper, members, silent, share, .. } = node.status();
        match silent {
            _ if !keeper || std::mem::replace(&mut self.silent, silent) == silent => {}
            0 => tracing::info!(provider, members, "all members are heard; the whole budget is in use"),
            _ => tracing::warn!(
                provider,
                members,
                silent,
                share,
                "members are silent; their shares are withheld"
            ),
        }
    }

    /// Leaves the fleet. What it returns waits until the others have been told.
    pub fn leave(&mut self, node: &mut Node, now: Time) -> impl FnOnce() + use<> {
        let (done, is_done) = sync_channel(1);
        if let (Some(farewell), Some(post)) = (self.farewell.take(), node.leave(now)) {
            // It fails only if the courier has ended, and then nobody is waited for.
            let _ = farewell.send((post, done));
        }
        move || {
            if std::thread::current().name() != Some(background::THREAD_NAME) {
                let _ = is_done.recv_timeout(FAREWELL_TIMEOUT);
            }
        }
    }
}

impl Courier {
    pub async fn run(self, engine: Weak<Engine>, provider: String) {
        let Self { mut servers, mailbox, sooner, mut farewell, .. } = self;
        let round = Round { engine, provider, mailbox, sooner, complained: Default::default() };
        let mut connected = None;
        let last = tokio::select! {
            last = &mut farewell => last,
            () = round.keep_connected(&mut servers, &mut connected) => farewell.await,
        };
        if let (Ok((post, _done)), Some(mut connection)) = (last, connected) {
            // If it is lost, the others notice the silence.
            let _ = round.mailbox.post(&post, &mut connection).await;
        }
    }
}

struct Round {
    engine: Weak<Engine>,
    provider: String,
    mailbox: Mailbox,
    sooner: Arc<Notify>,
    /// When it last logged that Redis failed, and that something could not be read.
    complained: [parking_lot::Mutex<Option<Instant>>; 2],
}

/// Why a connection is given up.
enum End {
    Failed(RedisError),
    EngineGone,
}

impl From<RedisError> for End {
    fn from(error: RedisError) -> Self {
        Self::Failed(error)
    }
}

impl Round {
    fn with<T>(&self, change: impl FnOnce(&mut Node, &mut Link, Time) -> T) -> Result<T, End> {
        let engine = self.engine.upgrade().ok_or(End::EngineGone)?;
        let changed =
            engine.with(|state, now| Some(change(state.admission.node()?, state.link.as_mut()?, now)));
        changed.ok_or(End::EngineGone)
    }

    /// Ends when the engine does.
    async fn keep_connected(&self, servers: &mut Servers, connected: &mut Option<Connection>) {
        loop {
            let end = match timeout(CONNECT_TIMEOUT, servers.connect()).await {
                Ok(Ok((posts, letters))) => {
                    *connected = Some(posts.clone());
                    // One node is enough to ask: its followers do so once they have lost it.
                    let decides = |node: &mut Node, _: &mut Link, _| {
                        node.mode() != Mode::Shared || node.status().keeper
                    };
                    tokio::select! {
                        Err(end) = self.post(posts) => end,
                        Err(end) = self.collect(letters) => end,
                        Err(end) = self.watch_members() => end,
                        error = servers.superseded(|| self.with(decides).unwrap_or(false)) => error.into(),
                    }
                }
                Ok(Err(error)) => error.into(),
                Err(elapsed) => End::Failed(std::io::Error::from(elapsed).into()),
            };
            *connected = None;
            let End::Failed(error) = end else { return };
            let problem = format!("cannot use Redis at {}", servers.explain(&error));
            if is_due(&self.complained[0]) {
                tracing::warn!(provider = self.provider, "{problem}");
            }
            let lose = |node: &mut Node, link: &mut Link, now| {
                link.problem = Some(problem);
                node.lose_contact(now);
            };
            let Ok(()) = self.with(lose) else { return };
            sleep(RECONNECT_AFTER).await;
        }
    }

    async fn post(&self, mut connection: Connection) -> Result<Infallible, End> {
        loop {
            let next = self.with(|node, link, now| {
                let post = node.post(now);
                link.planned = if post.is_some() { Time::ZERO } else { node.next_post() };
                post.ok_or((link.planned - now).min(Span::MINUTE))
            })?;
            match next {
                Ok(post) => {
                    let receipt = self.mailbox.post(&post, &mut connection).await?;
                    self.complain(self.with(|node, link, now| {
                        link.problem = None;
                        node.receive(receipt, now)
                    })?);
                }
                Err(wait) => drop(timeout_at(Instant::now() + wait.into(), self.sooner.notified()).await),
            }
        }
    }

    async fn collect(&self, mut connection: Connection) -> Result<Infallible, End> {
        loop {
            let letters = self.mailbox.collect(&mut connection).await?;
            let read_all = |node: &mut Node, _: &mut Link, now| {
                letters.iter().map(|letter| node.read(letter, now)).fold(Ok(()), Result::and)
            };
            self.complain(self.with(read_all)?);
        }
    }

    async fn watch_members(&self) -> Result<Infallible, End> {
        loop {
            sleep(CALL_THE_ROLL_EVERY).await;
            self.with(|node, link, _| link.log_silences(node, &self.provider))?;
        }
    }

    fn complain(&self, result: Result<(), Trouble>) {
        if let Some(trouble) = result.err().filter(|_| is_due(&self.complained[1])) {
            tracing::error!(provider = self.provider, "{trouble}");
        }
    }
}

fn is_due(last: &parking_lot::Mutex<Option<Instant>>) -> bool {
    let mut last = last.lock();
    let is_due = last.is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY);
    is_due.then(|| *last = Some(Instant::now())).is_some()
}
