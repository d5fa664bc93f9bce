//! Durations in buckets: coarse ones for Prometheus, and fine ones for percentiles.

use std::ops::Add;
use std::time::Duration;

use serde::Serialize;

/// In microseconds.
const BOUNDS: [u64; 17] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

/// Each doubling has eight buckets, so the middle of one is within 1/16 of all that it holds.
const STEPS: u32 = 8;
const FINE_BUCKETS: usize = 30 * STEPS as usize;

#[derive(Clone, Copy, Default)]
pub struct Histogram {
    counts: [u64; BOUNDS.len() + 1],
    sum: Duration,
}

#[derive(Clone)]
pub struct Spread([u32; FINE_BUCKETS]);

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

impl Histogram {
    pub fn observe(&mut self, duration: Duration) {
        let bucket = BOUNDS.partition_point(|bound| Duration::from_micros(*bound) < duration);
        if let Some(count) = self.counts.get_mut(bucket) {
            *count += 1;
        }
        self.sum += duration;
    }

    /// The sum in seconds, the count, and each bucket's upper bound with its own count.
    pub fn parts(&self) -> (f64, u64, Vec<(f64, u64)>) {
        let bounds = BOUNDS.iter().map(|bound| *bound as f64 / 1e6).chain([f64::INFINITY]);
        (self.sum.as_secs_f64(), self.counts.iter().sum(), bounds.zip(self.counts).collect())
    }
}

impl Add for Histogram {
    type Output = Histogram;

    fn add(mut self, other: Histogram) -> Histogram {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        Histogram { sum: self.sum + other.sum, ..self }
    }
}

impl Default for Spread {
    fn default() -> Spread {
        Spread([0; FINE_BUCKETS])
    }
}

impl Spread {
    pub fn observe(&mut self, duration: Duration) {
        let micros = u32::try_from(duration.as_micros()).unwrap_or(u32::MAX);
        let doublings = (micros / STEPS).checked_ilog2().unwrap_or(0);
        let bucket = doublings * STEPS + (micros >> doublings);
        if let Some(count) = self.0.get_mut(bucket as usize) {
            *count += 1;
        }
    }

    /// Leaves `other` empty.
    pub fn take_in(&mut self, other: &mut Spread) {
        self.0.iter_mut().zip(&mut other.0).for_each(|(count, more)| *count += std::mem::take(more));
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let total: u64 = self.0.iter().copied().map(u64::from).sum();
        let at = |percent: u64| {
            let (rank, mut seen) = ((total * percent).div_ceil(100).max(1), 0);
            let bucket = self.0.iter().position(|count| {
                seen += u64::from(*count);
                seen >= rank
            })? as u32;
            let doublings = (bucket / STEPS).saturating_sub(1);
            Some((f64::from(bucket - doublings * STEPS) + 0.5) * f64::from(1 << doublings) / 1e3)
        };
        Some(Percentiles { p50: at(50)?, p90: at(90)?, p99: at(99)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_within_a_sixteenth_of_the_true_one() {
        assert_eq!(Spread::default().percentiles(), None);
        for step in [1, 7, 130, 9_999, 4_000_000] {
            let mut spread = Spread::default();
            (1..=1000).for_each(|nth| spread.observe(Duration::from_micros(nth * step)));
            let Percentiles { p50, p90, p99 } = spread.percentiles().unwrap();
            for (found, nth) in [(p50, 500), (p90, 900), (p99, 990)] {
                let exact = (nth * step) as f64 / 1e3;
                assert!((found - exact).abs() <= exact / 16.0, "{found} for {exact}");
            }
        }
    }
}
