//! What every store must do.

use paceline_jobs::store::{Action, Filter, Inserted, Notification, Room, Step, Target};
use paceline_jobs::{Flow, History, NewJob, Progress, Request, State, StoreError};

use crate::{FLOW, Home, answer, at, doubted, end, ids, job, ordered, urgent, with_credentials};

/// Declares the suite for the [`Home`] that `$home` makes.
macro_rules! suite {
    ($home:expr) => {
        crate::contract::suite! { $home, contract =>
            a_job_comes_back_as_it_was_stored
            an_id_is_unique_for_its_caller
            a_flow_is_served_in_order_of_arrival_once_due
            a_claim_keeps_to_its_room_and_its_flow
            claims_at_once_share_no_job
            a_lapsed_lease_leaves_doubt_and_can_record_nothing
            a_cancelled_job_cannot_be_sent_by_its_holder
            only_the_first_of_an_ordering_key_can_be_claimed
            a_stopped_job_is_not_retried_over_a_later_one
            retried_jobs_keep_their_order
            a_retry_starts_afresh_and_keeps_the_count
            a_request_is_kept_through_any_end
            credentials_are_sent_and_warned_of
            earlier_jobs_take_over_a_higher_lane
            a_result_and_its_delivery_are_one_change
            only_ended_jobs_are_purged
            the_summary_follows_every_change
            a_store_past_its_bound_refuses_only_new_jobs
            only_the_requests_of_done_jobs_give_way_to_new_ones
            a_batch_is_changed_job_by_job
            any_text_can_be_stored_and_asked_for
        }
        crate::contract::suite! { $home, operating =>
            each_filter_finds_its_jobs_among_few_and_among_many
            an_action_is_refused_once_its_job_has_moved_on
            only_a_new_state_or_attempt_counts_as_a_change
            a_request_and_its_attempts_can_be_read_to_the_end
        }
        crate::contract::suite! { $home, replacing =>
            the_newest_takes_the_first_place_and_the_highest_lane
            a_job_that_may_have_been_sent_is_never_replaced
            a_replaced_job_can_never_go
            only_a_new_job_of_the_same_owner_replaces
        }
    };
    ($home:expr, $module:ident => $($test:ident)*) => {$(
        #[tokio::test]
        async fn $test() {
            crate::$module::$test(&$home).await;
        }
    )*};
}
pub(crate) use suite;

pub async fn a_job_comes_back_as_it_was_stored(home: &impl Home) {
    let stored = NewJob { progress: doubted(), deadline: Some(at(9)), ..job("a") };
    let shown = home.open().await.add(stored.clone()).await;
    let store = home.open().await;
    let claimed = store.claim_only("a").await;
    assert!(claimed.request == stored.request);
    assert_eq!((&claimed.job, claimed.progress, claimed.deadline), (&shown, doubted(), Some(at(9))));
    assert!(store.record(claimed.lease, end(State::Done)).await);
    assert!(store.0.answer(shown.seq).await.unwrap() == Some(answer()));
}

pub async fn an_id_is_unique_for_its_caller(home: &impl Home) {
    let store = home.open().await;
    let first = store.add(job("a")).await;
    let insert = async |job| store.0.insert(job, u64::MAX, at(1)).await.unwrap();
    assert_eq!(insert(job("a")).await, Inserted::Repeat(first));
    assert_eq!(insert(NewJob { fingerprint: [0; 32], ..job("a") }).await, Inserted::Conflict);
    store.add(NewJob { caller: "other".into(), ..job("a") }).await;
    assert_eq!(store.claim(0).await.len(), 2);
}

