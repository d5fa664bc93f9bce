//! The figures of one moment, in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use smol_str::SmolStr;

pub use prometheus_text::CONTENT_TYPE;

use super::PREFIX;
use super::latency::Histogram;

type Label = (&'static str, SmolStr);

/// Each name gets the prefix `gatewright_`, and a counter's the suffix `_total`.
#[derive(Default)]
pub struct Scrape(Vec<Family>);

struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<Label>, Value)>,
}

enum Value {
    Counter(u64),
    Gauge(f64),
    Histogram(Box<Histogram>),
}

impl Scrape {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, value: impl Into<f64>) {
        self.gauges(name, help, [([], value.into())]);
    }

    pub fn gauges<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        series: impl IntoIterator<Item = ([Label; N], f64)>,
    ) {
        self.0.push(Family { name, help, kind: MetricType::Gauge, series: collect(series, Value::Gauge) });
    }

    pub fn counters<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        series: impl IntoIterator<Item = ([Label; N], u64)>,
    ) {
        self.0.push(Family {
            name,
            help,
            kind: MetricType::Counter,
            series: collect(series, Value::Counter),
        });
    }

    pub(super) fn histograms<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        series: impl IntoIterator<Item = ([Label; N], Histogram)>,
    ) {
        let series = collect(series, |histogram| Value::Histogram(Box::new(histogram)));
        self.0.push(Family { name, help, kind: MetricType::Histogram, series });
    }

    pub(super) fn encode(self, registered: &Registry) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::with_prefix(PREFIX), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry)?;
        prometheus_text::encode(&mut text, registered)?;
        Ok(text)
    }
}

fn collect<const N: usize, T>(
    series: impl IntoIterator<Item = ([Label; N], T)>,
    value_of: fn(T) -> Value,
) -> Vec<(Vec<Label>, Value)> {
    series.into_iter().map(|(labels, value)| (labels.into(), value_of(value))).collect()
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let labels = labels.iter().filter(|(_, value)| !value.is_empty());
                let labels = Vec::from_iter(labels.map(|(name, value)| (*name, value.as_str())));
                match labels.is_empty() {
                    true => value.encode(&mut family)?,
                    false => value.encode(&mut family.encode_family(&labels)?)?,
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, encoder: &mut MetricEncoder<'_>) -> fmt::Result {
        match self {
            Value::Counter(count) => encoder.encode_counter::<NoLabelSet, _, u64>(count, None),
            Value::Gauge(value) => encoder.encode_gauge(value),
            Value::Histogram(histogram) => {
                let (sum, count, buckets) = histogram.parts();
                encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
            }
        }
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.0.iter().map(|family| family.name)).finish()
    }
}
