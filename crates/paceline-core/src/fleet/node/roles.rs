//! How a node finds the keeper, becomes it, or does without.

use std::sync::Arc;

use jiff::Timestamp;

use super::Node;
use crate::fleet::follower::Follower;
use crate::fleet::keeper::Keeper;
use crate::fleet::letter::{Application, Bulletin, Letter, Note, Session};
use crate::fleet::roster::Roster;
use crate::fleet::timeline::Timeline;
use crate::fleet::{BEAT, LOYAL, NodeId, PRESENT, Post, Receipt, Trouble, Wish};
use crate::ledger::{Ledger, Portion};
use crate::time::{Span, Time, WallClock};

/// How often a node without a keeper asks the store.
const LOOK_EVERY: Span = Span::millis(100);
/// A post with this many notes or replies shows a high rate, so the next gathers more for a moment.
const BUSY_POST: usize = 6;
const GATHER_FOR: Span = Span::millis(1);
/// A node that cannot read what is stored leaves the lease to others for this long.
const STAND_ASIDE_FOR: Span = Span::secs(5);

#[derive(Debug)]
pub(super) enum Role {
    /// It has no keeper, and holds its calls.
    Adrift,
    /// It has no keeper, and spends its share.
    Alone,
    Following(Box<Follower>),
    Keeping(Box<Keeper>),
    /// It has left.
    Gone,
}

/// What a node remembers between roles.
#[derive(Debug, Default)]
pub(super) struct Seeking {
    /// Its timeline has been set by the store, and then perhaps by the fleet.
    has_store_time: bool,
    pub has_fleet_time: bool,
    /// The keeper that may spend its share, and until when.
    loyal: Option<(NodeId, Time)>,
    /// It does not go on alone before the first time, nor after the second.
    may_share: (Time, Time),
    /// Its ledger is a copy, which may say too little.
    holds_copy: bool,
    /// Who had the lease when it last looked, or since when nobody has.
    lease: Option<Result<NodeId, Time>>,
    store_is_blank: bool,
    may_stand_at: Time,
    /// A welcome to a hello from before this is out of date.
    last_session: Session,
    /// When the last post was made, and what for.
    posted: (Time, Wish),
    next_look: Time,
    gather_until: Time,
}

impl Node {
    pub(super) fn review(&mut self, now: Time) {
        let shared_now = self.timeline.shared(now);
        match &mut self.role {
            Role::Keeping(keeper) if shared_now < keeper.valid_until => {
                keeper.review(&mut self.desk, shared_now)
            }
            Role::Keeping(_) => self.drift(now),
            Role::Following(follower) if now >= follower.gives_up_at => self.drift(now),
            Role::Alone if now >= self.seeking.may_share.1 => self.drift(now),
            _ => {}
        }
        let (share_from, share_until) = self.seeking.may_share;
        if let (Role::Adrift, Some(seat)) = (&self.role, self.roster.seat(self.id))
            && (share_from..share_until).contains(&now)
        {
            self.trust_ledger(shared_now);
            let blind_since = (self.roster.members.len() > 1).then_some(shared_now);
            self.ledger().set_portion(Portion::Only(seat), blind_since, shared_now);
            self.take_up(Role::Alone, now);
        }
    }

    /// Leaves its role, whatever that was.
    fn drift(&mut self, now: Time) {
        self.desk.dismiss(|_| true, true, self.timeline.shared(now));
        self.ledger().clear_portion();
        self.calls.orphan_all();
        if let Role::Keeping(keeper) = std::mem::replace(&mut self.role, Role::Adrift) {
            self.extend_share(self.timeline.local(keeper.valid_until - PRESENT));
            self.roster = keeper.roster;
        }
        (self.seeking.lease, self.seeking.next_look) = (None, now);
    }

    /// The fleet last knew of this node at `known`.
    fn extend_share(&mut self, known: Time) {
        self.seeking.may_share.1 = known + self.terms.share_for.unwrap_or_default();
    }

    fn trust_ledger(&mut self, shared_now: Time) {
        if std::mem::take(&mut self.seeking.holds_copy) {
            self.ledger().take_over(shared_now);
        }
    }

    fn take_up(&mut self, role: Role, now: Time) {
        self.role = role;
        let rests =
            self.rests.iter().map(|(account, until)| Note::Rest(*account, self.timeline.shared(*until)));
        let mut notes: Vec<_> = rests.chain(self.untold_halt.map(Note::Halt)).collect();
        notes.extend(self.calls.present_all(&self.timeline));
        notes.into_iter().for_each(|note| self.tell(note, now));
        self.distribute(now);
    }

    fn is_free_for(&self, keeper: NodeId, now: Time) -> bool {
        matches!(self.role, Role::Adrift | Role::Alone)
            && self.seeking.loyal.is_none_or(|(former, until)| former == keeper || now >= until)
    }