pub async fn a_flow_is_served_in_order_of_arrival_once_due(home: &impl Home) {
    let store = home.open().await;
    store.add(NewJob { not_before: Some(at(10)), ..job("late") }).await;
    store.add(job("retried")).await;
    let wait = |binds| Step::Wait { progress: doubted(), not_before: Some(at(5)), binds, reason: None };
    store.record(store.claim_only("retried").await.lease, wait(false)).await;
    store.record(store.claim_only("retried").await.lease, wait(true)).await;
    let claims = store.0.claim(FLOW, Room { jobs: 9, bytes: 9 }, at(4)).await.unwrap();
    assert_eq!((claims.jobs.len(), claims.next), (0, Some(at(5))));
    assert_eq!(store.0.flows().await.unwrap(), [(FLOW, at(5))]);
    store.add(job("new")).await;
    assert_eq!(ids(&store.claim(10).await), ["late", "retried", "new"]);
}

pub async fn a_claim_keeps_to_its_room_and_its_flow(home: &impl Home) {
    let store = home.open().await;
    let others = [Flow { lane: -1, ..FLOW }, Flow { route: 4, ..FLOW }, Flow { account: 3, ..FLOW }];
    for flow in others {
        store.add(NewJob { flow, ..job(&format!("{flow:?}")) }).await;
    }
    for id in ["a", "b", "c", "d"] {
        store.add(job(id)).await;
    }
    assert_eq!(store.0.flows().await.unwrap().len(), 4);
    let claim = async |jobs, bytes| store.0.claim(FLOW, Room { jobs, bytes }, at(0)).await.unwrap();
    assert_eq!(ids(&claim(2, 1 << 20).await.jobs), ["a", "b"]);
    let by_bytes = claim(9, 1).await;
    assert_eq!((ids(&by_bytes.jobs), by_bytes.next.is_some()), (vec!["c"], true));
    assert_eq!(claim(9, 1).await.next, None);
    let mut flows: Vec<_> = store.0.flows().await.unwrap().into_iter().map(|(flow, _)| flow).collect();
    flows.sort();
    assert_eq!(flows, others);
}

pub async fn claims_at_once_share_no_job(home: &impl Home) {
    let store = home.open().await;
    for id in 0..10 {
        store.add(job(&id.to_string())).await;
    }
    let (one, other) = tokio::join!(store.claim(0), store.claim(0));
    assert_eq!(one.len() + other.len(), 10);
}

pub async fn a_lapsed_lease_leaves_doubt_and_can_record_nothing(home: &impl Home) {
    let store = home.open().await;
    store.add(job("a")).await;
    let old = store.claim_only("a").await.lease;
    assert!(store.record(old, Step::Sending(doubted())).await);
    drop(store);

    let store = home.open().await;
    assert!(!store.record(old, end(State::Done)).await);
    let claimed = store.claim_only("a").await;
    assert_eq!((claimed.job.state, claimed.progress), (State::Waiting, doubted()));
    assert!(!store.record(old, Step::Sending(doubted())).await);
    assert!(store.record(claimed.lease, end(State::Done)).await);
    assert!(!store.record(claimed.lease, end(State::Stopped)).await);
}

pub async fn a_cancelled_job_cannot_be_sent_by_its_holder(home: &impl Home) {
    let store = home.open().await;
    store.add(job("a")).await;
    let lease = store.claim_only("a").await.lease;
    store.record(lease, Step::Sending(doubted())).await;
    assert!(store.change("a", Action::Cancel).await.is_err());
    store.record(lease, Step::Unsent(Progress::default())).await;
    assert_eq!(store.change("a", Action::Cancel).await.unwrap().state, State::Cancelled);
    assert!(!store.record(lease, Step::Sending(doubted())).await);
    drop(store);
    assert!(home.open().await.claim(0).await.is_empty());
}

