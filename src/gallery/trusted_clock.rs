//! The gallery's clock, which protects stored data from a wrong wall clock.
//!
//! The *trusted time* is stored, and advances at the rate of the monotonic clock. The *skew* is the
//! wall clock minus the trusted time. A skew within [`MAX_TOLERATED_SKEW`] is accepted. Beyond that,
//! matching uses the later of the two times and erasure uses the earlier, so that both fail safe.
//! Downtime is indistinguishable from a forward jump, and is treated as one.

use std::time::{Instant, SystemTime};

use parking_lot::RwLock;

use super::timestamp::{self, Micros};

const MINUTE: Micros = 60_000_000;

/// The largest skew that is accepted at once.
const MAX_TOLERATED_SKEW: Micros = 60 * MINUTE;

/// The uptime after which a forward skew is accepted. It covers a weekend. A backward skew is only
/// accepted by an operator, because it would suspend all expiry.
const GRACE_PERIOD: Micros = 72 * 60 * MINUTE;

/// How often the trusted time is stored.
const SAVE_INTERVAL: Micros = 5 * MINUTE;

/// The stored state of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ClockRecord {
    /// 0 in a new gallery, which trusts the wall clock.
    pub trusted_time: Micros,
    /// The forward skew whose grace period is running, or 0.
    pub pending_skew: Micros,
    /// The elapsed part of that grace period.
    pub pending_elapsed: Micros,
}

impl ClockRecord {
    /// A record without skew.
    pub fn from_time(trusted_time: Micros) -> Self {
        Self { trusted_time, ..Self::default() }
    }

    /// The record after `uptime` more of monotonic time, when the wall clock shows `wall_time`.
    fn advance(self, uptime: Micros, wall_time: Micros) -> Self {
        let trusted_time = self.trusted_time.saturating_add(uptime);
        let skew = wall_time.saturating_sub(trusted_time);
        if self.trusted_time <= 0 || skew.saturating_abs() <= MAX_TOLERATED_SKEW {
            return Self::from_time(wall_time);
        }
        if skew < 0 {
            return Self::from_time(trusted_time);
        }
        // A further jump waits for a grace period of its own.
        let (pending_skew, pending_elapsed) = match self.pending_skew {
            ..=0 => (skew, 0),
            pending => (pending.min(skew), self.pending_elapsed.saturating_add(uptime)),
        };
        if pending_elapsed >= GRACE_PERIOD {
            return Self::from_time(trusted_time + pending_skew).advance(0, wall_time);
        }
        Self { trusted_time, pending_skew, pending_elapsed }
    }
}

/// A value, and the monotonic time at which it held.
#[derive(Clone, Copy)]
struct ClockSample<T> {
    value: T,
    instant: Instant,
}

impl<T> ClockSample<T> {
    fn elapsed(&self) -> Micros {
        timestamp::from_duration(self.instant.elapsed())
    }
}

/// The source of every time that a gallery stores or compares.
#[derive(Default)]
pub struct TrustedClock {
    /// The database server's wall clock, which replaces this machine's for a shared database.
    database_time: RwLock<Option<ClockSample<Micros>>>,
    record: RwLock<Option<ClockSample<ClockRecord>>>,
}

impl TrustedClock {
    /// The time for timestamps and for matching: the later of the wall clock and the trusted time.
    pub fn now(&self) -> Micros {
        let (wall_time, record) = self.read_times();
        wall_time.max(record.trusted_time)
    }

    /// The time up to which expired data may be erased: the earlier of the two.
    pub fn get_erasure_time(&self) -> Micros {
        let (wall_time, record) = self.read_times();
        wall_time.min(record.trusted_time)
    }

    /// The skew that has not been accepted, or 0.
    pub fn get_skew(&self) -> Micros {
        let (wall_time, record) = self.read_times();
        wall_time.saturating_sub(record.trusted_time)
    }

    /// The wall clock, whatever its skew.
    pub fn get_wall_time(&self) -> Micros {
        match *self.database_time.read() {
            Some(sample) => sample.value.saturating_add(sample.elapsed()),
            None => timestamp::from_system_time(SystemTime::now()),
        }
    }

    /// Records that the database server's clock showed `value` at `instant`.
    pub fn set_database_time(&self, value: Micros, instant: Instant) {
        *self.database_time.write() = Some(ClockSample { value, instant });
    }

    /// Continues from the stored record `value`, unless it is the one in use.
    pub fn set_record(&self, value: ClockRecord) {
        let mut record = self.record.write();
        if record.is_none_or(|sample| sample.value != value) {
            let instant = Instant::now();
            *record = Some(ClockSample { value, instant });
        }
    }

    /// The record to store, if the stored one is outdated.
    pub fn get_unsaved_record(&self) -> Option<ClockRecord> {
        let stored = (*self.record.read())?;
        let (_, current) = self.read_times();
        let drift = current.trusted_time.abs_diff(stored.value.trusted_time);
        let is_outdated = drift >= SAVE_INTERVAL.unsigned_abs()
            || (current.pending_skew == 0) != (stored.value.pending_skew == 0);
        is_outdated.then_some(current)
    }

    fn read_times(&self) -> (Micros, ClockRecord) {
        let wall_time = self.get_wall_time();
        let record = match *self.record.read() {
            Some(sample) => sample.value.advance(sample.elapsed(), wall_time),
            None => ClockRecord::from_time(wall_time),
        };
        (wall_time, record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Micros = 24 * 60 * MINUTE;
    const START: Micros = 20_000 * DAY;

    #[test]
    fn only_small_skew_is_accepted_immediately() {
        let record = ClockRecord::from_time(START);
        let wall_time = START + DAY + 59 * MINUTE;
        assert_eq!(record.advance(DAY, wall_time).trusted_time, wall_time);
        let advanced = record.advance(30 * DAY, START - 400 * DAY);
        assert_eq!(advanced, ClockRecord::from_time(START + 30 * DAY));
    }

    #[test]
    fn each_forward_jump_has_separate_grace_period() {
        let mut record = ClockRecord::from_time(START).advance(0, START + 10 * DAY);
        record = record.advance(2 * DAY, START + 12 * DAY);
        assert_eq!(record.trusted_time, START + 2 * DAY);

        record = record.advance(DAY, START + 413 * DAY);
        assert_eq!(record.trusted_time, START + 13 * DAY);
        assert_eq!((record.pending_skew, record.pending_elapsed), (400 * DAY, 0));

        record = record.advance(3 * DAY, START + 416 * DAY);
        assert_eq!(record, ClockRecord::from_time(START + 416 * DAY));
    }
}