    fn may_stand(&self, now: Time) -> bool {
        let Some(Err(vacant_since)) = self.seeking.lease else { return false };
        // A store that has lost its data has also lost a lease that may still be in use, and the
        // nodes with seats know who else is spending.
        let knows_enough = !self.seeking.store_is_blank || self.roster.seat(self.id).is_some();
        self.is_free_for(self.id, now)
            && now >= self.seeking.may_stand_at
            && (knows_enough || now >= vacant_since + LOYAL)
    }

    /// When [`Node::post`] will have something, unless a call or a letter brings it sooner.
    pub fn next_post(&self) -> Time {
        let due = match &self.role {
            Role::Keeping(keeper) => self.timeline.local(keeper.next_post(&self.desk)),
            Role::Following(follower) if follower.has_mail() => Time::ZERO,
            Role::Following(follower) => follower.gives_up_at,
            Role::Adrift | Role::Alone => self.seeking.next_look,
            Role::Gone => Time::UNKNOWN,
        };
        due.max(self.seeking.gather_until)
    }

    /// What to take to the store now. The next is not asked for until this one's fate is told.
    pub fn post(&mut self, now: Time) -> Option<Post> {
        self.review(now);
        if now < self.next_post() {
            return None;
        }
        let (mut post, mut load) = (Post::default(), 0);
        let may_stand = self.may_stand(now);
        match &mut self.role {
            Role::Keeping(keeper) => (post, load) = keeper.post(&mut self.desk, self.timeline.shared(now)),
            Role::Following(follower) => {
                load = follower.notes.len();
                post.letters.push((follower.keeper, follower.report(self.id, false).seal()));
            }
            Role::Gone => return None,
            Role::Adrift | Role::Alone if may_stand => post.wish = Wish::Stand,
            Role::Adrift | Role::Alone => {
                let keeper = self.seeking.lease.and_then(Result::ok).filter(|id| self.is_free_for(*id, now));
                post.letters
                    .extend(keeper.map(|id| (id, Letter::Hello { from: self.id, session: now }.seal())));
            }
        }
        (self.seeking.posted, self.seeking.next_look) = ((now, post.wish), now + LOOK_EVERY);
        self.seeking.gather_until = if load >= BUSY_POST { now + GATHER_FOR } else { now };
        Some(post)
    }

    /// The last post may or may not have been carried out, or letters for this node may be lost.
    pub fn lose_contact(&mut self, now: Time) {
        match &mut self.role {
            Role::Keeping(keeper) => keeper.end_all_sessions(&mut self.desk, self.timeline.shared(now)),
            Role::Following(_) => self.drift(now),
            _ => {}
        }
        (self.seeking.lease, self.seeking.gather_until) = (None, now + LOOK_EVERY);
    }

    pub fn receive(&mut self, receipt: Receipt, now: Time) -> Result<(), Trouble> {
        self.review_if_due(now);
        let (posted, wish) = self.seeking.posted;
        let is_ours = receipt.keeper == Some(self.id);
        let is_prompt = now < posted + BEAT;
        match &mut self.role {
            Role::Keeping(keeper) if is_ours => {
                keeper.stored(self.timeline.shared(posted), &mut self.desk);
                let clock = WallClock::reading(self.timeline.shared(now), receipt.time);
                is_prompt.then(|| self.ledger().set_clock(clock));
                return Ok(());
            }
            Role::Keeping(_) => self.drift(now),
            Role::Following(_) | Role::Gone => return Ok(()),
            Role::Adrift | Role::Alone => {}
        }
        if !std::mem::replace(&mut self.seeking.has_store_time, true) {
            self.set_timeline(self.desk.books.ledger.clock(), receipt.time, now);
        }
        if is_ours && wish == Wish::Stand && now < posted + PRESENT {
            return self
                .keep(receipt, now)
                .inspect_err(|_| self.seeking.may_stand_at = now + STAND_ASIDE_FOR);
        }
        let vacant_since = self.seeking.lease.and_then(Result::err).unwrap_or(now);
        let lease = Some(receipt.keeper.filter(|_| !is_ours).ok_or(vacant_since));
        if std::mem::replace(&mut self.seeking.lease, lease) != lease {
            self.seeking.next_look = now;
        }
        self.seeking.store_is_blank = receipt.is_blank;
        Ok(())
    }

    fn set_timeline(&mut self, clock: WallClock, store_time: Timestamp, now: Time) {
        (self.timeline, self.last_place) = (Timeline::through(now, clock.time(store_time)), 0);
    }

