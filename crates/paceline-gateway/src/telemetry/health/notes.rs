//! Trouble that a provider's state does not tell of.

use paceline_core::fleet::Mode;
use paceline_core::ledger::{HoldKind, HoldReach};
use paceline_core::model::Roughly;

use super::{DEFERRALS_SHOWN_FOR, Signs, State, count};

pub(super) fn notes(signs: &Signs<'_>, state: State) -> Vec<String> {
    let Signs { engine, deferred, jobs, .. } = signs;
    let mut notes = Vec::new();
    if engine.down.is_some() && !matches!(state, State::Down | State::Failing) {
        notes.push("down".to_owned());
    }
    if *deferred > 0 {
        let time = Roughly(DEFERRALS_SHOWN_FOR.as_secs_f64());
        notes.push(format!("{} deferred in {time}", count(*deferred, "call", "calls")));
    }
    notes.extend(holds(signs, state));
    let resting = engine.keys.iter().filter(|key| key.resting_s.is_some()).count();
    if resting > 0 {
        notes.push(format!("{resting} of {} not working", count(engine.keys.len() as u64, "key", "keys")));
    }
    if let Some(fleet) = engine.fleet.as_ref().filter(|it| it.share < 1.0 && it.mode != Mode::Holding) {
        notes.push(format!("fleet apart: {:.0}% of each limit", 100.0 * fleet.share));
    }
    for (jobs, what) in [(jobs.in_review, "in review"), (jobs.stopped, "stopped")] {
        notes.extend((jobs > 0).then(|| format!("{} {what}", count(jobs, "job", "jobs"))));
    }
    notes
}

fn holds(signs: &Signs<'_>, state: State) -> Vec<String> {
    let (holds, mut notes) = (&signs.engine.holds, Vec::new());
    let is_told = holds.count == 1 && matches!(state, State::Spent | State::Paused) && !signs.engine.paused;
    if signs.engine.observed.is_some() || (is_told && holds.accounts <= 1) {
        return notes;
    }
    for (kind, accounts, word) in [
        (HoldKind::Paused, holds.paused_accounts, "paused"),
        (HoldKind::Spent, holds.spent_accounts, "spent"),
    ] {
        let of_kind = || holds.list.iter().filter(|hold| hold.kind == kind);
        let first = of_kind().find(|hold| hold.reach >= HoldReach::Account);
        notes.extend(match (accounts, first) {
            (1, Some(hold)) if holds.accounts > 1 => {
                Some(format!("1 of {} accounts {word}: {}", holds.accounts, hold.account))
            }
            (1.., _) if holds.accounts > 1 => {
                Some(format!("{accounts} of {} accounts {word}", holds.accounts))
            }
            _ => of_kind().next().map(|hold| format!("{word}: {}", hold.what)),
        });
    }
    notes
}
