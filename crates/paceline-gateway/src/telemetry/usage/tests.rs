use jiff::{SignedDuration, Timestamp};

use super::{Figures, Key, Table, Usage};

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn row(caller: &str, tenant: &str, tokens: u64) -> (Key, Figures) {
    let key = Key { caller: Some(caller.into()), tenant: Some(tenant.into()), ..Key::default() };
    (key, Figures { calls: 1, costs: [("tokens".into(), tokens)].into(), ..Figures::default() })
}

fn sum(usage: &Usage, since: Timestamp) -> Figures {
    let mut sum = Figures::default();
    usage.read(since, |table| table.rows().for_each(|(_, figures)| sum.add(figures)));
    sum
}

#[test]
fn format_1_opens_and_is_added_to() {
    let (folder, now) = (tempfile::tempdir().unwrap(), at("2026-12-31T18:30Z"));
    std::fs::write(folder.path().join("2026-12-31T18.json"), include_str!("format-1.json")).unwrap();
    let usage = Usage::new(Some(folder.path().into()));
    usage.add(vec![row("chat", "a", 100)]);
    usage.save(now);

    let costs = [("requests".into(), 4), ("tokens".into(), 1000)].into();
    let expected = Figures { calls: 5, refusals: 1, deferrals: 2, saved: 0, waited_s: 1.5, costs };
    assert_eq!(sum(&Usage::new(Some(folder.path().into())), now), expected);
}

#[test]
fn thirty_days_are_kept_and_read_by_the_hour() {
    let (folder, start) = (tempfile::tempdir().unwrap(), at("2026-11-01T00:10Z"));
    let (usage, day) =
        (Usage::new(Some(folder.path().into())), |n: i64| start + SignedDuration::from_hours(24 * n));
    for n in 0..=40 {
        usage.add(vec![row("chat", "a", 1)]);
        usage.save(day(n));
    }
    let files = |folder: &std::path::Path| {
        folder.read_dir().unwrap().flatten().filter(|it| it.path().is_file()).count()
    };
    assert_eq!((files(folder.path()), files(&folder.path().join("days"))), (31, 30));
    assert_eq!(sum(&usage, day(38) + SignedDuration::from_mins(45)).calls, 3);
}

#[test]
fn a_day_is_counted_once_whether_it_is_read_whole_or_by_its_hours() {
    let (folder, start) = (tempfile::tempdir().unwrap(), at("2026-11-01T00:10Z"));
    let (usage, hour) =
        (Usage::new(Some(folder.path().into())), |n: i64| start + SignedDuration::from_hours(n));
    // At the end the clock is set back, into a day that had ended.
    for n in (0..60).chain([30]) {
        usage.add(vec![row("chat", "a", 1)]);
        usage.save(hour(n));
    }
    assert_eq!([0, 5, 24, 31].map(|n| sum(&usage, hour(n)).calls), [61, 56, 37, 29]);
    std::fs::write(folder.path().join("days/2026-11-01T00.json"), "{").unwrap();
    assert_eq!(sum(&usage, start).calls, 61);
}

#[test]
fn a_flood_of_tenants_leaves_each_callers_sum_exact() {
    let mut table = Table::new(100);
    for n in 0..10_000 {
        let (key, figures) = row(["a", "b"][n % 2], &n.to_string(), 7);
        table.add(key, &figures);
    }
    let of_a = table.rows().filter(|(key, _)| key.caller.as_deref() == Some("a"));
    assert_eq!((table.rows().count(), of_a.map(|(_, it)| it.costs["tokens"]).sum::<u64>()), (102, 35_000));
}

#[test]
fn what_cannot_be_saved_is_kept_and_a_damaged_hour_is_set_aside() {
    let (folder, now) = (tempfile::tempdir().unwrap(), at("2026-12-31T18:30Z"));
    let path = folder.path().join("usage");
    std::fs::write(&path, "in the way").unwrap();
    let usage = Usage::new(Some(path.clone()));
    usage.add(vec![row("chat", "a", 5)]);
    usage.save(now);
    assert_eq!(sum(&usage, now).calls, 1);

    std::fs::remove_file(&path).unwrap();
    std::fs::create_dir(&path).unwrap();
    std::fs::write(path.join("2026-12-31T18.json"), "{\"format\":1,\"ro").unwrap();
    usage.save(now);
    assert_eq!(sum(&Usage::new(Some(path.clone())), now).calls, 1);
    assert!(path.join("2026-12-31T18.unreadable").exists());
}
