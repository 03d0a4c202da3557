//! A fold prepared for scoring: the enrolled gallery and each probe's eligible references.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;

use super::ExtractedFeatures;
use super::metrics::{ProbeScores, SubjectNumber};
use super::protocol::Fold;
use super::report::FoldSize;
use super::samples::{self, Sample};
use crate::decision::{InMemoryReferences, Reference};
use crate::types::spectrum::Spectrum;

/// Directory names that declare a spectrum.
const SPECTRUM_DIRECTORY_NAMES: [(Spectrum, [&str; 3]); 2] =
    [(Spectrum::Visible, ["visible", "vis", "rgb"]), (Spectrum::Nir, ["nir", "ir", "infrared"])];

/// All subject ids of an evaluation, sorted. The index is the [`SubjectNumber`].
pub(super) struct SubjectNumbering<'a>(pub Vec<&'a str>);

impl<'a> SubjectNumbering<'a> {
    pub fn from_samples(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let names: BTreeSet<_> = samples.into_iter().map(|sample| &*sample.subject).collect();
        Self(names.into_iter().collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search(&name).is_ok()
    }

    pub fn get_number(&self, name: &str) -> SubjectNumber {
        self.0.binary_search(&name).expect("all subjects are numbered") as SubjectNumber
    }
}

/// A probe and its subject's references from other captures.
pub(super) struct FoldProbe<'a> {
    pub sample: &'a Sample,
    pub subject: SubjectNumber,
    /// Empty for a non-mated probe.
    pub mated_references: Vec<&'a Sample>,
}

pub(super) struct PreparedFold<'a> {
    pub features: &'a ExtractedFeatures,
    pub gallery: InMemoryReferences,
    pub probes: Vec<FoldProbe<'a>>,
    pub size: FoldSize,
    /// The number of each subject in `gallery`, in iteration order.
    subject_numbers: Vec<SubjectNumber>,
}

impl<'a> PreparedFold<'a> {
    pub fn new(
        fold: &'a Fold,
        has_paired_filenames: bool,
        features: &'a ExtractedFeatures,
        subjects: &SubjectNumbering,
    ) -> Self {
        let listed = samples::group_by_subject(&fold.gallery);
        let enrolled =
            listed.iter().map(|(&id, mated)| (id.to_owned(), collect_references(features, mated)));
        let gallery: BTreeMap<_, _> = enrolled.filter(|(_, mated)| !mated.is_empty()).collect();

        let prepare_probe = |sample: &'a Sample| {
            let mut mated = listed.get(&*sample.subject).cloned().unwrap_or_default();
            let is_non_mated = mated.is_empty();
            mated.retain(|reference| {
                !is_same_capture(reference, sample, has_paired_filenames, features)
            });
            let subject = subjects.get_number(&sample.subject);
            (is_non_mated || !mated.is_empty()).then_some(FoldProbe {
                sample,
                subject,
                mated_references: mated,
            })
        };
        let fold_probes: Vec<_> = fold.probes.iter().filter_map(prepare_probe).collect();
        Self {
            size: FoldSize {
                subject_count: listed.len(),
                enrolled_count: gallery.len(),
                reference_count: fold.gallery.len(),
                probe_count: fold_probes.len(),
                non_mated_probe_count: fold_probes
                    .iter()
                    .filter(|probe| probe.mated_references.is_empty())
                    .count(),
                same_capture_count: fold.probes.len() - fold_probes.len(),
            },
            subject_numbers: gallery.keys().map(|name| subjects.get_number(name)).collect(),
            gallery: InMemoryReferences(gallery),
            features,
            probes: fold_probes,
        }
    }

    /// Scores a probe against each subject, taking the maximum over that subject's references.
    pub fn score_probe(&self, fold_probe: &FoldProbe) -> ProbeScores {
        let probe = self.features.probe_embedding(fold_probe.sample);
        let max_score = |references: &[Reference]| {
            let scores = references
                .iter()
                .filter_map(|reference| Some(probe?.template.compute_score(&reference.1)));
            scores.fold(f32::NEG_INFINITY, f32::max)
        };
        let all_subjects = self.subject_numbers.iter().zip(self.gallery.0.values());
        let non_mated =
            all_subjects.filter(|(id, _)| probe.is_some() && **id != fold_probe.subject);
        ProbeScores {
            subject: fold_probe.subject,
            mated: (!fold_probe.mated_references.is_empty()).then(|| {
                max_score(&collect_references(self.features, &fold_probe.mated_references))
            }),
            non_mated: non_mated.map(|(&id, references)| (id, max_score(references))).collect(),
        }
    }
}

/// Returns the templates of the `samples` that passed enrollment.
pub(super) fn collect_references(
    features: &ExtractedFeatures,
    samples: &[&Sample],
) -> Vec<Reference> {
    let accepted = samples.iter().filter_map(|sample| features.reference(sample));
    accepted.cloned().collect()
}

/// Whether two images of a subject are the same file, or share a file stem across spectra.
fn is_same_capture(
    reference: &Sample,
    probe: &Sample,
    has_paired_filenames: bool,
    features: &ExtractedFeatures,
) -> bool {
    if reference.path.file_stem() != probe.path.file_stem() {
        return false;
    }
    let differ = |a: Option<Spectrum>, b: Option<Spectrum>| a.zip(b).is_some_and(|(a, b)| a != b);
    let reference_spectrum = features.reference(reference).map(|reference| reference.0);
    let probe_spectrum = features.observation(probe).map(|face| face.spectrum);
    let is_cross_spectral = differ(get_declared_spectrum(reference), get_declared_spectrum(probe))
        || differ(
            reference_spectrum.or(get_declared_spectrum(reference)),
            probe_spectrum.or(get_declared_spectrum(probe)),
        );
    let [a, b] = [reference, probe].map(|sample| fs::canonicalize(&sample.path).ok());
    (has_paired_filenames && is_cross_spectral) || (a.is_some() && a == b)
}

/// Returns the sample's stated spectrum, or else the one named by the nearest directory above the
/// subject's directory.
fn get_declared_spectrum(sample: &Sample) -> Option<Spectrum> {
    let parse_spectrum = |directory: &OsStr| {
        let matches_any =
            |names: &[&str]| names.iter().any(|name| directory.eq_ignore_ascii_case(name));
        SPECTRUM_DIRECTORY_NAMES.iter().find(|(_, names)| matches_any(names)).map(|entry| entry.0)
    };
    sample.spectrum.or_else(|| sample.path.iter().rev().skip(2).find_map(parse_spectrum))
}
