//! Bounds the total risk of repeated failed identifications by one client.
//!
//! Each face has its own alpha-spending series, so one person's retries do not raise the next
//! person's threshold. A second series over the distinct faces bounds a burst of many faces. Neither
//! series reaches zero, so nobody is locked out.

use std::time::{Duration, Instant};

use super::probe::{FusedTemplate, compute_risk_fraction};
use super::tracker::{MAX_TRACKS, TRACK_ASSOCIATION_FMR, TRACK_TIMEOUT};
use super::{CohortStatistics, Matcher, Probe, ScoreModel};

/// The number of distinct faces whose first attempt has the full risk.
const FULL_RISK_FACE_COUNT: u32 = 4;
/// The parameters of [`compute_risk_fraction`]. Relative to its first term, such a series sums to
/// the parameter plus 1.
const FACES_PER_HALF_RISK: f64 = 4.0;
const ATTEMPTS_PER_HALF_RISK: f64 = 2.0;

/// The faces of one client's pending and failed attempts within [`Self::TIMEOUT`].
#[derive(Default)]
pub struct BurstLimiter {
    faces: Vec<AttemptedFace>,
    last_face_id: u64,
}

struct AttemptedFace {
    id: u64,
    template: FusedTemplate,
    /// The face's term, from 1, in the series over distinct faces.
    risk_slot: u32,
    attempt_count: u32,
    last_seen_at: Instant,
}

/// An attempt that counts as failed unless it is passed to [`BurstLimiter::record_match`].
#[derive(Clone, Copy)]
pub struct BurstAttempt {
    face_id: u64,
    /// The fraction of the target risk that the attempt may spend.
    pub risk_fraction: f64,
}

impl BurstLimiter {
    /// A face is forgotten after this long without an attempt.
    pub const TIMEOUT: Duration = TRACK_TIMEOUT;

    /// Counts an attempt before its decision, so that concurrent calls cannot share one term.
    /// Returns `None` if `probe` has no usable face.
    pub fn begin_attempt(
        &mut self,
        model: &ScoreModel,
        probe: &Probe,
        now: Instant,
    ) -> Option<BurstAttempt> {
        let template = probe.fuse_frames()?;
        self.remove_expired_faces(now);
        let index = self.find_or_insert_face(model, template, now);
        let face = &mut self.faces[index];
        face.attempt_count = face.attempt_count.saturating_add(1);
        face.last_seen_at = now;
        let face_term = face.risk_slot.saturating_sub(FULL_RISK_FACE_COUNT) + 1;
        let risk_fraction = compute_relative_fraction(face_term, FACES_PER_HALF_RISK)
            * compute_relative_fraction(face.attempt_count, ATTEMPTS_PER_HALF_RISK);
        Some(BurstAttempt { face_id: face.id, risk_fraction })
    }

    /// Refunds `attempt`. The face's earlier failures still count.
    pub fn record_match(&mut self, attempt: BurstAttempt) {
        self.faces.retain_mut(|face| {
            face.attempt_count -= u32::from(face.id == attempt.face_id);
            face.attempt_count > 0
        });
    }

    pub fn remove_expired_faces(&mut self, now: Instant) {
        self.faces.retain(|face| now.duration_since(face.last_seen_at) < Self::TIMEOUT);
    }

    fn find_or_insert_face(
        &mut self,
        model: &ScoreModel,
        template: FusedTemplate,
        now: Instant,
    ) -> usize {
        let matcher = Matcher::new(model, &CohortStatistics::default());
        let z_scores = self.faces.iter().map(|face| {
            matcher.compute_z_score(&template.template, template.spectrum, &face.template)
        });
        if let Some((index, z_score)) = z_scores.enumerate().max_by(|(_, a), (_, b)| a.total_cmp(b))
            && (z_score >= model.calibration.tail.z_score_at(TRACK_ASSOCIATION_FMR)
                || self.faces.len() >= MAX_TRACKS)
        {
            return index;
        }
        let is_free = |slot: &u32| self.faces.iter().all(|face| face.risk_slot != *slot);
        let risk_slot = (1..u32::MAX).find(is_free).expect("there are at most MAX_TRACKS faces");
        self.last_face_id += 1;
        let id = self.last_face_id;
        self.faces.push(AttemptedFace {
            id,
            template,
            risk_slot,
            attempt_count: 0,
            last_seen_at: now,
        });
        self.faces.len() - 1
    }
}

/// Returns term `index` of an alpha-spending series, scaled so that the first term is 1.
fn compute_relative_fraction(index: u32, terms_per_half: f64) -> f64 {
    compute_risk_fraction(index, terms_per_half) / compute_risk_fraction(1, terms_per_half)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decision::Calibration;
    use crate::decision::tracker::tests::make_observation;
    use crate::types::matcher_kind::MatcherKind;

    fn begin_attempt(limiter: &mut BurstLimiter, subject: usize, now: Instant) -> BurstAttempt {
        let model = ScoreModel::new(Calibration::builtin(), MatcherKind::Networks);
        limiter.begin_attempt(&model, &Probe::new([&make_observation(subject)]), now).unwrap()
    }

    #[test]
    fn retries_are_bounded_and_leave_next_face_full_risk() {
        let (mut limiter, now) = (BurstLimiter::default(), Instant::now());
        let total: f64 = (0..500).map(|_| begin_attempt(&mut limiter, 1, now).risk_fraction).sum();
        assert!((2.9..3.0).contains(&total), "{total}");
        assert_eq!(begin_attempt(&mut limiter, 2, now).risk_fraction, 1.0);
        let after_timeout = now + BurstLimiter::TIMEOUT;
        assert_eq!(begin_attempt(&mut limiter, 1, after_timeout).risk_fraction, 1.0);
        assert_eq!(limiter.faces.len(), 1);
    }

    #[test]
    fn distinct_faces_are_bounded() {
        let (mut limiter, now) = (BurstLimiter::default(), Instant::now());
        let fractions = (0..3000).map(|index| begin_attempt(&mut limiter, index % 100, now));
        let fractions: Vec<_> = fractions.map(|attempt| attempt.risk_fraction).collect();
        assert!(fractions[..100].iter().sum::<f64>() < 10.0);
        assert!(fractions.iter().sum::<f64>() < 24.0);
        assert!(fractions.iter().all(|&fraction| fraction > 0.0));
    }

    #[test]
    fn matches_are_refunded() {
        let (mut limiter, now) = (BurstLimiter::default(), Instant::now());
        for subject in (0..20).chain(0..20) {
            let attempt = begin_attempt(&mut limiter, subject, now);
            assert_eq!(attempt.risk_fraction, 1.0);
            limiter.record_match(attempt);
        }
        assert!(limiter.faces.is_empty());
    }
}
