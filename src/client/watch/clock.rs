//! Capture time estimation and event deadlines for live frames.

use std::time::{Duration, SystemTime};

/// Linux's `CLOCK_MONOTONIC`, which `Instant` uses, stops while the host is suspended.
#[cfg(target_os = "linux")]
const CLOCK_ID: libc::clockid_t = libc::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const CLOCK_ID: libc::clockid_t = libc::CLOCK_MONOTONIC;

/// The fraction by which a camera's clock may run slow without the difference counting as latency.
const MAX_CLOCK_DRIFT: f64 = 500e-6;
/// The duration of video that must arrive no faster than real time to rule out a backlog.
const SETTLING_PERIOD: Duration = Duration::from_secs(2);
/// Latency variation up to this value is jitter, not a draining backlog.
const MAX_JITTER: Duration = Duration::from_millis(250);

/// Reads a monotonic clock that keeps running while the process or the host is suspended.
pub(super) fn read_uptime() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid `timespec` that outlives the call.
    let status = unsafe { libc::clock_gettime(CLOCK_ID, &mut time) };
    assert_eq!(status, 0, "clock_gettime failed for clock {CLOCK_ID}");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time after which a frame, or an event, must not be used.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    uptime: Duration,
}

impl Deadline {
    /// The deadline that is `max_age` after the uptime `start`.
    pub fn new(start: Duration, max_age: Duration) -> Self {
        Self { uptime: start + max_age }
    }

    /// Returns the time left, or `None` if the deadline has passed.
    pub fn get_remaining(self) -> Option<Duration> {
        Some(self.uptime.saturating_sub(read_uptime())).filter(|remaining| !remaining.is_zero())
    }

    pub fn has_passed(self) -> bool {
        self.get_remaining().is_none()
    }
}

/// Converts a past `uptime` to wall-clock time.
pub(super) fn convert_to_system_time(uptime: Duration) -> SystemTime {
    SystemTime::now() - read_uptime().saturating_sub(uptime)
}

#[derive(Clone, Copy)]
struct FrameTiming {
    timestamp: Duration,
    /// The latest uptime at which the frame can have been captured.
    capture: Duration,
}

/// Maps the timestamps of one stream to uptimes, so that time spent in buffers counts as age.
///
/// The frame with the lowest latency so far is assumed to have zero latency. That does not hold
/// while an initial backlog drains, so until the clock settles, the stream is assumed to have
/// started when it was requested.
pub(super) struct CaptureClock {
    request_uptime: Duration,
    previous: Option<FrameTiming>,
    /// The last frame that arrived faster than real time. `None` once settled.
    last_early_frame: Option<FrameTiming>,
}

impl CaptureClock {
    /// Creates a clock for a stream that was requested at `request_uptime`.
    pub fn new(request_uptime: Duration) -> Self {
        Self { request_uptime, previous: None, last_early_frame: None }
    }

    /// Whether the stream has been seen to arrive in real time.
    pub fn is_settled(&self) -> bool {
        self.previous.is_some() && self.last_early_frame.is_none()
    }

    /// Returns the uptime at which the frame with `timestamp`, read at `arrival`, was captured.
    pub fn estimate_capture(&mut self, timestamp: Duration, arrival: Duration) -> Duration {
        let extrapolate = |earlier: FrameTiming| {
            let interval = timestamp.saturating_sub(earlier.timestamp);
            earlier.capture + interval + interval.mul_f64(MAX_CLOCK_DRIFT)
        };
        let capture = self.previous.map_or(arrival, extrapolate).min(arrival);
        let current = FrameTiming { timestamp, capture };
        if self.previous.replace(current).is_none() {
            self.last_early_frame = Some(current);
        }
        if let Some(early_frame) = self.last_early_frame {
            if capture + MAX_JITTER < extrapolate(early_frame) {
                self.last_early_frame = Some(current);
            } else if timestamp >= early_frame.timestamp + SETTLING_PERIOD {
                self.last_early_frame = None;
            }
        }
        match self.last_early_frame {
            Some(_) => capture.min(self.request_uptime + timestamp),
            None => capture,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the age on arrival, in milliseconds, of each of `count` frames at 5 fps.
    fn compute_ages(count: u64, get_arrival: impl Fn(u64) -> u64) -> Vec<u128> {
        let mut clock = CaptureClock::new(Duration::ZERO);
        let compute_age = |index: u64| {
            let arrival = Duration::from_millis(get_arrival(200 * index));
            let capture = clock.estimate_capture(Duration::from_millis(200 * index), arrival);
            (arrival - capture).as_millis()
        };
        (0..count).map(compute_age).collect()
    }

    #[test]
    fn frames_buffered_during_stall_keep_their_age() {
        let ages = compute_ages(100, |time| if time < 4000 { time } else { time.max(17_000) });
        assert_eq!((ages[19], ages[85]), (0, 0));
        assert!(ages[20] > 12_990 && ages[50] > 6_990, "{ages:?}");
    }

    #[test]
    fn backlog_at_start_keeps_its_age() {
        let ages = compute_ages(100, |time| time.max(13_000));
        assert_eq!((ages[0], ages[40], ages[99]), (13_000, 5_000, 0));
    }

    #[test]
    fn slow_connection_setup_counts_only_until_settled() {
        let ages = compute_ages(20, |time| time + 8000);
        assert_eq!((ages[9], ages[10]), (8000, 0));
    }

    #[test]
    fn slow_decoding_accumulates_but_clock_drift_does_not() {
        assert!(compute_ages(100, |time| time * 3 / 2)[99] > 9_800);
        assert!(compute_ages(500_000, |time| time + time / 10_000)[499_999] <= 1);
    }
}
