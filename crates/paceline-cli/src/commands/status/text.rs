//! `/v1/status` as text. Fields are looked up by name, so a gateway of another version is shown too.

use itertools::Itertools;
use jiff::Timestamp;
use paceline_core::model::{PerSecond, Roughly};
use serde_json::{Value, json};

use crate::table::aligned;

const MAX_METERS: usize = 12;
const MAX_REFUSALS: usize = 3;
const BAR_WIDTH: usize = 10;

/// Those in the worst trouble first.
fn providers(status: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let place = |name: &String| each(&status["order"]).position(|it| it == name);
    status["providers"].as_object().into_iter().flatten().sorted_by_key(|(name, _)| place(name))
}

pub(super) fn overview(status: &Value) -> String {
    let row = |(name, provider): (&String, &Value)| {
        let notes = each(&provider["notes"]).map(|note| format!(" [{}]", text(note))).join("");
        json!({ "provider": name, "state": provider["state"], "why": cause(provider) + &notes })
    };
    stopping(status) + &aligned(&["provider", "state", "why"], &providers(status).map(row).collect_vec())
}

fn stopping(status: &Value) -> String {
    if status["stopping"] == true {
        "The gateway is stopping, and takes no new calls.\n\n".into()
    } else {
        String::new()
    }
}

fn cause(provider: &Value) -> String {
    let end = provider["ends_in_s"].as_f64().map(|left| format!(" It ends in {}.", Roughly(left)));
    text(&provider["cause"]) + &end.unwrap_or_default()
}

pub(super) fn render(status: &Value) -> String {
    let mut out = if providers(status).count() > 1 { overview(status) } else { stopping(status) };
    for (name, provider) in providers(status) {
        let pause = if provider["paused"] == true { " (paused by an operator)" } else { "" };
        out += &format!("{}{name}{pause}\n", if out.is_empty() { "" } else { "\n" });
        let sections = [
            (
                "state",
                Vec::from_iter(
                    provider["state"].as_str().map(|state| format!("{state}: {}", cause(provider))),
                ),
            ),
            ("attention", each(&provider["notes"]).map(text).collect()),
            ("down", Vec::from_iter(down(&provider["down"]))),
            ("fleet", fleet(&provider["fleet"]).into_iter().chain(problem(&provider["fleet"])).collect()),
            ("throughput", vec![throughput(&provider["traffic"])]),
            ("saved", Vec::from_iter(saved(&provider["saved"]))),
            ("queue", vec![queue(provider)]),
            ("mean wait", Vec::from_iter(waits(&provider["traffic"]))),
            ("waiting", each(&provider["waiting_for"]).map(bottleneck).collect()),
            ("holds", holds(&provider["holds"])),
            (
                "failing",
                each(&provider["failing_accounts"]).filter_map(failing_account).take(MAX_METERS).collect(),
            ),
            ("limits", meters(provider)),
            ("learned", each(&provider["scopes"]).flat_map(lessons).take(2 * MAX_METERS).collect()),
            ("keys", each(&provider["keys"]).filter_map(resting).collect()),
            ("refused", Vec::from_iter(refused_accounts(provider))),
            ("refusals", each(&provider["refusals"]).take(MAX_REFUSALS).map(refusal).collect()),
            ("jobs", each(&status["jobs"]).filter(|it| it["provider"] == **name).map(jobs).collect()),
            ("findings", each(&provider["findings"]).flat_map(finding).collect()),
        ];
        for (title, lines) in sections {
            for (index, line) in lines.iter().enumerate() {
                out += &format!("  {:<12}{line}\n", if index == 0 { title } else { "" });
            }
        }
    }
    if status.get("jobs").is_some_and(Value::is_null) {
        out += "\nThe job store cannot be read. The gateway's log says why.\n";
    }
    out
}

fn down(down: &Value) -> Option<String> {
    let since: Timestamp = down["since"].as_str()?.parse().ok()?;
    let length = Roughly(Timestamp::now().duration_since(since).as_secs_f64().max(0.0));
    let part =
        down["endpoints"].as_u64().map(|count| format!("{count} of its endpoints, ")).unwrap_or_default();
    Some(format!("{part}for {length}: {}", text(&down["reason"])))
}

