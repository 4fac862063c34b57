//! One provider's keys in Redis, and the two things that a node does with them.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use paceline_core::fleet::{LEASE, NodeId, Save, StoreRequest, StoreResponse};
use redis::{RedisResult, Script};

use super::servers::Connection;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("request.lua")));

/// How long Redis is asked to wait for a message.
const WAIT_SECONDS: f64 = 1.0;
const MAX_MESSAGES_AT_ONCE: usize = 256;

type Message = Vec<u8>;

pub(super) struct RedisKeys {
    /// Begins every key. Its braces keep them all on one node of a cluster.
    stem: String,
    node: NodeId,
}

impl RedisKeys {
    pub fn new(prefix: &str, provider: &str, node: NodeId) -> Self {
        Self { stem: format!("{prefix}:{{{provider}}}"), node }
    }

    fn inbox(&self, node: NodeId) -> String {
        format!("{}:inbox:{}", self.stem, node.0)
    }

    pub async fn request(
        &self,
        request: &StoreRequest,
        connection: &mut Connection,
    ) -> RedisResult<StoreResponse> {
        let lease_action: &str = request.lease_action.into();
        let (save, ledger) = match &request.ledger {
            Save::Nothing => ("", &[][..]),
            Save::Append(lines) => ("append", &lines[..]),
            Save::Replace(lines) => ("replace", &lines[..]),
        };
        let mut script = SCRIPT.prepare_invoke();
        script.key(["keeper", "ledger", "roster"].map(|key| format!("{}:{key}", self.stem)).as_slice());
        script.arg(self.node.0).arg(lease_action).arg(Duration::from(LEASE).as_millis() as u64);
        script.arg(save).arg(ledger).arg(request.roster.as_deref().unwrap_or_default());
        for (to, message) in &request.messages {
            script.key(self.inbox(*to)).arg(message);
        }
        let (seconds, micros, leader, has_roster, ledger, roster): (i64, i32, Option<u64>, bool, _, _) =
            script.invoke_async(connection).await?;
        let time = Timestamp::new(seconds, micros.saturating_mul(1000)).unwrap_or_default();
        Ok(StoreResponse { time, leader: leader.map(NodeId), is_blank: !has_roster, ledger, roster })
    }

    /// Waits a while for a message, and takes all that have come.
    pub async fn collect(&self, connection: &mut Connection) -> RedisResult<Vec<Message>> {
        let (inbox, mut both) = (self.inbox(self.node), redis::pipe());
        both.cmd("BLPOP").arg(&inbox).arg(WAIT_SECONDS).cmd("LPOP").arg(&inbox).arg(MAX_MESSAGES_AT_ONCE);
        let (first, rest): (Option<(String, Message)>, Option<Vec<Message>>) =
            both.query_async(connection).await?;
        Ok(first.map(|(_, message)| message).into_iter().chain(rest.into_iter().flatten()).collect())
    }
}
