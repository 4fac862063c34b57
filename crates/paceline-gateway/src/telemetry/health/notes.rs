//! Trouble that a provider's state does not tell of.

use paceline_core::fleet::Mode;
use paceline_core::ledger::{HoldKind, HoldReach};
use paceline_core::model::Roughly;

use super::{LATELY, Signs, State, count};

pub(super) fn notes(signs: &Signs<'_>, state: State) -> Vec<String> {
    let (Signs { engine, jobs, .. }, deferred) = (signs, signs.lately.deferred);
    let mut notes = Vec::new();
    if engine.down.is_some() && !matches!(state, State::Down | State::Failing) {
        notes.push("down".to_owned());
    }
    if deferred > 0 {
        let time = Roughly(LATELY.as_secs_f64());
        notes.push(format!("{} deferred in {time}", count(deferred, "call", "calls")));
    }
    notes.extend(holds(signs, state));
    match signs.failing_accounts {
        _ if engine.holds.accounts <= 1 => {}
        [] => {}
        [only] => notes.push(format!("1 of {} accounts failing: {}", engine.holds.accounts, only.account)),
        several => notes.push(format!("{} of {} accounts failing", several.len(), engine.holds.accounts)),
    }
    let resting = engine.keys.iter().filter(|key| key.resting_s.is_some()).count();
    if resting > 0 {
        notes.push(format!("{resting} of {} not working", count(engine.keys.len() as u64, "key", "keys")));
    }
    if let Some(fleet) = engine.fleet.as_ref().filter(|it| it.share < 1.0 && it.mode != Mode::Holding) {
        let cause =
            if fleet.mode == Mode::Fallback { "cut off from Redis" } else { "some gateways are cut off" };
        notes.push(format!("{cause}: {:.0}% of each limit is used", 100.0 * fleet.share));
    }
    if jobs.in_review > 0 {
        notes.push(format!("{} in review", count(jobs.in_review, "job", "jobs")));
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
            _ => {
                of_kind().next().map(|hold| format!("{word} for {}: {}", Roughly(hold.ends_in_s), hold.what))
            }
        });
    }
    notes
}