fn fleet(fleet: &Value) -> Option<String> {
    let (share, members, silent) = (100.0 * number(&fleet["share"]), &fleet["members"], &fleet["silent"]);
    let role = if fleet["keeper"] == true { "; this is the keeper" } else { "" };
    Some(match fleet["mode"].as_str()? {
        "holding" => "holding calls until it has joined the others".into(),
        "fallback" => format!("fallback: cut off, and spending {share:.0}% of each limit"),
        mode if share < 100.0 => {
            format!("{mode} by {members}, of which {silent} silent; spending {share:.0}%{role}")
        }
        mode => format!("{mode} by {members}{role}"),
    })
}

fn problem(fleet: &Value) -> Option<String> {
    fleet["problem"].is_string().then(|| text(&fleet["problem"]))
}

fn throughput(traffic: &Value) -> String {
    let rate = |name: &str| match number(&traffic[name]) {
        0.0 => "0".to_owned(),
        rate => PerSecond(rate).to_string(),
    };
    let share = traffic["limit_per_s"].as_f64().map_or_else(String::new, |limit| {
        match (100.0 * number(&traffic["accepted_per_s"]) / limit).round() {
            // A burst may be above the limit's mean rate.
            101.0.. => format!(" (a burst; the limit is {})", PerSecond(limit)),
            percent => format!(" ({percent:.0}% of {})", PerSecond(limit)),
        }
    });
    let [accepted, refused, failed] = ["accepted_per_s", "refused_per_s", "failed_per_s"].map(rate);
    format!("{accepted} accepted{share}, {refused} refused, {failed} failed")
}

fn saved(saved: &Value) -> Option<String> {
    let kinds = saved.as_object()?.iter().filter(|(_, calls)| **calls != 0);
    let kinds = kinds.map(|(how, calls)| format!("{calls} {how}")).join(", ");
    (!kinds.is_empty()).then(|| format!("{kinds} calls since the start"))
}

fn queue(provider: &Value) -> String {
    let lanes = provider["queue"].as_object().into_iter().flatten().filter(|(_, calls)| **calls != 0);
    let lanes = lanes.map(|(lane, calls)| format!("{calls} {lane}")).join(", ");
    let oldest =
        provider["oldest_wait_s"].as_f64().map(|wait| format!("; the oldest has waited {}", Roughly(wait)));
    let lanes = if lanes.is_empty() { "empty" } else { &lanes };
    format!("{lanes}; {} in flight{}", provider["in_flight"], oldest.unwrap_or_default())
}

fn waits(traffic: &Value) -> Option<String> {
    let lanes = traffic["lane_wait_s"].as_object()?.iter();
    let waits = lanes.map(|(lane, wait)| format!("{lane} {:.2} s", number(wait))).join(", ");
    (!waits.is_empty()).then_some(waits)
}

fn bottleneck(it: &Value) -> String {
    format!("{} for {}", it["calls"], text(&it["what"]))
}

fn holds(holds: &Value) -> Vec<String> {
    let line = |hold: &Value| {
        let (left, account) = (Roughly(number(&hold["ends_in_s"])), text(&hold["account"]));
        let whose = if ["default", "all accounts"].contains(&&*account) {
            String::new()
        } else {
            format!(" | {account}")
        };
        format!("{} for {left} more: {}{whose}", text(&hold["kind"]), text(&hold["what"]))
    };
    let more = holds["count"].as_u64().and_then(|count| count.checked_sub(MAX_METERS as u64 + 1));
    let more = more.map(|more| format!("and {} more; find one with --provider and --account", more + 1));
    each(&holds["list"]).take(MAX_METERS).map(line).chain(more).collect()
}

fn failing_account(it: &Value) -> Option<String> {
    (it["account"] != "default").then(|| {
        format!("{}, {} times in a row: {}", text(&it["account"]), it["failures"], text(&it["cause"]))
    })
}

fn refused_accounts(provider: &Value) -> Option<String> {
    let named =
        each(&provider["refused_accounts"]).filter(|it| it["account"] != "default").take(MAX_REFUSALS);
    let accounts = named.map(|it| format!("{} ({})", text(&it["account"]), it["refused"])).join(", ");
    (!accounts.is_empty()).then(|| format!("most within the hour: {accounts}"))
}