    /// Becomes the keeper, from what is stored and what it knows itself.
    fn keep(&mut self, receipt: Receipt, now: Time) -> Result<(), Trouble> {
        let roster = receipt.roster.as_deref().map(Roster::read).transpose()?;
        let mut stored = Ledger::new(Arc::clone(self.desk.books.ledger.tariff()), WallClock::default());
        let closed = receipt.ledger.as_deref().map(|lines| stored.load(lines)).transpose()?;

        self.drift(now);
        if closed.is_some() && !self.seeking.has_fleet_time {
            self.set_timeline(stored.clock(), receipt.time, now);
        }
        let shared_now = self.timeline.shared(now);
        if let Some(roster) = roster.filter(|stored| stored.revised >= self.roster.revised) {
            self.roster = roster;
        }
        self.retune_copy(shared_now);
        let own = match closed {
            Some(closed) => Some(self.ledger().replace_with(stored, closed, shared_now)),
            None => {
                self.trust_ledger(shared_now);
                None
            }
        };
        self.enrol();
        let valid_until = self.timeline.shared(self.seeking.posted.0) + PRESENT;
        let (terms, roster) = (self.terms.clone(), self.roster.clone());
        let keeper = Keeper::new(self.id, terms, roster, valid_until, &mut self.desk, shared_now);
        own.into_iter().for_each(|own| self.ledger().join(own, shared_now));
        self.ledger().set_clock(WallClock::reading(shared_now, receipt.time));
        (self.seeking.holds_copy, self.seeking.loyal, self.seeking.may_share.0) = (false, None, now);
        self.take_up(Role::Keeping(Box::new(keeper)), now);
        self.untold_halt = None;
        Ok(())
    }

    fn enrol(&mut self) {
        self.desk.books.ledger.set_member(self.id.0);
        self.seeking.has_fleet_time = true;
    }

    pub fn read(&mut self, letter: &[u8], now: Time) -> Result<(), Trouble> {
        self.review_if_due(now);
        let shared_now = self.timeline.shared(now);
        match (Letter::open(letter)?, &mut self.role) {
            (Letter::Hello { from, session }, Role::Keeping(keeper)) => {
                keeper.welcome(from, session, shared_now)
            }
            (Letter::Report(report), Role::Keeping(keeper)) => {
                keeper.read(report, &mut self.desk, shared_now)?
            }
            (Letter::Welcome { from, session, stamp }, _) => self.apply(from, session, stamp, now),
            (Letter::Bulletin(bulletin), Role::Following(follower))
                if bulletin.session == follower.session =>
            {
                self.follow(bulletin, now).inspect_err(|_| self.drift(now))?;
            }
            (Letter::Over { session }, Role::Following(follower)) if session == follower.session => {
                self.drift(now)
            }
            _ => {}
        }
        self.distribute(now);
        Ok(())
    }

    fn apply(&mut self, keeper: NodeId, session: Session, stamp: Time, now: Time) {
        if !self.is_free_for(keeper, now) || now >= session + PRESENT || session < self.seeking.last_session {
            return;
        }
        self.drift(now);
        let copy = self.desk.books.ledger.whole_copy(self.timeline.shared(now));
        (self.timeline, self.seeking.last_session) = (Timeline::through(now, stamp), now);
        let application = Application { terms: self.terms.clone(), copy };
        self.take_up(Role::Following(Box::new(Follower::new(keeper, session, stamp, application, now))), now);
    }

    fn follow(&mut self, mut bulletin: Bulletin, now: Time) -> Result<(), Trouble> {
        let Role::Following(follower) = &mut self.role else { return Ok(()) };
        if bulletin.serial != follower.expects() {
            (bulletin.serial > follower.expects()).then(|| self.drift(now));
            return Ok(());
        }
        let is_first = !follower.has_joined();
        follower.acknowledge(&mut bulletin, now);
        self.seeking.loyal = Some((follower.keeper, now + LOYAL));
        (self.seeking.may_share.0, self.seeking.holds_copy) = (now + LOYAL, true);
        self.timeline.observe(now, bulletin.stamp);
        self.extend_share(self.timeline.local(bulletin.stamp));

        let shared_now = self.timeline.shared(now);
        if is_first {
            self.enrol();
        }
        if let Some(roster) = &bulletin.roster {
            self.roster = Roster::read(roster)?;
            self.retune_copy(shared_now);
        }
        if !bulletin.copy.is_empty() {
            self.ledger().follow(&bulletin.copy, shared_now)?;
            let is_halted = self.desk.books.ledger.is_halted();
            self.untold_halt.take_if(|halted| *halted == is_halted);
        }
        bulletin.replies.into_iter().for_each(|reply| self.hear(reply, now));
        if bulletin.resigning {
            self.drift(now);
            self.seeking.loyal = None;
        }
        Ok(())
    }

    /// Gives up its seat, and the lease if it has it. Calls are held from now on. Returns the last post.
    pub fn leave(&mut self, now: Time) -> Option<Post> {
        let last = match &mut self.role {
            Role::Keeping(keeper) => Some(keeper.resign(&mut self.desk, self.timeline.shared(now))),
            Role::Following(follower) => {
                let letters = vec![(follower.keeper, follower.report(self.id, true).seal())];
                Some(Post { letters, ..Post::default() })
            }
            Role::Adrift | Role::Alone | Role::Gone => None,
        };
        self.drift(now);
        self.role = Role::Gone;
        last
    }
}
