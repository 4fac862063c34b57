//! What the leader requests: grants to those who asked, and each round's changes to all and to the store.

use super::{Channel, Leader};
use crate::fleet::message::{LeaderUpdate, Message};
use crate::fleet::server::GrantServer;
use crate::fleet::{HEARTBEAT_INTERVAL, LeaseAction, Save, StoreRequest};
use crate::model::Time;

/// The stored ledger is written anew once its changes are this large, and larger than the ledger.
const COMPACT_AT: usize = 1 << 20;
/// Once a request holds this much in whole copies, other nodes that have joined wait for the next.
const WHOLE_COPIES_AT_ONCE: usize = 4 << 20;
const MAX_BOTTLENECKS: usize = 10;

/// The size of what is stored. A `whole` of zero means that it is unknown.
#[derive(Debug, Default)]
pub(super) struct Log {
    whole: usize,
    appended: usize,
}

impl Channel {
    fn update(&self, round: u64, stamp: Time) -> LeaderUpdate {
        LeaderUpdate { session: self.id, serial: self.sent, stamp, round, ..LeaderUpdate::default() }
    }
}

impl Leader {
    fn has_urgent_changes(&self, server: &GrantServer) -> bool {
        self.roster_round.is_none() || server.local.ledger.has_urgent_changes()
    }

    pub fn next_request(&self, server: &GrantServer) -> Time {
        let mut channels = self.peers.values().filter_map(|peer| peer.session.as_ref());
        let has_messages = self.has_urgent_changes(server)
            || !self.loose.is_empty()
            || channels.any(|channel| channel.sent == 0 || !channel.replies.is_empty());
        if has_messages { Time::ZERO } else { self.next_heartbeat }
    }

    /// Also gives the number of replies in it.
    pub fn request(&mut self, server: &mut GrantServer, now: Time) -> (StoreRequest, usize) {
        let mut request = StoreRequest { lease_action: LeaseAction::Renew, ..StoreRequest::default() };
        let is_heartbeat = now >= self.next_heartbeat;
        let mut changes = None;
        if is_heartbeat || self.has_urgent_changes(server) {
            let lines;
            (self.round, lines) = server.local.ledger.next_round(now);
            request.ledger = self.save(&lines, server, now);
            changes = Some(lines);
        }
        let is_new_roster = self.roster_round.is_none();
        if is_new_roster || matches!(request.ledger, Save::Replace(_)) {
            request.roster = Some(self.roster.write());
            self.roster_round.get_or_insert(self.round);
        }
        let bottlenecks = is_heartbeat.then(|| {
            self.next_heartbeat = now + HEARTBEAT_INTERVAL;
            server.local.scheduler.bottlenecks().into_iter().take(MAX_BOTTLENECKS).collect::<Vec<_>>()
        });

        let (mut whole_copies, mut replies) = (0, 0);
        for (id, channel) in self.peers.iter_mut().filter_map(|(id, peer)| Some((id, peer.session.as_mut()?)))
        {
            let (roster, copy) = match channel.sent {
                0 if whole_copies >= WHOLE_COPIES_AT_ONCE => continue,
                0 => (Some(self.roster.write()), server.local.ledger.whole_copy(now)),
                _ if changes.is_none() && channel.replies.is_empty() => continue,
                _ => (request.roster.clone().filter(|_| is_new_roster), changes.clone().unwrap_or_default()),
            };
            whole_copies += if channel.sent == 0 { copy.len() } else { 0 };
            replies += channel.replies.len();
            let (bottlenecks, replies) = (bottlenecks.clone(), std::mem::take(&mut channel.replies));
            let update =
                LeaderUpdate { roster, copy, bottlenecks, replies, ..channel.update(self.round, now) };
            channel.sent += 1;
            request.messages.push((*id, Message::LeaderUpdate(update).encode()));
        }
        let loose = std::mem::take(&mut self.loose);
        request.messages.extend(loose.into_iter().map(|(id, message)| (id, message.encode())));
        (request, replies)
    }

    fn save(&mut self, lines: &[u8], server: &GrantServer, now: Time) -> Save {
        if self.log.whole == 0 || self.log.appended >= COMPACT_AT.max(self.log.whole) {
            let whole = server.local.ledger.whole_copy(now);
            self.log = Log { whole: whole.len(), appended: 0 };
            return Save::Replace(whole);
        }
        self.log.appended += lines.len();
        if lines.is_empty() { Save::Nothing } else { Save::Append(lines.to_vec()) }
    }

    /// The last request, after which another node can go on at once and lose nothing.
    pub fn resign(&mut self, server: &mut GrantServer, now: Time) -> StoreRequest {
        server.dismiss(|_| true, true, now);
        self.roster.remove(self.id);
        self.revise_roster(now);
        let (copy, roster) = (server.local.ledger.last_copy(now), self.roster.write());
        let channels = self.peers.iter().filter_map(|(id, peer)| Some((*id, peer.session.as_ref()?)));
        // Too many whole copies would take longer than the others take to notice by themselves.
        let messages = channels.take(1 + WHOLE_COPIES_AT_ONCE / copy.len().max(1)).map(|(id, channel)| {
            let (roster, copy) = (Some(roster.clone()), copy.clone());
            let update = LeaderUpdate { roster, copy, resigning: true, ..channel.update(self.round, now) };
            (id, Message::LeaderUpdate(update).encode())
        });
        let (messages, ledger) = (messages.collect(), Save::Replace(copy));
        StoreRequest { lease_action: LeaseAction::Release, messages, ledger, roster: Some(roster) }
    }
}
