//! One session with the keeper, from the follower's side.

use super::letter::{Application, Bulletin, Letter, Note, Report, Session};
use super::{LOYAL, NodeId};
use crate::scheduler::Why;
use crate::time::Time;

#[derive(Debug)]
pub(super) struct Follower {
    pub keeper: NodeId,
    pub session: Session,
    /// On this node's own clock.
    pub gives_up_at: Time,
    pub notes: Vec<Note>,
    pub bottlenecks: Vec<(Why, usize)>,
    application: Option<Box<Application>>,
    sent: u64,
    received: u64,
    echo: Time,
    round: u64,
    owes_echo: bool,
}

impl Follower {
    pub fn new(keeper: NodeId, session: Session, stamp: Time, application: Application, now: Time) -> Self {
        Self {
            keeper,
            session,
            gives_up_at: now + LOYAL,
            notes: Vec::new(),
            bottlenecks: Vec::new(),
            application: Some(Box::new(application)),
            sent: 0,
            received: 0,
            echo: stamp,
            round: 0,
            owes_echo: true,
        }
    }

    /// Whether the keeper has taken in its application.
    pub fn has_joined(&self) -> bool {
        self.received > 0
    }

    pub fn expects(&self) -> u64 {
        self.received
    }

    pub fn acknowledge(&mut self, bulletin: &mut Bulletin, now: Time) {
        self.owes_echo |= bulletin.round > self.round;
        (self.echo, self.round, self.gives_up_at) = (bulletin.stamp, bulletin.round, now + LOYAL);
        self.received += 1;
        if let Some(bottlenecks) = bulletin.bottlenecks.take() {
            self.bottlenecks = bottlenecks;
        }
    }

    pub fn has_mail(&self) -> bool {
        self.owes_echo || !self.notes.is_empty()
    }

    pub fn report(&mut self, from: NodeId, leaving: bool) -> Letter {
        let Self { session, echo, round, sent: serial, .. } = *self;
        (self.sent, self.owes_echo) = (serial + 1, false);
        let (application, notes) = (self.application.take(), std::mem::take(&mut self.notes));
        Letter::Report(Report { from, session, serial, echo, round, application, notes, leaving })
    }
}
