//! When a pause or a spent allowance is the state of the whole provider. One customer's is not.

use paceline_core::ledger::{Hold, HoldKind, HoldReach};
use paceline_core::model::AccountId;

use super::{REFUSALS_IN_A_ROW, Signs, State, Verdict};

/// A long limit that frees a place this soon, while calls go, is only their pace.
const SOON_S: f64 = 10.0;

pub(super) fn held(signs: &Signs<'_>) -> Option<Verdict> {
    let holds = &signs.engine.holds;
    // Observed calls pass every hold.
    if signs.engine.observed.is_some() {
        return None;
    }
    let holds_all_accounts = holds.held_accounts >= holds.accounts;
    let (kept_back, accepted) = (signs.waiting() + signs.recent.deferred, signs.recent.accepted);
    let decides = |hold: &&Hold| match hold.reach {
        _ if hold.kind == HoldKind::Spent && hold.ends_in_s < SOON_S && accepted > 0 => false,
        HoldReach::Provider | HoldReach::Caller => true,
        HoldReach::Account if holds_all_accounts => true,
        _ if holds_all_accounts || hold.account_id == AccountId::EVERYONE => kept_back >= accepted,
        // Calls that wait may well be waiting for other accounts' pace.
        _ if accepted > 0 => signs.recent.deferred > accepted,
        _ => kept_back > 0 || signs.lately.deferred > signs.lately.accepted,
    };
    let hold = holds.list.iter().find(decides)?;
    let state = if hold.kind == HoldKind::Spent { State::Spent } else { State::Paused };
    if holds_all_accounts && holds.held_accounts > 1 && hold.reach >= HoldReach::Account {
        let cause = format!("All {} accounts are paused or spent. {}", holds.held_accounts, sentence(hold));
        return Some(Verdict(state, cause, holds.first_free_s));
    }
    let mut cause = sentence(hold);
    if state == State::Paused && signs.streaks.refusals >= REFUSALS_IN_A_ROW {
        cause += &format!(" It has refused the last {} attempts.", signs.streaks.refusals);
    }
    Some(Verdict(state, cause, Some(hold.ends_in_s)))
}

fn sentence(Hold { account, account_id, kind, what, reach, .. }: &Hold) -> String {
    let is_named = ![AccountId::DEFAULT, AccountId::EVERYONE].contains(account_id);
    let what = match what.strip_suffix("the account") {
        Some(start) if is_named => format!("{start}the account {account}"),
        _ if is_named => format!("{what} (account {account})"),
        _ => what.clone(),
    };
    match (kind, reach) {
        (HoldKind::Spent, _) => format!("{} is spent.", what.replacen("the", "The", 1)),
        (HoldKind::Paused, HoldReach::Provider) => "A refusal has paused all calls.".to_owned(),
        (HoldKind::Paused, _) => format!("A refusal has paused {what}."),
    }
}
