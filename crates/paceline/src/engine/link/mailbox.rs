//! One provider's keys in Redis, and the two things that a node does with them.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use paceline_core::fleet::{LEASE, NodeId, Post, Receipt, Save, Wish};
use redis::{RedisResult, Script};

use super::servers::Connection;

static POST: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("post.lua")));

/// How long Redis is asked to wait for a letter.
const WAIT_SECONDS: f64 = 1.0;
const MOST_LETTERS_AT_ONCE: usize = 256;

type Letter = Vec<u8>;

pub(super) struct Mailbox {
    /// Begins every key. Its braces keep them all on one node of a cluster.
    stem: String,
    node: NodeId,
}

impl Mailbox {
    pub fn new(prefix: &str, provider: &str, node: NodeId) -> Self {
        Self { stem: format!("{prefix}:{{{provider}}}"), node }
    }

    fn inbox(&self, node: NodeId) -> String {
        format!("{}:inbox:{}", self.stem, node.0)
    }

    pub async fn post(&self, post: &Post, connection: &mut Connection) -> RedisResult<Receipt> {
        let wish = match post.wish {
            Wish::Watch => "watch",
            Wish::Stand => "stand",
            Wish::Keep => "keep",
            Wish::Resign => "resign",
        };
        let (save, ledger) = match &post.ledger {
            Save::Nothing => ("", &[][..]),
            Save::Append(lines) => ("append", &lines[..]),
            Save::Replace(lines) => ("replace", &lines[..]),
        };
        let mut script = POST.prepare_invoke();
        script.key(["keeper", "ledger", "roster"].map(|key| format!("{}:{key}", self.stem)).as_slice());
        script.arg(self.node.0).arg(wish).arg(Duration::from(LEASE).as_millis() as u64);
        script.arg(save).arg(ledger).arg(post.roster.as_deref().unwrap_or_default());
        for (to, letter) in &post.letters {
            script.key(self.inbox(*to)).arg(letter);
        }
        let (seconds, micros, keeper, has_roster, ledger, roster): (i64, i32, Option<u64>, bool, _, _) =
            script.invoke_async(connection).await?;
        let time = Timestamp::new(seconds, micros.saturating_mul(1000)).unwrap_or_default();
        Ok(Receipt { time, keeper: keeper.map(NodeId), is_blank: !has_roster, ledger, roster })
    }

    /// Waits a while for a letter, and takes all that have come.
    pub async fn collect(&self, connection: &mut Connection) -> RedisResult<Vec<Letter>> {
        let (inbox, mut both) = (self.inbox(self.node), redis::pipe());
        both.cmd("BLPOP").arg(&inbox).arg(WAIT_SECONDS).cmd("LPOP").arg(&inbox).arg(MOST_LETTERS_AT_ONCE);
        let (first, rest): (Option<(String, Letter)>, Option<Vec<Letter>>) =
            both.query_async(connection).await?;
        Ok(first.map(|(_, letter)| letter).into_iter().chain(rest.into_iter().flatten()).collect())
    }
}
