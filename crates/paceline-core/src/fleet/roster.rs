//! Who is in the fleet, and which share of the limits each may spend when it is cut off.
//!
//! Seats change only while all who have one are heard, and a new one counts only once they all
//! know of it. So whichever version each node last had, the shares add up to at most the whole.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use super::{NodeId, SLOT_LEASE, Trouble};
use crate::ledger::{Portion, Seat};
use crate::rules::Tariff;
use crate::time::{Span, Time};

const FORMAT: u32 = 1;
/// Past this, a node that applies is not answered.
pub(super) const MOST_MEMBERS: usize = 1000;

/// Stored as JSON. Fields may be added with defaults; any other change needs a new format number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Roster {
    format: u32,
    pub revised: Time,
    pub members: Vec<Member>,
    /// At least as strict as that of any member.
    pub tariff: Tariff,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Member {
    pub id: NodeId,
    share_for: Option<Span>,
    pub seat: Option<Seat>,
    /// Not all know of its seat yet, so it may not use it.
    provisional: bool,
    /// It may still go by a seat in this many.
    formerly_of: Option<NonZeroU16>,
    pub silent_since: Option<Time>,
}

impl Member {
    fn is_silent_in_seat(&self) -> bool {
        self.seat.is_some() && self.silent_since.is_some()
    }
}

impl Roster {
    pub fn new(tariff: Tariff) -> Self {
        Self { format: FORMAT, revised: Time::ZERO, members: Vec::new(), tariff }
    }

    pub fn read(json: &[u8]) -> Result<Self, Trouble> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        match serde_json::from_slice(json).map_err(|_| Trouble::Damaged)? {
            Head { format } if format > FORMAT => Err(Trouble::Newer(format)),
            _ => serde_json::from_slice(json).map_err(|_| Trouble::Damaged),
        }
    }

    pub fn write(&self) -> Vec<u8> {
        // Serialising plain data into memory cannot fail.
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The seat that a member may use.
    pub fn seat(&self, id: NodeId) -> Option<Seat> {
        self.member(id).filter(|member| !member.provisional)?.seat
    }

    pub fn admit(&mut self, id: NodeId, share_for: Option<Span>, now: Time) {
        if self.member(id).is_none() {
            let silent_since = Some(now);
            self.members.push(Member {
                id,
                share_for,
                seat: None,
                provisional: false,
                formerly_of: None,
                silent_since,
            });
        }
    }

    pub fn remove(&mut self, id: NodeId) {
        self.members.retain(|member| member.id != id);
    }

    /// `heir` goes on where `former` has stopped, if that is silent.
    pub fn hand_over(&mut self, former: NodeId, heir: NodeId) {
        let Some(former) = self.member(former).filter(|former| former.silent_since.is_some()).cloned() else {
            return;
        };
        self.remove(former.id);
        let wants_seat = |member: &&mut Member| member.id == heir && member.share_for.is_some();
        if let Some(heir) = self.members.iter_mut().find(wants_seat).filter(|heir| heir.seat.is_none()) {
            (heir.seat, heir.provisional) = (former.seat, former.provisional);
        }
    }

    /// Drops the members that have been silent for longer than they may spend.
    pub fn expel(&mut self, is_applying: impl Fn(NodeId) -> bool, now: Time) {
        self.members.retain(|member| {
            let may_spend = member.seat.and(member.share_for).unwrap_or_default() + SLOT_LEASE;
            member.silent_since.is_none_or(|since| now < since + may_spend) || is_applying(member.id)
        });
    }

    pub fn first_silent_in_seat(&self) -> Option<NodeId> {
        self.members.iter().find(|member| member.is_silent_in_seat()).map(|member| member.id)
    }

    /// Gives equal seats to all who want one. `agreed` means that all know the roster as it stands.
    pub fn reseat(&mut self, agreed: bool) {
        if self.first_silent_in_seat().is_some() {
            return;
        }
        let sits = |member: &Member| member.share_for.is_some() && member.silent_since.is_none();
        let count = self.members.iter().filter(|member| sits(member)).count();
        let Some(of) = u16::try_from(count).ok().and_then(NonZeroU16::new) else { return };
        let mut is_settled = agreed;
        for (member, index) in self.members.iter_mut().filter(|member| sits(member)).zip(0..) {
            let former = member.seat.replace(Seat { index, of });
            if former != member.seat {
                member.formerly_of = member.formerly_of.into_iter().chain(former.map(|seat| seat.of)).min();
                member.provisional |= former.is_none();
                is_settled = false;
            }
        }
        for member in self.members.iter_mut().filter(|_| is_settled) {
            (member.provisional, member.formerly_of) = (false, None);
        }
    }

    /// What is left for the keeper.
    pub fn portion(&self) -> Portion {
        let withheld = |member: &Member| {
            let seat = member.seat.filter(|_| member.silent_since.is_some())?;
            Some(Seat { of: member.formerly_of.map_or(seat.of, |of| of.min(seat.of)), ..seat })
        };
        Portion::AllBut(self.members.iter().filter_map(withheld).collect())
    }
}
