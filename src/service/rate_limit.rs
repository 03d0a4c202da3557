//! Rate limits on calls and on failed attempts.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroU32;
use std::sync::Weak;
use std::time::{Duration, Instant};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;

use super::Service;
use crate::decision::BurstLimiter;

/// Failed verifications per match-role key and claimed ID.
const MAX_FAILED_CLAIMS_PER_MINUTE: u32 = 10;
const MINUTE: Duration = Duration::from_secs(60);

/// One key's rate limiter state on this replica.
pub(super) struct KeyRateLimits {
    call_limiter: Option<DefaultDirectRateLimiter>,
    pub failed_claims: FailureLimiter,
    pub failed_identifications: Mutex<BurstLimiter>,
}

impl KeyRateLimits {
    pub fn new(calls_per_minute: Option<NonZeroU32>) -> Self {
        Self {
            call_limiter: calls_per_minute.map(|rate| RateLimiter::direct(Quota::per_minute(rate))),
            failed_claims: FailureLimiter::per_minute(MAX_FAILED_CLAIMS_PER_MINUTE),
            failed_identifications: Mutex::default(),
        }
    }

    /// Consumes `calls`, at most one minute's quota, or returns the retry delay.
    pub fn try_consume(&self, calls: u32) -> Result<(), Duration> {
        let (Some(limiter), Some(calls)) = (&self.call_limiter, NonZeroU32::new(calls)) else {
            return Ok(());
        };
        let result = limiter.check_n(calls).map_err(|_| MINUTE)?;
        result.map_err(|until| until.wait_time_from(limiter.clock().now()))
    }
}

/// Removes the templates of failed probes from memory, also for keys that make no further call.
pub(super) async fn run_probe_expiry_loop(service: Weak<Service>) {
    loop {
        tokio::time::sleep(BurstLimiter::TIMEOUT / 6).await;
        let Some(service) = service.upgrade() else { return };
        for limits in &service.rate_limits {
            limits.failed_identifications.lock().remove_expired_faces(Instant::now());
        }
    }
}

/// Limits failures per source with the generic cell rate algorithm (GCRA). Unlike `governor`, it
/// can be checked without being charged, so successes are free. Stores only hashes of the sources.
pub struct FailureLimiter {
    /// The time in which one failure expires.
    emission_interval: Duration,
    hasher: RandomState,
    state: Mutex<LimiterState>,
}

#[derive(Default)]
struct LimiterState {
    /// The time at which all of a source's failures have expired (the theoretical arrival time).
    expiry_by_source: HashMap<u64, Instant>,
    /// The map size at which expired entries are removed.
    cleanup_threshold: usize,
}

impl FailureLimiter {
    /// Allows a burst of `max_failures`, and a sustained rate of as many per minute.
    pub(crate) fn per_minute(max_failures: u32) -> Self {
        Self {
            emission_interval: MINUTE / max_failures,
            hasher: RandomState::new(),
            state: Mutex::default(),
        }
    }

    /// Returns the retry delay if `source` is throttled. Otherwise counts the attempt if `failed`.
    /// Both happen atomically, so concurrent attempts cannot bypass the limit.
    pub(crate) fn check_attempt(&self, source: impl Hash, failed: bool) -> Result<(), Duration> {
        self.check_attempt_at(Instant::now(), self.hasher.hash_one(source), failed)
    }

    fn check_attempt_at(&self, now: Instant, source: u64, failed: bool) -> Result<(), Duration> {
        let LimiterState { expiry_by_source, cleanup_threshold } = &mut *self.state.lock();
        let backlog = expiry_by_source.get(&source).map(|expiry| expiry.duration_since(now));
        let backlog = backlog.unwrap_or_default() + self.emission_interval;
        if backlog > MINUTE {
            return Err(backlog - MINUTE);
        }
        if failed {
            if expiry_by_source.len() >= *cleanup_threshold {
                expiry_by_source.retain(|_, expiry| *expiry > now);
                *cleanup_threshold = 2 * expiry_by_source.len() + 64;
            }
            expiry_by_source.insert(source, now + backlog);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_expire_at_constant_rate() {
        let (failures, start) = (FailureLimiter::per_minute(3), Instant::now());
        let time_at = |seconds| start + Duration::from_secs(seconds);
        for failed in [true, false, false, true, true] {
            failures.check_attempt_at(start, 0, failed).unwrap();
        }
        let throttled = Err(Duration::from_secs(15));
        assert_eq!(failures.check_attempt_at(time_at(5), 0, false), throttled);
        failures.check_attempt_at(time_at(5), 1, true).unwrap();
        failures.check_attempt_at(time_at(20), 0, true).unwrap();
        assert_eq!(failures.check_attempt_at(time_at(25), 0, true), throttled);

        for second in 100..10_000 {
            failures.check_attempt_at(time_at(second), second, true).unwrap();
        }
        assert!(failures.state.lock().expiry_by_source.len() < 200);
    }
}
