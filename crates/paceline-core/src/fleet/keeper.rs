//! The node that decides for all: whom it hears, and so how much of each limit it may grant.

mod publish;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::publish::Log;
use super::desk::Desk;
use super::letter::{Application, Letter, Note, Reply, Report, Session, Terms};
use super::roster::{MOST_MEMBERS, Roster};
use super::{NodeId, PRESENT, SLOT_LEASE, Trouble};
use crate::ledger::Portion;
use crate::rules::Tariff;
use crate::time::{Span, Time};

/// A keeper that is left nothing by silent members waits this long for one of them.
const WAIT_FOR_SEATED: Span = Span::secs(3);

/// All its times are the ledger's.
#[derive(Debug)]
pub(super) struct Keeper {
    id: NodeId,
    terms: Terms,
    elected: Time,
    /// After this the lease may have passed to another.
    pub valid_until: Time,
    pub roster: Roster,
    /// The round that first carried the roster as it stands.
    roster_round: Option<u64>,
    peers: BTreeMap<NodeId, Peer>,
    /// The portion in force, and whether calls in flight may be unknown.
    granting: Option<(Portion, bool)>,
    /// The last round that was posted, and the last that the store took.
    round: u64,
    stored_round: u64,
    next_beat: Time,
    log: Log,
    /// Answers to nodes that have no session.
    loose: BTreeMap<NodeId, Letter>,
}

#[derive(Debug)]
struct Peer {
    terms: Terms,
    applied: Time,
    /// The first round whose copies hold what it had spent alone.
    joined_round: u64,
    /// The stamp and the round of the last bulletin that it is known to have had.
    heard: Time,
    round: u64,
    session: Option<Channel>,
}

#[derive(Debug)]
struct Channel {
    id: Session,
    received: u64,
    sent: u64,
    replies: Vec<Reply>,
}

impl Peer {
    fn last_sign(&self) -> Time {
        self.heard.max(self.applied)
    }
}

impl Keeper {
    pub fn new(
        id: NodeId,
        terms: Terms,
        mut roster: Roster,
        valid_until: Time,
        desk: &mut Desk,
        now: Time,
    ) -> Self {
        roster.admit(id, terms.share_for, now);
        let mut keeper = Self {
            id,
            terms,
            elected: now,
            valid_until,
            roster,
            roster_round: None,
            peers: BTreeMap::new(),
            granting: None,
            round: 0,
            stored_round: 0,
            next_beat: now,
            log: Log::default(),
            loose: BTreeMap::new(),
        };
        keeper.roster.revised = now;
        keeper.review(desk, now);
        keeper.retune(desk, now);
        keeper
    }

    pub fn welcome(&mut self, to: NodeId, session: Session, now: Time) {
        if self.roster.members.len().max(self.loose.len()) < MOST_MEMBERS || self.roster.member(to).is_some()
        {
            self.loose.insert(to, Letter::Welcome { from: self.id, session, stamp: now });
        }
    }

    pub fn read(&mut self, report: Report, desk: &mut Desk, now: Time) -> Result<(), Trouble> {
        let Report { from, session, serial, echo, round, application, notes, leaving } = report;
        let known = self.peers.get(&from).and_then(|peer| peer.session.as_ref()).map(|channel| channel.id);
        // An application that has lain in the inbox may be from a node that has gone on alone.
        let is_fresh = (self.elected..=now).contains(&echo) && now < echo + PRESENT && known != Some(session);
        if let Some(application) = application.filter(|_| is_fresh) {
            self.admit(from, session, *application, desk, now)?;
        }
        let peer =
            self.peers.get_mut(&from).filter(|peer| peer.session.as_ref().is_some_and(|it| it.id == session));
        let Some(Peer { session: Some(channel), heard, round: agreed, .. }) = peer else {
            if self.loose.len() < MOST_MEMBERS {
                self.loose.entry(from).or_insert(Letter::Over { session });
            }
            return Ok(());
        };
        match serial.cmp(&channel.received) {
            // A client of Redis Cluster may send a post again.
            std::cmp::Ordering::Less => return Ok(()),
            std::cmp::Ordering::Equal => channel.received += 1,
            std::cmp::Ordering::Greater => {
                self.end_session(from, desk, now);
                return Ok(());
            }
        }
        let was_silent = now >= *heard + PRESENT;
        if round > 0 {
            (*heard, *agreed) = (echo.min(now), round);
        }
        for note in notes {
            match note {
                Note::Retune(tariff) => self.set_tariff(from, *tariff, desk, now),
                note => desk.take(from, note, now),
            }
        }
        if leaving {
            desk.dismiss(|node| node == from, true, now);
            self.peers.remove(&from);
            self.roster.remove(from);
            self.revise_roster(now);
            self.retune(desk, now);
        }
        if was_silent || leaving {
            self.review(desk, now);
        }
        self.agree(desk);
        Ok(())
    }

    fn admit(
        &mut self,
        id: NodeId,
        session: Session,
        Application { terms, copy }: Application,
        desk: &mut Desk,
        now: Time,
    ) -> Result<(), Trouble> {
        desk.dismiss(|node| node == id, true, now);
        self.roster.admit(id, terms.share_for, now);
        let (heard, round) = self.peers.get(&id).map_or((Time::ZERO, 0), |peer| (peer.heard, peer.round));
        let joined_round = self.round + 1;
        self.peers.insert(id, Peer { terms, applied: now, joined_round, heard, round, session: None });
        self.loose.remove(&id);
        self.revise_roster(now);
        self.retune(desk, now);
        desk.books.ledger.join_copy(&copy, now)?;
        let channel = Channel { id: session, received: 0, sent: 0, replies: Vec::new() };
        self.peers.entry(id).and_modify(|peer| peer.session = Some(channel));
        Ok(())
    }

