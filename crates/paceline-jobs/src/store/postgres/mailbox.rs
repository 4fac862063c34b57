//! News on its way to or from the other gateways.
//!
//! It is sent after the change that it tells of, and not with it: a transaction with a `NOTIFY` takes a
//! lock on the whole server through its commit. What a crash loses, the next rescan finds.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::News;

/// Past this, one [`News::Missed`] stands for the rest.
const MOST_NEWS: usize = 4096;
/// This many of the longest items fit in the 8,000 bytes of a notification.
const NEWS_IN_A_LETTER: usize = 48;

#[derive(Default)]
pub(super) struct Mailbox {
    news: Mutex<BTreeSet<News>>,
    filled: Notify,
}

impl Mailbox {
    pub fn post(&self, items: impl IntoIterator<Item = News>) {
        let mut news = self.news.lock();
        for item in items {
            let has_room = news.len() < MOST_NEWS;
            news.insert(if has_room { item } else { News::Missed });
            self.filled.notify_one();
        }
    }

    pub fn take(&self) -> Vec<News> {
        std::mem::take(&mut *self.news.lock()).into_iter().collect()
    }

    /// Waits until there is some.
    pub async fn collect(&self) -> Vec<News> {
        loop {
            match self.take() {
                news if news.is_empty() => self.filled.notified().await,
                news => return news,
            }
        }
    }
}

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

    #[test]
    fn a_full_mailbox_says_that_news_was_missed() {
        let mailbox = Mailbox::default();
        mailbox.post((0..10_000).map(News::Settled));
        let news = mailbox.take();
        assert!(news.len() == MOST_NEWS + 1 && news.contains(&News::Missed));
    }
}
