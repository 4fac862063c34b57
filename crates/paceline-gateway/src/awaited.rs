//! What a deferred call waits for, for those who go on waiting and to whom `max_wait` is no failure.

use paceline::{Error, ErrorKind};

/// The limiter's words for it, such as "the limit 5/s of the account", where its error has them.
pub fn awaited(error: &Error) -> Option<String> {
    let message = (error.kind() == ErrorKind::WaitTooLong).then(|| error.to_string())?;
    let between = |before, after| Some(message.split_once(before)?.1.rsplit_once(after)?.0.to_owned());
    between(" more for ", ", which is past ").or_else(|| between("the call waited for ", " until "))
}