pub async fn only_the_first_of_an_ordering_key_can_be_claimed(home: &impl Home) {
    let store = home.open().await;
    for id in ["a", "b", "c", "d"] {
        store.add(ordered(id)).await;
    }
    let lease = store.claim_only("a").await.lease;
    store.change("b", Action::Cancel).await.unwrap();
    assert!(store.claim(0).await.is_empty());
    store.record(lease, end(State::Review)).await;
    assert!(store.claim(0).await.is_empty());

    store.change("a", Action::Resolve { happened: true }).await.unwrap();
    let lease = store.claim_only("c").await.lease;
    assert_eq!(
        store.0.record(lease, end(State::Stopped), &History::default(), at(0)).await.unwrap(),
        Some(vec![FLOW])
    );
    store.claim_only("d").await;
}

pub async fn a_stopped_job_is_not_retried_over_a_later_one(home: &impl Home) {
    let store = home.open().await;
    for id in ["a", "b"] {
        store.add(ordered(id)).await;
        store.record(store.claim_only(id).await.lease, end(State::Stopped)).await;
    }
    store.change("b", Action::Retry).await.unwrap();
    assert!(store.change("a", Action::Retry).await.is_err());
    store.add(ordered("c")).await;
    store.record(store.claim_only("b").await.lease, end(State::Done)).await;
    store.change("c", Action::Cancel).await.unwrap();
    assert!(store.change("a", Action::Retry).await.is_err());
}

pub async fn retried_jobs_keep_their_order(home: &impl Home) {
    let store = home.open().await;
    let mut seqs = Vec::new();
    for id in ["a", "b", "c"] {
        seqs.push(store.add(ordered(id)).await.seq);
        store.change(id, Action::Cancel).await.unwrap();
    }
    let changes = store
        .0
        .change(vec![Target::AsItIs(seqs[0]), Target::AsItIs(seqs[1])], Action::Retry, at(0))
        .await
        .unwrap();
    assert!(changes.jobs.iter().all(Result::is_ok));
    store.change("c", Action::Retry).await.unwrap();
    for id in ["a", "b", "c"] {
        store.record(store.claim_only(id).await.lease, end(State::Done)).await;
    }
}

pub async fn a_request_is_kept_through_any_end(home: &impl Home) {
    let store = home.open().await;
    assert_eq!(store.add(job("a")).await.warning, None);
    for action in [None, Some(Action::Cancel), Some(Action::Resolve { happened: false })] {
        let claimed = store.claim_only("a").await;
        assert!(claimed.request == job("a").request);
        store.record(claimed.lease, end(action.map_or(State::Stopped, |_| State::Review))).await;
        if let Some(action) = action {
            store.change("a", action).await.unwrap();
        }
        assert!(store.job("a").await.unwrap().can_retry);
        store.change("a", Action::Retry).await.unwrap();
    }
    assert!(store.claim_only("a").await.request == job("a").request);
}

pub async fn credentials_are_sent_and_warned_of(home: &impl Home) {
    let store = home.open().await;
    let mut in_the_body = with_credentials("b");
    in_the_body.request.body = "token=1".into();
    for new in [with_credentials("a"), in_the_body] {
        assert!(store.add(new.clone()).await.warning.unwrap().contains("cannot be retried"));
        assert!(store.claim_only(&new.id).await.request == new.request);
        let cancelled = store.change(&new.id, Action::Cancel).await.unwrap();
        assert_eq!((cancelled.can_retry, cancelled.warning), (false, None));
    }
}

pub async fn earlier_jobs_take_over_a_higher_lane(home: &impl Home) {
    let store = home.open().await;
    let (first, flow) = (store.add(ordered("a")).await, urgent("").flow);
    store.add(ordered("b")).await;
    let lease = store.claim_only("a").await.lease;
    store.add(urgent("c")).await;
    store.add(ordered("d")).await;
    while !store.0.notifications().await.contains(&Notification::Recalled(first.seq)) {}

    let progress = Progress { trying_since: Some(at(3)), ..doubted() };
    store.record(lease, Step::Wait { progress, not_before: None, binds: false, reason: None }).await;
    for (id, lane) in [("a", Some("urgent")), ("b", Some("urgent")), ("c", None)] {
        let claims = store.0.claim(flow, Room { jobs: 9, bytes: usize::MAX }, at(0)).await.unwrap();
        assert_eq!((ids(&claims.jobs), claims.jobs[0].inherited_lane.as_deref()), (vec![id], lane));
        assert_eq!(claims.jobs[0].progress, if id == "a" { progress } else { Progress::default() });
        store.record(claims.jobs[0].lease, end(State::Done)).await;
    }
    assert_eq!(store.claim_only("d").await.inherited_lane, None);
}

