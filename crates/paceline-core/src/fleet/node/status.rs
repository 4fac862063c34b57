//! A node's place in its fleet, for operators.

use serde::Serialize;

use super::Node;
use super::roles::Role;
use crate::ledger::WaitReason;
use crate::limit::Portion;
use crate::model::{AccountId, Claim, Scope};
use crate::scheduler::{QueueDepth, Why};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Mode {
    /// It spends the fleet's one budget.
    Shared,
    /// It is cut off, and spends its share.
    Fallback,
    /// It is cut off or has not joined yet, and holds its calls.
    Holding,
}

/// How this gateway stands with the others that share its limits.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FleetStatus {
    pub mode: Mode,
    /// It has been part of the fleet since it started.
    pub joined: bool,
    /// This gateway decides for all.
    #[serde(rename = "keeper")]
    pub leader: bool,
    pub members: usize,
    /// Members that the leader does not hear.
    pub silent: usize,
    /// The part of each limit that is being spent: by this gateway if it is cut off, else by all that are heard.
    pub share: f64,
    /// Why Redis cannot be used, while it cannot.
    pub problem: Option<String>,
}

impl Node {
    pub fn mode(&self) -> Mode {
        match &self.role {
            Role::Leader(_) => Mode::Shared,
            Role::Follower(follower) if follower.has_joined() => Mode::Shared,
            Role::Fallback => Mode::Fallback,
            _ => Mode::Holding,
        }
    }

    pub fn status(&self) -> FleetStatus {
        let roster = if let Role::Leader(leader) = &self.role { &leader.roster } else { &self.roster };
        let mode = self.mode();
        let portion = match mode {
            Mode::Shared => Some(roster.portion()),
            Mode::Fallback => roster.share_index(self.id).map(Portion::Only),
            Mode::Holding => None,
        };
        FleetStatus {
            mode,
            joined: self.election.has_fleet_time,
            leader: matches!(self.role, Role::Leader(_)),
            members: roster.members.len(),
            silent: roster.members.iter().filter(|member| member.silent_since.is_some()).count(),
            share: portion.map_or(0.0, |portion| portion.fraction()),
            problem: None,
        }
    }

    pub(crate) fn depth(&self) -> &QueueDepth {
        &self.calls.depth
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.calls.in_flight()
    }

    pub(crate) fn why(&self, claim: &Claim) -> Why {
        let local = &self.server.local;
        let decides = matches!(self.role, Role::Leader(_) | Role::Fallback);
        match local.scheduler.why(&local.ledger.scopes(claim, claim.account)) {
            Some(why) if decides => why,
            None if decides => (Scope::of_account(claim.account), WaitReason::Fleet),
            _ => self.reason(claim),
        }
    }

    /// What a call waits for that no grant server here knows of.
    pub(super) fn reason(&self, claim: &Claim) -> Why {
        let (ledger, account) = (&self.server.local.ledger, Scope::of_account(claim.account));
        let Role::Follower(follower) = &self.role else { return (account, WaitReason::Store) };
        let scopes = ledger.scopes(claim, claim.account);
        let told = follower.bottlenecks.iter().map(|(why, _)| *why).find(|(scope, _)| scopes.contains(scope));
        told.unwrap_or((account, if ledger.is_halted() { WaitReason::Pause } else { WaitReason::Fleet }))
    }

    /// Those of the whole fleet, where it is heard.
    pub(crate) fn bottlenecks(&self) -> Vec<(Why, usize)> {
        match (&self.role, self.calls.depth.calls) {
            (Role::Leader(_) | Role::Fallback, _) => self.server.local.scheduler.bottlenecks(),
            (Role::Follower(follower), _) => follower.bottlenecks.clone(),
            (_, 0) => Vec::new(),
            (_, calls) => vec![((Scope::of_account(AccountId::DEFAULT), WaitReason::Store), calls)],
        }
    }
}
