//! What every store must do for a job that replaces others.

use paceline_jobs::store::{Action, Filter, Inserted, Notification, Room, Step};
use paceline_jobs::{NewJob, Progress, State};

use crate::{Bench, Home, at, doubted, end, ids, job, ordered, replacing, urgent, with_credentials};

/// How many jobs it has replaced.
async fn replace(store: &Bench, job: NewJob) -> u64 {
    match store.0.insert(job, u64::MAX, at(0)).await.unwrap() {
        Inserted::New(_, replaced) => replaced,
        other => panic!("{other:?}"),
    }
}

fn wait(progress: Progress) -> Step {
    Step::Wait { progress, not_before: None, binds: false, reason: None }
}

pub async fn the_newest_takes_the_first_place_and_the_highest_lane(home: &impl Home) {
    let store = home.open().await;
    for new in [job("before"), ordered("1"), job("after"), ordered("2")] {
        store.add(new).await;
    }
    assert_eq!((replace(&store, replacing("3")).await, replace(&store, replacing("4")).await), (2, 1));
    let (first, claimed) = (store.job("1").await.unwrap(), store.claim(0).await);
    assert_eq!((ids(&claimed), claimed[1].place), (vec!["before", "4", "after"], Some(first.seq)));
    assert_eq!((first.state, first.replaced_by.as_deref()), (State::Cancelled, Some("3")));

    store.add(NewJob { replaces: true, ..urgent("5") }).await;
    assert_eq!(store.add(replacing("6")).await.reason, None);
    let claims = store.0.claim(urgent("").flow, Room { jobs: 9, bytes: usize::MAX }, at(0)).await.unwrap();
    assert_eq!((ids(&claims.jobs), claims.jobs[0].inherited_lane.as_deref()), (vec!["6"], Some("urgent")));
}

pub async fn a_job_that_may_have_been_sent_is_never_replaced(home: &impl Home) {
    let store = home.open().await;
    let refused = Progress { attempts: 1, ..Progress::default() };
    let cases = [
        (Step::Sending(doubted()), 0),
        (wait(doubted()), 0),
        (wait(refused), 0),
        (end(State::Review), 0),
        (wait(Progress { never_left: true, ..refused }), 1),
        (Step::Unsent(Progress::default()), 1),
    ];
    for (number, (step, replaced)) in (0..).zip(cases) {
        let of_case = |id| NewJob { ordering: Some([number; 32]), ..replacing(&format!("{id} {number}")) };
        let first = store.add(of_case("first")).await;
        let lease = store.claim(0).await.into_iter().find(|it| it.job.seq == first.seq).unwrap().lease;
        store.record(lease, step).await;
        assert_eq!(replace(&store, of_case("second")).await, replaced, "case {number}");
        assert_eq!(replace(&store, of_case("third")).await, 1, "case {number}");
    }
    store.change("first 3", Action::Retry).await.unwrap();
    assert_eq!(replace(&store, NewJob { ordering: Some([3; 32]), ..replacing("fourth") }).await, 1);
    assert_eq!(store.job("first 3").await.unwrap().state, State::Waiting);
}

pub async fn a_replaced_job_can_never_go(home: &impl Home) {
    let store = home.open().await;
    let notify = Some("orders".into());
    let old = store.add(NewJob { ordering: ordered("").ordering, notify, ..with_credentials("old") }).await;
    let lease = store.claim_only("old").await.lease;
    store.add(replacing("new")).await;
    while !store.0.notifications().await.contains(&Notification::Recalled(old.seq)) {}
    assert!(!store.record(lease, Step::Sending(doubted())).await);

    store.add(replacing("newest")).await;
    store.change("newest", Action::Cancel).await.unwrap();
    assert!(!store.job("new").await.unwrap().can_retry);
    assert!(store.change("new", Action::Retry).await.unwrap_err().contains("replaced"));
    assert!(store.claim(0).await.is_empty());

    let deliveries = Filter { provider: Some("webhook:orders".into()), ..Filter::default() };
    assert_eq!(store.0.list(deliveries, 9).await.unwrap().len(), 1);
}

pub async fn only_a_new_job_of_the_same_owner_replaces(home: &impl Home) {
    let store = home.open().await;
    store.add(replacing("old")).await;
    store.add(replacing("new")).await;
    assert_eq!(replace(&store, NewJob { owner: 1, ..replacing("another's") }).await, 0);
    assert_eq!(replace(&store, ordered("ordered")).await, 0);
    assert!(matches!(store.0.insert(replacing("old"), u64::MAX, at(0)).await, Ok(Inserted::Repeat(_))));
    assert!(store.0.insert(replacing("with no room"), 0, at(0)).await.is_err());
    store.claim_only("new").await;
}

/// What both fixtures of format 3 hold.
pub async fn expect_format_3(home: &impl Home) {
    let store = home.open().await;
    assert_eq!(store.job("old").await.unwrap().replaced_by.as_deref(), Some("unsent"));
    assert_eq!(replace(&store, replacing("new")).await, 1);
    assert_eq!(ids(&store.claim(0).await), ["new", "after"]);
}