/// What both fixtures of format 2 hold.
pub async fn expect_format_2(home: &impl Home) {
    let store = home.open().await;
    let claims = store.0.claim(urgent("").flow, Room { jobs: 9, bytes: usize::MAX }, at(0)).await.unwrap();
    let [failing] = &claims.jobs[..] else { panic!("not one job") };
    assert!(failing.request == with_credentials("").request);
    assert_eq!(
        (failing.progress.trying_since, failing.inherited_lane.as_deref()),
        (Some(at(3)), Some("urgent"))
    );
    store.change("cancelled", Action::Retry).await.unwrap();
    assert!(store.claim_only("cancelled").await.request == job("").request);
}

pub async fn a_retry_starts_afresh_and_keeps_the_count(home: &impl Home) {
    let store = home.open().await;
    store.add(NewJob { deadline: Some(at(1)), ..with_credentials("a") }).await;
    store.record(store.claim_only("a").await.lease, end(State::Review)).await;
    let retried = store.change("a", Action::Retry).await.unwrap();
    assert!(store.0.answer(retried.seq).await.unwrap().is_none());
    let claimed = store.claim_only("a").await;
    assert_eq!((claimed.job.attempts, claimed.progress, claimed.deadline), (1, Progress::default(), None));

    store.record(claimed.lease, end(State::Stopped)).await;
    assert_eq!(store.job("a").await.unwrap().attempts, 2);
    assert!(store.change("a", Action::Retry).await.unwrap_err().contains("erased"));
}

pub async fn a_result_and_its_delivery_are_one_change(home: &impl Home) {
    let store = home.open().await;
    store.add(NewJob { notify: Some("hook".into()), ..job("a") }).await;
    let flows = store
        .0
        .record(store.claim_only("a").await.lease, end(State::Done), &History::default(), at(0))
        .await
        .unwrap()
        .unwrap();
    drop(store);

    let claims = home.open().await.0.claim(flows[0], Room { jobs: 9, bytes: 9 }, at(0)).await.unwrap();
    let event: serde_json::Value = serde_json::from_slice(&claims.jobs[0].request.body).unwrap();
    assert_eq!(claims.jobs[0].job.provider, "webhook:hook");
    assert_eq!([&event["type"], &event["data"]["response"]["body"]], ["job.done", "made"]);
}

pub async fn only_ended_jobs_are_purged(home: &impl Home) {
    let store = home.open().await;
    for (id, state) in [("review", State::Review), ("done", State::Done)] {
        store.add(job(id)).await;
        store.record(store.claim_only(id).await.lease, end(state)).await;
    }
    let done = store.job("done").await.unwrap();
    assert_eq!(store.0.purge(at(0)).await.unwrap(), Some(at(0)));
    assert_eq!(store.0.purge(at(1)).await.unwrap(), None);
    assert!(store.job("review").await.is_some() && store.0.answer(done.seq).await.unwrap().is_none());
    assert!(store.add(job("done")).await.seq > done.seq);
}

