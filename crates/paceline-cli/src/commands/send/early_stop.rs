//! Ends a run whose rows all fail for one cause, before it has spent the whole file on it.

use super::record::{Entry, State};

/// A bad key or an empty balance is not about the row, so a few in a row settle it.
const FOR_THE_ACCOUNT: usize = 10;
/// A 404 or a 422 may well be about the row, so it takes many, and no success at all.
const FOR_ANY_CAUSE: usize = 100;

pub struct EarlyStop {
    has_account_per_row: bool,
    /// The last row that succeeded in an earlier start. Those before it that are sent again failed on their
    /// own, and come one after another only because the others are left out.
    earlier_success: Option<usize>,
    has_succeeded: bool,
    cause: Cause,
    in_a_row: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Cause {
    status: Option<u16>,
    is_incurable: bool,
}

impl EarlyStop {
    pub fn new(has_account_per_row: bool, earlier_success: Option<usize>) -> Self {
        let has_succeeded = earlier_success.is_some();
        Self { has_account_per_row, earlier_success, has_succeeded, cause: Cause::default(), in_a_row: 0 }
    }

    /// Takes each row as it ends, and says why if the run is to stop.
    pub fn ended(&mut self, entry: &Entry, is_incurable: bool) -> Option<String> {
        if entry.state == State::Success {
            self.has_succeeded = true;
            self.in_a_row = 0;
            return None;
        }
        if Some(entry.index) < self.earlier_success {
            return None;
        }
        let cause = Cause { status: entry.status, is_incurable };
        self.in_a_row = if cause == self.cause { self.in_a_row + 1 } else { 1 };
        self.cause = cause;

        let (most, remedy) = match cause.status {
            _ if self.has_account_per_row => (FOR_ANY_CAUSE, None),
            Some(401 | 407) => (FOR_THE_ACCOUNT, Some("check the key")),
            Some(402) => (FOR_THE_ACCOUNT, Some("check the account's credit")),
            // A 413 is about the row's size.
            Some(status) if is_incurable && status != 413 => {
                (FOR_THE_ACCOUNT, Some("check the account's credit and quota"))
            }
            // With a key that works, a 403 is about the item.
            Some(403) if !self.has_succeeded => (FOR_THE_ACCOUNT, Some("check the key and its permissions")),
            _ => (FOR_ANY_CAUSE, None),
        };
        if self.in_a_row < most || remedy.is_none() && self.has_succeeded {
            return None;
        }
        // The answer's body is left to the results, since it may echo the key.
        let how = match (cause.status, &entry.reason) {
            (Some(status), _) => format!("the provider answered {status}"),
            (None, reason) => reason.clone().unwrap_or_default(),
        };
        Some(format!(
            "stopped early, since {most} rows in a row failed alike: {how}\n\
             {}; the results have the answers. If such failures are expected, give --keep-going",
            remedy.unwrap_or("check the URL and the templates")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of rows after which it stops, for runs of `(status, rows)`. 429 stands for no credit.
    fn stops_after(mut stop: EarlyStop, answers: &[(u16, usize)]) -> Option<usize> {
        let statuses = answers.iter().flat_map(|(status, rows)| std::iter::repeat_n(*status, *rows));
        let last = statuses.enumerate().position(|(index, status)| {
            let state = if status == 200 { State::Success } else { State::Stop };
            stop.ended(&Entry { index, state, status: Some(status), ..Entry::default() }, status == 429)
                .is_some()
        });
        last.map(|index| index + 1)
    }

    #[test]
    fn failures_of_the_account_stop_a_run_at_any_point_and_those_of_rows_only_before_a_success() {
        let cases: [(&[(u16, usize)], _); 8] = [
            (&[(401, 300)], Some(10)),
            (&[(403, 300)], Some(10)),
            (&[(404, 300)], Some(100)),
            (&[(200, 50), (429, 300)], Some(60)),
            (&[(200, 1), (403, 300), (404, 300)], None),
            (&[(404, 99), (200, 1), (404, 300)], None),
            (&[(404, 99), (422, 99), (404, 99)], None),
            (&[(401, 9), (200, 1), (401, 9)], None),
        ];
        for (answers, expected) in cases {
            assert_eq!(stops_after(EarlyStop::new(false, None), answers), expected, "{answers:?}");
        }
    }

    #[test]
    fn one_sellers_dead_key_and_rows_that_failed_before_hold_up_no_others() {
        assert_eq!(stops_after(EarlyStop::new(true, None), &[(401, 50), (200, 1), (401, 300)]), None);
        assert_eq!(stops_after(EarlyStop::new(false, Some(50)), &[(401, 300)]), Some(60));
    }
}
