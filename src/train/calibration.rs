//! Calibration of newly trained networks.

use super::split::collect_subjects;
use super::{DatasetSplit, Error, Trainer};
use crate::decision::calibration::fit::{
    CalibrationFit, MIN_SUBJECTS, SpectrumPairFit, small_sample_inflation,
};
use crate::decision::{Calibration, ScoreDistribution, ScoreModel};
use crate::eval::{self, DatasetExtractor};
use crate::model::Bundle;
use crate::model_loader::compute_calibration_key;
use crate::types::spectrum::{BySpectrum, Spectrum};

impl Trainer<'_> {
    /// Uses the held-out subjects as impostors. They are also scored against the training subjects,
    /// because a deployment enrolls those and training pulls embeddings toward them.
    pub(super) fn calibrate_bundle(
        &self,
        bundle: &Bundle,
        split: &DatasetSplit,
    ) -> Result<Calibration, Error> {
        tracing::info!("calibrating on held-out subjects");
        let (base_bundle, mut impostors) = (self.base.bundle, split.held_out.clone());
        let same_space = (bundle.vis_digest(), bundle.metric(), bundle.spec())
            == (base_bundle.vis_digest(), base_bundle.metric(), base_bundle.spec());
        let base_calibration =
            self.base.score_model.filter(|_| same_space).map(|model| &model.calibration);
        if base_calibration.is_some() {
            // VisNet is unchanged, so the visible statistics remain valid.
            impostors.visible.clear();
        }
        // A fine-tuned VisNet separates its training images from others unusually well, so exclude
        // them.
        let references = BySpectrum::from_fn(|spectrum| {
            if same_space || spectrum == Spectrum::Nir {
                [&split.held_out[spectrum][..], &split.training[spectrum]].concat()
            } else {
                split.held_out[spectrum].clone()
            }
        });
        let fit = |extractor: &DatasetExtractor| {
            Ok::<_, Error>(
                eval::fit_calibration_with_probes(extractor, &references, &impostors)?.fit,
            )
        };

        let base = base_calibration.map(|calibration| {
            let calibration = calibration.clone().with_key(compute_calibration_key(bundle));
            ScoreModel::new(calibration, bundle.matcher())
        });
        let mut extractor = self.build_extractor(bundle, base.as_ref());
        // New networks may give most NIR frames too low a norm to enroll, leaving that spectrum
        // pair unmeasured. Disabling the norm gate errs toward stricter thresholds.
        extractor.options.median_embedding_norm.get_or_insert_default();
        let after = fit(&extractor)?;
        // A fit keeps base values that it cannot measure, but the base NIR thresholds belong to
        // another NIRNet.
        let is_nir_to_visible = |pair: &&SpectrumPairFit| {
            (pair.probe_spectrum, pair.reference_spectrum) == (Spectrum::Nir, Spectrum::Visible)
        };
        if let Some(pair) =
            after.spectrum_pairs.iter().find(is_nir_to_visible).filter(|pair| pair.pair_count == 0)
        {
            return Err(Error::Data(format!(
                "only {} people have a reference that passes enrollment, and a calibration needs \
                 {MIN_SUBJECTS}; provide better reference images",
                pair.subject_count
            )));
        }
        let mut calibration = match base_calibration {
            Some(base_calibration) => {
                shift_nir_statistics(base_calibration, &fit(&self.base)?, after)
            }
            None => after.calibration,
        };
        let count = collect_subjects(&impostors).len();
        calibration.source = format!("Fitted by `nirmatch-train` on {count} held-out subjects.");
        Ok(calibration)
    }
}

/// Shifts the `base_calibration`'s NIR impostor distribution by the change that training caused on
/// the held-out subjects, with their new distribution as a lower bound.
///
/// A fit to a dozen subjects needs a sampling-error margin that costs a tenth of all true matches.
/// That error is the same `before` and `after`, so it cancels in the difference.
fn shift_nir_statistics(
    base_calibration: &Calibration,
    before: &CalibrationFit,
    after: CalibrationFit,
) -> Calibration {
    let mut calibration = after.calibration;
    let pairs = before.spectrum_pairs.iter().zip(&after.spectrum_pairs);
    for (old, new) in pairs.filter(|(_, new)| new.probe_spectrum == Spectrum::Nir) {
        // Use the raw measurements: fitted values are raised toward the base, which would hide an
        // increase.
        let Some((from, to)) = old.measured_scores.zip(new.measured_scores) else {
            continue;
        };
        let base_statistics = base_calibration.impostors.nir[new.reference_spectrum];
        let statistics = &mut calibration.impostors.nir[new.reference_spectrum];
        let ScoreDistribution { mean, std_dev } = statistics.scores;
        let scaled_std_dev = base_statistics.scores.std_dev * to.std_dev / from.std_dev;
        statistics.reference_scores = base_statistics.reference_scores;
        statistics.scores = ScoreDistribution {
            mean: mean.max(base_statistics.scores.mean + to.mean - from.mean),
            std_dev: scaled_std_dev.max(std_dev / small_sample_inflation(new.subject_count)),
        };
    }
    calibration
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decision::CalibrationKey;
    use crate::decision::calibration::fit::{SubjectSamples, fit_calibration};
    use crate::types::matcher_kind::MatcherKind;
    use crate::types::observation::Embedding;
    use crate::types::template::Template;

    /// Fits to random templates with a common component of size `shared_component`.
    fn fit_random_faces(shared_component: f32, base_calibration: &Calibration) -> CalibrationFit {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut face = || {
            let noise = (0..127).map(|_| rng.f32() - 0.5);
            Template::new_normalized(noise.chain([shared_component]).collect())
        };
        let mut subjects = vec![SubjectSamples::default(); 13];
        for subject in &mut subjects {
            subject.references.visible.push(face());
            let (template, norm) = (face(), 1.0);
            subject.probes.nir.push(Embedding { template, norm });
        }
        let base = ScoreModel::new(base_calibration.clone(), MatcherKind::Networks);
        fit_calibration(&subjects, CalibrationKey::default(), Some(&base), String::new()).unwrap()
    }

    #[test]
    fn mean_increase_applies_below_base_mean() {
        let base_calibration = Calibration::builtin();
        let mean = |calibration: &Calibration| calibration.impostors.nir.visible.scores.mean;
        let (before, after) =
            (fit_random_faces(0.5, &base_calibration), fit_random_faces(0.75, &base_calibration));
        assert_eq!(mean(&after.calibration), mean(&base_calibration));
        let increase = mean(&shift_nir_statistics(&base_calibration, &before, after))
            - mean(&base_calibration);
        assert!((0.02..0.04).contains(&increase), "{increase}");
    }
}
