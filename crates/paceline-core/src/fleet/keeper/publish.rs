//! What the keeper posts: grants to those who asked, and each round's news to all and to the store.

use super::Keeper;
use crate::fleet::desk::Desk;
use crate::fleet::letter::{Bulletin, Letter};
use crate::fleet::{BEAT, Post, Save, Wish};
use crate::time::Time;

/// The stored ledger is written anew once its changes are this large, and larger than the ledger.
const COMPACT_AT: usize = 1 << 20;
/// Once a post holds this much in whole copies, other nodes that have joined wait for the next.
const WHOLE_COPIES_AT_ONCE: usize = 4 << 20;
const MOST_BOTTLENECKS: usize = 10;

/// The size of what is stored. A `whole` of zero means that it is unknown.
#[derive(Debug, Default)]
pub(super) struct Log {
    whole: usize,
    appended: usize,
}

impl Keeper {
    fn has_news(&self, desk: &Desk) -> bool {
        self.roster_round.is_none() || desk.books.ledger.has_pressing_news()
    }

    pub fn next_post(&self, desk: &Desk) -> Time {
        let mut channels = self.peers.values().filter_map(|peer| peer.session.as_ref());
        let has_mail = self.has_news(desk)
            || !self.loose.is_empty()
            || channels.any(|channel| channel.sent == 0 || !channel.replies.is_empty());
        if has_mail { Time::ZERO } else { self.next_beat }
    }

    /// Also gives the number of replies in it.
    pub fn post(&mut self, desk: &mut Desk, now: Time) -> (Post, usize) {
        let mut post = Post { wish: Wish::Keep, ..Post::default() };
        let is_beat = now >= self.next_beat;
        let mut news = None;
        if is_beat || self.has_news(desk) {
            let lines;
            (self.round, lines) = desk.books.ledger.take_news(now);
            post.ledger = self.save(&lines, desk, now);
            news = Some(lines);
        }
        let is_new_roster = self.roster_round.is_none();
        if is_new_roster || matches!(post.ledger, Save::Replace(_)) {
            post.roster = Some(self.roster.write());
            self.roster_round.get_or_insert(self.round);
        }
        let bottlenecks = is_beat.then(|| {
            self.next_beat = now + BEAT;
            desk.books.scheduler.bottlenecks().into_iter().take(MOST_BOTTLENECKS).collect::<Vec<_>>()
        });

        let (mut whole_copies, mut replies) = (0, 0);
        for (id, channel) in self.peers.iter_mut().filter_map(|(id, peer)| Some((id, peer.session.as_mut()?)))
        {
            let (roster, copy) = match channel.sent {
                0 if whole_copies >= WHOLE_COPIES_AT_ONCE => continue,
                0 => (Some(self.roster.write()), desk.books.ledger.whole_copy(now)),
                _ if news.is_none() && channel.replies.is_empty() => continue,
                _ => (post.roster.clone().filter(|_| is_new_roster), news.clone().unwrap_or_default()),
            };
            whole_copies += if channel.sent == 0 { copy.len() } else { 0 };
            replies += channel.replies.len();
            let bulletin = Bulletin {
                session: channel.id,
                serial: channel.sent,
                stamp: now,
                round: self.round,
                roster,
                copy,
                bottlenecks: bottlenecks.clone(),
                replies: std::mem::take(&mut channel.replies),
                resigning: false,
            };
            channel.sent += 1;
            post.letters.push((*id, Letter::Bulletin(bulletin).seal()));
        }
        post.letters
            .extend(std::mem::take(&mut self.loose).into_iter().map(|(id, letter)| (id, letter.seal())));
        (post, replies)
    }

    fn save(&mut self, lines: &[u8], desk: &Desk, now: Time) -> Save {
        if self.log.whole == 0 || self.log.appended >= COMPACT_AT.max(self.log.whole) {
            let whole = desk.books.ledger.whole_copy(now);
            self.log = Log { whole: whole.len(), appended: 0 };
            return Save::Replace(whole);
        }
        self.log.appended += lines.len();
        if lines.is_empty() { Save::Nothing } else { Save::Append(lines.to_vec()) }
    }

    /// The last post, after which another node can go on at once and lose nothing.
    pub fn resign(&mut self, desk: &mut Desk, now: Time) -> Post {
        desk.dismiss(|_| true, true, now);
        self.roster.remove(self.id);
        self.revise_roster(now);
        let (copy, roster) = (desk.books.ledger.last_copy(now), self.roster.write());
        let channels = self.peers.iter().filter_map(|(id, peer)| Some((*id, peer.session.as_ref()?)));
        // Too many whole copies would take longer than the others take to notice by themselves.
        let letters = channels.take(1 + WHOLE_COPIES_AT_ONCE / copy.len().max(1)).map(|(id, channel)| {
            let bulletin = Bulletin {
                session: channel.id,
                serial: channel.sent,
                stamp: now,
                round: self.round,
                roster: Some(roster.clone()),
                copy: copy.clone(),
                bottlenecks: None,
                replies: Vec::new(),
                resigning: true,
            };
            (id, Letter::Bulletin(bulletin).seal())
        });
        Post {
            wish: Wish::Resign,
            letters: letters.collect(),
            ledger: Save::Replace(copy),
            roster: Some(roster),
        }
    }
}
