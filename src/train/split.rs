//! Subject-disjoint training and held-out sets.

use std::collections::{BTreeSet, HashSet};

use super::Error;
use crate::decision::calibration::fit::MIN_SUBJECTS;
use crate::eval::samples::{self, Sample};
use crate::eval::{Fold, Protocol, RandomSplitConfig};
use crate::types::spectrum::{BySpectrum, Spectrum};

/// Enough subjects to calibrate on even if some of their images fail.
const MIN_HELD_OUT_SUBJECTS: usize = MIN_SUBJECTS + 2;
const MAX_DEFAULT_HELD_OUT_SUBJECTS: usize = 500;
const MIN_TRAINING_SUBJECTS: usize = 3;
/// The maximum number of folds, each of which enrolls a different image of every subject.
const MAX_REFERENCE_ROTATIONS: usize = 4;

#[derive(Clone)]
pub struct DatasetSplit {
    pub training: BySpectrum<Vec<Sample>>,
    pub held_out: BySpectrum<Vec<Sample>>,
    /// The evaluation protocol on the held-out subjects.
    pub protocol: Protocol,
}

impl DatasetSplit {
    /// Holds out `count` of the subjects that have both spectra, by default a quarter.
    pub fn hold_out_subjects(
        images: &BySpectrum<Vec<Sample>>,
        count: Option<usize>,
        seed: u64,
    ) -> Result<Self, Error> {
        let count = resolve_held_out_count(
            count_subjects_in_both_spectra(images),
            4,
            count,
            "visible and NIR images under the same id",
        )?;
        Self::hold_out_count(images, count, seed)
    }

    /// Holds out all subjects, up to the default maximum.
    pub fn hold_out_all(images: &BySpectrum<Vec<Sample>>, seed: u64) -> Result<Self, Error> {
        Self::hold_out_count(
            images,
            count_subjects_in_both_spectra(images).min(MAX_DEFAULT_HELD_OUT_SUBJECTS),
            seed,
        )
    }

    fn hold_out_count(
        images: &BySpectrum<Vec<Sample>>,
        count: usize,
        seed: u64,
    ) -> Result<Self, Error> {
        let splits = RandomSplitConfig {
            count: 1,
            test_subject_count: Some(count),
            max_references_per_subject: None,
            seed,
        };
        let mut split = Self::from_fold(&Protocol::from_random_splits(images, splits)?, 0)?;
        split.protocol =
            build_single_reference_protocol(&split.held_out.visible, &split.held_out.nir);
        Ok(split)
    }

    /// Holds out `count` of the subjects with several visible images, by default a tenth, for
    /// visible-only evaluation. NIR frames are not trained on, so subjects with only those are held
    /// out too.
    pub fn hold_out_visible_subjects(
        images: &BySpectrum<Vec<Sample>>,
        count: Option<usize>,
        seed: u64,
    ) -> Result<Self, Error> {
        let subjects = samples::group_by_subject(&images.visible);
        let multi_image = subjects.iter().filter(|(_, group)| group.len() > 1);
        let mut held_out_ids: Vec<_> = multi_image.map(|(&name, _)| name).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut held_out_ids);
        held_out_ids.truncate(resolve_held_out_count(
            held_out_ids.len(),
            10,
            count,
            "several visible images",
        )?);
        let held_out_ids: HashSet<_> = held_out_ids.into_iter().collect();
        let is_held_out = |sample: &Sample| {
            held_out_ids.contains(&*sample.subject) || !subjects.contains_key(&*sample.subject)
        };
        let select_subset = |expected: bool| {
            BySpectrum::from_fn(|spectrum| {
                images[spectrum]
                    .iter()
                    .filter(|sample| is_held_out(sample) == expected)
                    .cloned()
                    .collect::<Vec<_>>()
            })
        };
        let held_out = select_subset(true);
        Ok(Self {
            protocol: build_single_reference_protocol(&held_out.visible, &held_out.visible),
            training: select_subset(false),
            held_out,
        })
    }

    /// Returns the subject counts as `[training, held out]`.
    pub(super) fn count_subjects(&self) -> [usize; 2] {
        [&self.training, &self.held_out].map(|images| collect_subjects(images).len())
    }

    /// Splits every fold, so that all are validated before training starts.
    pub(super) fn from_folds(protocol: &Protocol) -> Result<Vec<Self>, Error> {
        let folds = 0..protocol.folds.len();
        folds.map(|index| Self::from_fold(protocol, index)).collect()
    }

    /// Splits one fold. Fails if a subject is in both its training and its test set.
    pub fn from_fold(protocol: &Protocol, index: usize) -> Result<Self, Error> {
        let fold = protocol.folds[index].clone();
        let held_out = BySpectrum { visible: fold.gallery.clone(), nir: fold.probes.clone() };
        if let Some(name) =
            collect_subjects(&fold.training).intersection(&collect_subjects(&held_out)).next()
        {
            let number = index + 1;
            return Err(Error::Data(format!(
                "fold {number} both trains and tests on {name:?}; correct its lists"
            )));
        }
        Ok(Self {
            training: fold.training.clone(),
            held_out,
            protocol: Protocol {
                description: protocol.description.clone(),
                has_paired_filenames: protocol.has_paired_filenames,
                folds: vec![fold],
            },
        })
    }
}

pub(super) fn collect_subjects(images: &BySpectrum<Vec<Sample>>) -> BTreeSet<&str> {
    let all_images = images.visible.iter().chain(&images.nir);
    all_images.map(|sample| &*sample.subject).collect()
}

fn count_subjects_in_both_spectra(images: &BySpectrum<Vec<Sample>>) -> usize {
    let [visible, nir] = Spectrum::ALL.map(|spectrum| samples::group_by_subject(&images[spectrum]));
    visible.keys().filter(|&name| nir.contains_key(name)).count()
}

/// Validates the `requested` count, which defaults to `subject_count / divisor`.
fn resolve_held_out_count(
    subject_count: usize,
    divisor: usize,
    requested: Option<usize>,
    requirement: &str,
) -> Result<usize, Error> {
    let count = requested.unwrap_or(
        (subject_count / divisor).clamp(MIN_HELD_OUT_SUBJECTS, MAX_DEFAULT_HELD_OUT_SUBJECTS),
    );
    if count < MIN_HELD_OUT_SUBJECTS {
        return Err(Error::Data(format!(
            "{count} subjects are too few for validation and calibration; hold out at least {MIN_HELD_OUT_SUBJECTS}"
        )));
    }
    match count.saturating_add(MIN_TRAINING_SUBJECTS) {
        needed if needed <= subject_count => Ok(count),
        needed => Err(Error::Data(format!(
            "{subject_count} subjects have {requirement}, and training needs {needed}: {count} to hold out for \
             validation and calibration, and {MIN_TRAINING_SUBJECTS} to train on"
        ))),
    }
}

/// Enrolls each subject from one image, as in production, using a different image in each fold.
fn build_single_reference_protocol(references: &[Sample], probes: &[Sample]) -> Protocol {
    let subjects = samples::group_by_subject(references);
    let max_image_count = subjects.values().map(Vec::len).max().unwrap_or(0);
    let fold = |fold_index: usize| Fold {
        gallery: subjects.values().map(|group| group[fold_index % group.len()].clone()).collect(),
        probes: probes.into(),
        ..Fold::default()
    };
    Protocol {
        description: format!(
            "{} held-out subjects, enrolled from one image at a time",
            subjects.len()
        ),
        folds: (0..max_image_count.min(MAX_REFERENCE_ROTATIONS)).map(fold).collect(),
        has_paired_filenames: true,
    }
}
