//! One scrape's series, gathered into families for Prometheus's text format.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use crate::telemetry::counters::Histogram;

/// A name without its `paceline_`, and the help text.
pub(super) type Family = (&'static str, &'static str);
type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Page {
    /// The first label of every series that is added.
    pub provider: String,
    families: BTreeMap<&'static str, MetricFamily>,
}

impl Page {
    pub fn gauge(&mut self, family: Family, labels: Labels<'_>, value: f64) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        self.add(family, MetricType::GAUGE, labels, |metric| metric.set_gauge(gauge));
    }

    pub fn counter(&mut self, family: Family, labels: Labels<'_>, value: u64) {
        self.seconds(family, labels, value as f64);
    }

    /// A counter that need not be whole.
    pub fn seconds(&mut self, family: Family, labels: Labels<'_>, value: f64) {
        let mut counter = proto::Counter::default();
        counter.set_value(value);
        self.add(family, MetricType::COUNTER, labels, |metric| metric.set_counter(counter));
    }

    pub fn histogram(&mut self, family: Family, labels: Labels<'_>, source: &Histogram) {
        let bucket = |(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        // The count is read last, so that calls meanwhile cannot leave it below a bucket.
        histogram.set_bucket(source.cumulative().map(bucket).collect());
        histogram.set_sample_sum(source.seconds());
        histogram.set_sample_count(source.count());
        self.add(family, MetricType::HISTOGRAM, labels, |metric| metric.set_histogram(histogram));
    }

    fn add(
        &mut self,
        (name, help): Family,
        kind: MetricType,
        labels: Labels<'_>,
        fill: impl FnOnce(&mut Metric),
    ) {
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        let mut metric =
            Metric::from_label([("provider", &*self.provider)].iter().chain(labels).map(pair).collect());
        fill(&mut metric);
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("paceline_{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    pub fn into_text(self) -> String {
        let families: Vec<_> = self.families.into_values().collect();
        TextEncoder::new().encode_to_string(&families).expect("every family has a name and a series")
    }
}