    fn end_session(&mut self, id: NodeId, desk: &mut Desk, now: Time) {
        if let Some(channel) = self.peers.get_mut(&id).and_then(|peer| peer.session.take()) {
            desk.dismiss(|node| node == id, false, now);
            self.loose.insert(id, Letter::Over { session: channel.id });
        }
    }

    /// For when a post may not have arrived.
    pub fn end_all_sessions(&mut self, desk: &mut Desk, now: Time) {
        for id in self.peers.keys().copied().collect::<Vec<_>>() {
            self.end_session(id, desk, now);
        }
        self.log = Log::default();
    }

    pub fn forward(&mut self, to: NodeId, reply: Reply) {
        if let Some(channel) = self.peers.get_mut(&to).and_then(|peer| peer.session.as_mut()) {
            channel.replies.push(reply);
        }
    }

    pub fn set_tariff(&mut self, of: NodeId, tariff: Tariff, desk: &mut Desk, now: Time) {
        let terms = self.peers.get_mut(&of).map_or(&mut self.terms, |peer| &mut peer.terms);
        terms.tariff = tariff;
        self.retune(desk, now);
    }

    /// Goes by the strictest of the members' configurations.
    fn retune(&mut self, desk: &mut Desk, now: Time) {
        let mut tariff = self.terms.tariff.clone();
        self.peers.values().for_each(|peer| tariff.tighten(&peer.terms.tariff));
        if self.has_strangers() {
            tariff.tighten(&self.roster.tariff);
        }
        if tariff != **desk.books.ledger.tariff() {
            desk.books.retune(Arc::new(tariff.clone()), now);
        }
        if tariff != self.roster.tariff {
            self.roster.tariff = tariff;
            self.revise_roster(now);
        }
    }

    /// Whether there are members whose configuration and calls in flight are unknown.
    fn has_strangers(&self) -> bool {
        self.roster.members.iter().any(|member| member.id != self.id && !self.peers.contains_key(&member.id))
    }

    fn revise_roster(&mut self, now: Time) {
        (self.roster.revised, self.roster_round) = (now, None);
    }

    /// Acts on what the passing of time shows.
    pub fn review(&mut self, desk: &mut Desk, now: Time) {
        let overdue = self.peers.iter().filter(|(_, peer)| now >= peer.last_sign() + PRESENT);
        for (id, last_sign) in overdue.map(|(id, peer)| (*id, peer.last_sign())).collect::<Vec<_>>() {
            self.end_session(id, desk, now);
            if now >= last_sign + SLOT_LEASE {
                desk.dismiss(|node| node == id, true, now);
                self.peers.remove(&id);
            }
        }

        let before = self.roster.members.clone();
        self.call_the_roll(now);
        if self.roster.members == before {
            let agreed = self.agreed_round();
            self.roster.reseat(self.roster_round.is_some_and(|round| round <= agreed));
        }
        if self.roster.members != before {
            self.revise_roster(now);
            self.retune(desk, now);
        }

        let granting = (self.roster.portion(), self.has_strangers());
        if self.granting.as_ref() != Some(&granting) {
            desk.books.ledger.set_portion(granting.0.clone(), granting.1.then_some(self.elected), now);
            desk.books.scheduler.wake_all();
            self.granting = Some(granting);
        }
        self.agree(desk);
    }

    fn call_the_roll(&mut self, now: Time) {
        let is_heard = |peer: &Peer| now < peer.heard + PRESENT;
        let agreed = self.agreed_round();
        for member in &mut self.roster.members {
            // A share comes back only once no node can go on from a copy that lacks its spending.
            let is_known = |peer: &Peer| member.silent_since.is_none() || peer.joined_round <= agreed;
            let peer = self.peers.get(&member.id);
            let is_present = member.id == self.id || peer.is_some_and(|it| is_heard(it) && is_known(it));
            member.silent_since = (!is_present).then(|| member.silent_since.unwrap_or(now));
        }
        let present =
            self.peers.iter().filter(|(_, peer)| is_heard(peer)).map(|(id, peer)| (id, &peer.terms));
        for (heir, terms) in present.chain([(&self.id, &self.terms)]) {
            terms.succeeds.inspect(|former| self.roster.hand_over(*former, *heir));
        }
        self.roster.expel(|id| self.peers.contains_key(&id), now);
        // All who had a seat are gone, as after a crash without a data folder. Waiting for their
        // seats to lapse would stop every call, so one of them is taken to be dead.
        if now >= self.elected + WAIT_FOR_SEATED && self.roster.portion().fraction() == 0.0 {
            self.roster.first_silent_in_seat().inspect(|former| self.roster.hand_over(*former, self.id));
        }
    }

    /// The last round that the store has, and every node that might go on from it.
    fn agreed_round(&self) -> u64 {
        let must_know =
            self.roster.members.iter().filter(|member| member.seat.is_some()).filter_map(|member| {
                self.peers
                    .get(&member.id)
                    .filter(|peer| member.silent_since.is_none() || peer.session.is_some())
            });
        must_know.map(|peer| peer.round).fold(self.stored_round, u64::min)
    }

    fn agree(&mut self, desk: &mut Desk) {
        let scopes = desk.books.ledger.agree(self.agreed_round());
        desk.books.scheduler.wake(&scopes);
    }

    /// The store took the post that was made at `posted`.
    pub fn stored(&mut self, posted: Time, desk: &mut Desk) {
        (self.valid_until, self.stored_round) = (posted + PRESENT, self.round);
        self.agree(desk);
    }
}
