//! News as gateways send it to one another.
//!
//! It is sent after the change that it tells of, and not with it: a transaction with a `NOTIFY` takes a
//! lock on the whole server through its commit. What a crash loses, the next rescan finds.

use crate::store::News;

/// This many of the longest items fit in the 8,000 bytes of a notification.
const NEWS_IN_A_LETTER: usize = 48;

pub(super) fn write_letters(sender: i64, news: &[News]) -> Vec<String> {
    news.chunks(NEWS_IN_A_LETTER).map(|news| serde_json::json!([sender, news]).to_string()).collect()
}

/// A letter that cannot be read, as from a later release, still says that something has changed.
pub(super) fn read_letter(reader: i64, letter: &str) -> Vec<News> {
    match serde_json::from_str::<(i64, Vec<News>)>(letter) {
        Ok((sender, _)) if sender == reader => Vec::new(),
        Ok((_, news)) => news,
        Err(_) => vec![News::Missed],
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::job::Line;

    #[test]
    fn the_longest_letter_fits_and_is_read_by_all_but_its_sender() {
        let line = Line { lane: i64::MIN, account: i64::MIN, route: i64::MIN };
        let news = vec![News::Due(line, Timestamp::MAX); NEWS_IN_A_LETTER];
        let [letter] = &write_letters(i64::MIN, &news)[..] else { panic!("not one letter") };
        assert!(letter.len() < 8000);
        assert_eq!((read_letter(1, letter), read_letter(i64::MIN, letter)), (news, vec![]));
        assert_eq!(read_letter(1, r#"[2, ["from the future"]]"#), [News::Missed]);
    }
}
