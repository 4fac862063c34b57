//! News on its way to the dispatcher, or to other gateways.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::News;

/// Past this, one [`News::Missed`] stands for the rest.
const MOST_NEWS: usize = 4096;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_mailbox_says_that_news_was_missed() {
        let mailbox = Mailbox::default();
        mailbox.post((0..10_000).map(News::Settled));
        let news = mailbox.take();
        assert!(news.len() == MOST_NEWS + 1 && news.contains(&News::Missed));
    }
}
