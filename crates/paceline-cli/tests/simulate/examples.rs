//! Each example shows what its comment says that it does.

use crate::{Folder, Report};

fn example(name: &str) -> Report {
    let path = format!("{}/../../examples/simulate/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let report = Report::of(Folder::new().run(&["simulate", &path, "--json"]));
    report.is("/total/refusals", 0);
    report
}

#[test]
fn a_bucket_absorbs_a_small_burst_and_drains_a_large_one_at_its_rate() {
    // The 80 calls beyond the bucket take 40 s at 2/s.
    example("bursts")
        .is("/work/0/wait_s/max", 0.0)
        .within("/work/1/wait_s/max", 39.0..43.0)
        .is("/total/done", 155);
}

#[test]
fn a_flood_of_urgent_calls_starves_no_lane_and_no_tenant() {
    let report = example("starvation");
    let share = report.number("/total/done") / 111.0;
    for (lane, weight) in [100.0, 10.0, 1.0].into_iter().enumerate() {
        report.within(&format!("/lanes/{lane}/done"), 0.9 * weight * share..1.1 * weight * share);
    }
    let large = report.number("/work/1/done");
    report.within("/work/2/done", large - 2.0..=large + 2.0);
}

#[test]
fn urgent_calls_hardly_notice_an_import() {
    example("mixed-priorities")
        .is("/lanes/0/name", "urgent")
        .within("/lanes/0/wait_s/p95", ..0.25)
        .within("/lanes/1/wait_s/p95", ..0.5)
        .is("/lanes/2/done", 3000)
        // It begins at 120 s, and the other lanes leave it 6 calls a second at most.
        .within("/lanes/2/last_done_s", 600.0..750.0);
}

#[test]
fn a_spike_queues_and_the_same_calls_spread_out_do_not() {
    example("cron-spikes")
        .is("/total/done", 7200)
        .within("/work/0/wait_s/max", 119.0..130.0)
        .is("/work/1/wait_s/max", 0.0);
}

// The gateway, on real sockets against another author's sliding window, used 98.5% in both of the
// scenarios below, and answered 95% of the urgent calls within 60 ms.

#[test]
fn full_speed_uses_what_the_real_gateway_does() {
    example("full-speed").within("/limits/0/used_percent", 96.5..=100.0).is("/waiting_for/0/kind", "limit");
}

#[test]
fn urgent_calls_under_load_take_what_they_do_at_the_real_gateway() {
    example("urgent-under-load")
        .within("/limits/0/used_percent", 96.5..=100.0)
        .within("/lanes/0/took_s/p95", 0.04..0.08);
}
