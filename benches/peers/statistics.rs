//! Latency, throughput and accuracy statistics.

use std::time::Instant;

use serde::Deserialize;

/// The measurement of one call to nirmatch or to a peer.
#[derive(Clone, Copy, Deserialize)]
pub struct CallResult {
    pub latency_ms: f64,
    pub face_found: bool,
    /// Whether the rank-1 candidate was the mated subject.
    pub is_correct: bool,
}

pub fn elapsed_ms(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

#[derive(Default)]
pub struct CallStatistics {
    pub calls: Vec<CallResult>,
    /// The wall-clock time of all calls.
    pub duration_ms: f64,
}

impl CallStatistics {
    /// Creates the statistics of `calls` that were made one at a time.
    pub fn from_sequential(calls: Vec<CallResult>) -> Self {
        let duration_ms = calls.iter().map(|call| call.latency_ms).sum();
        Self { calls, duration_ms }
    }

    pub fn merge(&mut self, other: Self) {
        self.calls.extend(other.calls);
        self.duration_ms += other.duration_ms;
    }

    pub fn calls_per_second(&self) -> f64 {
        1e3 * self.calls.len() as f64 / self.duration_ms
    }

    /// Returns the nearest-rank percentile of the latency, in milliseconds.
    fn compute_percentile(&self, percent: usize) -> f64 {
        let mut latencies: Vec<_> = self.calls.iter().map(|call| call.latency_ms).collect();
        latencies.sort_by(f64::total_cmp);
        let rank = (latencies.len() * percent).div_ceil(100).saturating_sub(1);
        latencies.get(rank).copied().unwrap_or(f64::NAN)
    }

    fn compute_percentage(&self, predicate: fn(&&CallResult) -> bool) -> f64 {
        100.0 * self.calls.iter().filter(predicate).count() as f64 / self.calls.len() as f64
    }

    pub fn print_row(&self, label: &str) {
        let [median, p99, max] = [50, 99, 100].map(|percent| self.compute_percentile(percent));
        println!(
            "  {label:<26}{:>7.1}/s  median {median:>6.2}  p99 {p99:>6.2}  max {max:>6.1} ms  \
             found {:>5.1}%  correct {:>6.2}%",
            self.calls_per_second(),
            self.compute_percentage(|call| call.face_found),
            self.compute_percentage(|call| call.is_correct),
        );
    }

    /// Prints this peer's row, and the speedup of `nirmatch` over it.
    pub fn print_comparison(&self, label: &str, nirmatch: &Self) {
        self.print_row(label);
        let rate_ratio = nirmatch.calls_per_second() / self.calls_per_second();
        let median_ratio = self.compute_percentile(50) / nirmatch.compute_percentile(50);
        println!("  {:<26}{rate_ratio:>7.2}x   median {median_ratio:>6.2}x", "ratio");
    }
}