pub async fn the_summary_follows_every_change(home: &impl Home) {
    let store = home.open().await;
    store.add(job("done")).await;
    store.record(store.claim_only("done").await.lease, end(State::Done)).await;
    for (id, seconds) in [("old", 5), ("new", 6)] {
        store.0.insert(job(id), u64::MAX, at(seconds)).await.unwrap();
    }
    let summary = async || {
        let mut counts: Vec<_> =
            store.0.summary().await.unwrap().iter().map(|it| (it.state, it.jobs, it.oldest)).collect();
        counts.sort();
        counts
    };
    assert_eq!(summary().await, [(State::Waiting, 2, at(5)), (State::Done, 1, at(0))]);
    let newest = store.0.list(Filter::default(), 2).await.unwrap();
    assert_eq!(newest.iter().map(|job| &job.id).collect::<Vec<_>>(), ["new", "old"]);
    store.change("old", Action::Cancel).await.unwrap();
    store.0.purge(at(9)).await.unwrap();
    assert_eq!(summary().await, [(State::Waiting, 1, at(6))]);
}

pub async fn a_store_past_its_bound_refuses_only_new_jobs(home: &impl Home) {
    let store = home.open().await;
    store.add(job("a")).await;
    assert!(matches!(store.0.insert(job("b"), 1, at(0)).await, Err(StoreError::Full(_))));
    assert!(matches!(store.0.insert(job("a"), 1, at(0)).await, Ok(Inserted::Repeat(_))));
    assert!(store.record(store.claim_only("a").await.lease, end(State::Done)).await);
}

pub async fn only_the_requests_of_done_jobs_give_way_to_new_ones(home: &impl Home) {
    let store = home.open().await;
    let large =
        |id| NewJob { request: Request { body: vec![b'x'; 400_000].into(), ..job(id).request }, ..job(id) };
    for (id, state) in [("stopped", State::Stopped), ("done", State::Done)] {
        store.add(large(id)).await;
        store.record(store.claim_only(id).await.lease, end(state)).await;
    }
    assert!(matches!(store.0.insert(large("new"), 700_000, at(0)).await, Ok(Inserted::New(..))));
    assert!(matches!(store.0.insert(large("more"), 700_000, at(0)).await, Err(StoreError::Full(_))));
    assert!(store.0.answer(store.job("done").await.unwrap().seq).await.unwrap() == Some(answer()));
    store.change("new", Action::Cancel).await.unwrap();
    store.change("stopped", Action::Retry).await.unwrap();
    assert!(store.claim_only("stopped").await.request == large("").request);
}

pub async fn a_batch_is_changed_job_by_job(home: &impl Home) {
    let store = home.open().await;
    let mut seqs = Vec::new();
    for id in ["done", "first", "second", "third"] {
        seqs.push(store.add(NewJob { notify: Some("hook".into()), ..ordered(id) }).await.seq);
    }
    store.record(store.claim_only("done").await.lease, end(State::Done)).await;
    let changes = store
        .0
        .change([seqs[2], i64::MAX, seqs[1], seqs[0]].map(Target::AsItIs).into(), Action::Cancel, at(0))
        .await
        .unwrap();
    let changed: Vec<_> =
        changes.jobs.iter().map(|job| job.as_ref().ok().map(|job| job.id.as_str())).collect();
    assert_eq!((changed, changes.flows.contains(&FLOW)), (vec![Some("second"), Some("first"), None], true));
    store.claim_only("third").await;

    let deliveries = Filter { provider: Some("webhook:hook".into()), ..Filter::default() };
    assert_eq!(store.0.list(deliveries, 9).await.unwrap().len(), 3);
    let older = Filter { state: Some(State::Cancelled), before: Some(seqs[2]), ..Filter::default() };
    assert_eq!(store.0.list(older, 9).await.unwrap(), [store.job("first").await.unwrap()]);
}

pub async fn any_text_can_be_stored_and_asked_for(home: &impl Home) {
    let (store, id) = (home.open().await, "'; -- \\ %_ \u{1f600}");
    store.add(job(id)).await;
    let reason = Some("the provider said \0".into());
    let wait = Step::Wait { progress: doubted(), not_before: None, binds: false, reason };
    assert!(store.record(store.claim_only(id).await.lease, wait).await);
    assert!(store.job(id).await.is_some() && store.job("\0").await.is_none());
}