/// The fullest first, each with a bar.
fn meters(provider: &Value) -> Vec<String> {
    let mut all: Vec<_> = each(&provider["scopes"]).flat_map(meters_of).collect();
    all.sort_by(|a, b| b.0.unwrap_or(1.0).total_cmp(&a.0.unwrap_or(1.0)));
    let line = |(share, words): &(Option<f64>, String)| {
        let bar = share.map_or_else(String::new, |share| {
            let filled = (share.clamp(0.0, 1.0) * BAR_WIDTH as f64).round() as usize;
            format!("[{:.<BAR_WIDTH$}] ", "#".repeat(filled))
        });
        bar + words
    };
    let more = (all.len() > MAX_METERS).then(|| format!("and {} more; see --json", all.len() - MAX_METERS));
    all.iter().take(MAX_METERS).map(line).chain(more).collect()
}

fn meters_of(scope: &Value) -> Vec<(Option<f64>, String)> {
    let resets = |it: &Value| match number(&it["reset_s"]) {
        0.0 => String::new(),
        seconds => format!(", resets in {}", Roughly(seconds)),
    };
    let mut all = Vec::new();
    all.extend(scope["paused_s"].as_f64().map(|left| {
        let remedy = if left > 60.0 { ", after a refusal; `paceline reset` lifts it" } else { "" };
        (None, format!("paused for {} more{remedy}", Roughly(left)))
    }));
    let learned = scope["learned_rate_per_s"].as_f64();
    all.extend(learned.map(|rate| (None, format!("learned rate {}", PerSecond(rate)))));
    for limit in each(&scope["limits"]) {
        let (used, capacity) = (number(&limit["used"]), number(&limit["capacity"]));
        let reserved = limit["reserved"].as_u64().filter(|amount| *amount > 0).map(|amount| {
            format!(", and {amount} reserved for calls in flight (a lower `max_tokens` reserves less)")
        });
        let (name, reserved) = (text(&limit["limit"]), reserved.unwrap_or_default());
        let words = format!("{name}: {used} of {capacity} used{reserved}{}", resets(limit));
        all.push((Some(used / capacity), words));
    }
    for quota in each(&scope["quotas"]) {
        let Some(left) = quota["remaining"].as_f64() else { continue };
        let limit = quota["limit"].as_f64().filter(|limit| *limit > 0.0);
        let of = limit.map_or_else(String::new, |limit| format!(" of {limit}"));
        let words = format!("quota {}: {left:.0}{of} left{}", text(&quota["name"]), resets(quota));
        all.push((limit.map(|limit| 1.0 - left / limit), words));
    }
    for (name, field) in [("concurrency", "concurrency"), ("learned concurrency", "learned_concurrency")] {
        let (in_flight, cap) = (number(&scope["in_flight"]), scope[field].as_f64());
        all.extend(cap.map(|cap| (Some(in_flight / cap), format!("{name}: {in_flight} of {cap}"))));
    }
    all.iter_mut().for_each(|(_, words)| *words += &place(scope));
    all
}

/// What follows a line about any scope but the default account's.
fn place(scope: &Value) -> String {
    let unusual = [("scope", "the account"), ("account", "default")]
        .into_iter()
        .filter(|(field, usual)| scope[field] != *usual);
    unusual.map(|(field, _)| format!(" | {}", text(&scope[field]))).join("")
}

fn lessons(scope: &Value) -> impl Iterator<Item = String> {
    each(&scope["lessons"])
        .flat_map(|it| [text(&it["what"]) + &place(scope), format!("  because: {}", text(&it["evidence"]))])
}

fn resting(key: &Value) -> Option<String> {
    let left = Roughly(key["resting_s"].as_f64()?);
    Some(format!("{} rests for {left}: {}", text(&key["key"]), text(&key["problem"])))
}

fn refusal(it: &Value) -> String {
    let caller =
        if it["caller"].is_string() { format!(", caller {}", text(&it["caller"])) } else { String::new() };
    let (ago, account) = (Roughly(number(&it["ago_s"])), text(&it["account"]));
    format!("{ago} ago, {}, account {account}{caller}: {}", it["status"], text(&it["explanation"]))
}

fn jobs(count: &Value) -> String {
    let oldest = text(&count["oldest"]).parse::<Timestamp>().unwrap_or_else(|_| Timestamp::now());
    let age = Roughly(Timestamp::now().duration_since(oldest).as_secs_f64().max(0.0));
    format!("{} {}, the oldest stored {age} ago", count["jobs"], text(&count["state"]))
}

fn finding(it: &Value) -> [String; 2] {
    [format!("! {}", text(&it["summary"])), format!("  {}", text(&it["advice"]))]
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

/// On one line, so that a provider's text cannot pass for a line of ours.
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ")
}
