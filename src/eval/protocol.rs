//! Evaluation protocols: explicit lists, the CASIA NIR-VIS 2.0 views, and seeded random splits.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Error;
use super::samples::{self, Sample};
use crate::types::spectrum::{BySpectrum, Spectrum};

/// Extensions tried for a CASIA file, since its lists may give the wrong one.
const CASIA_EXTENSIONS: [&str; 6] = ["jpg", "bmp", "png", "JPG", "BMP", "PNG"];

/// One or more folds over a dataset.
#[derive(Clone, Debug)]
pub struct Protocol {
    pub description: String,
    pub folds: Vec<Fold>,
    /// Whether a subject's visible and NIR files with the same stem are one capture.
    pub has_paired_filenames: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Fold {
    pub gallery: Vec<Sample>,
    /// Probes of subjects that are not in `gallery` are non-mated.
    pub probes: Vec<Sample>,
    /// Images of other subjects, available for training.
    pub training: BySpectrum<Vec<Sample>>,
}

#[derive(Clone, Copy, Debug)]
pub struct RandomSplitConfig {
    pub count: usize,
    /// Defaults to half of the subjects.
    pub test_subject_count: Option<usize>,
    /// Enrolls only each subject's first visible images. Defaults to all.
    pub max_references_per_subject: Option<usize>,
    pub seed: u64,
}

/// A view of CASIA NIR-VIS 2.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CasiaView {
    /// View 1: one fold, for tuning.
    Development,
    /// View 2: ten folds, for reporting.
    Test,
}

impl Protocol {
    /// Creates a protocol with a single fold.
    pub fn from_samples(gallery: Vec<Sample>, probes: Vec<Sample>) -> Self {
        Self {
            description: "a given gallery and probes".into(),
            folds: vec![Fold { gallery, probes, ..Fold::default() }],
            has_paired_filenames: true,
        }
    }

    /// Draws test subjects from those with both spectra, using visible references and NIR probes.
    /// All other subjects form the training set.
    pub fn from_random_splits(
        images: &BySpectrum<Vec<Sample>>,
        splits: RandomSplitConfig,
    ) -> Result<Self, Error> {
        let (visible, nir) =
            (samples::group_by_subject(&images.visible), samples::group_by_subject(&images.nir));
        let mut subjects: Vec<_> = visible.keys().filter(|&id| nir.contains_key(id)).collect();
        let test_count = splits.test_subject_count.unwrap_or(subjects.len() / 2);
        if !(2..=subjects.len()).contains(&test_count) {
            return Err(Error::Data(format!(
                "the test subject count is {test_count}, but must be from 2 to {}, the number of \
                 subjects with a directory of the same name in both spectra",
                subjects.len()
            )));
        }

        let mut rng = fastrand::Rng::with_seed(splits.seed);
        let max_references = splits.max_references_per_subject.unwrap_or(usize::MAX);
        let fold = |_| {
            rng.shuffle(&mut subjects);
            let mut test_subjects: Vec<&str> =
                subjects[..test_count].iter().map(|&&id| id).collect();
            test_subjects.sort_unstable();
            let held_out: HashSet<_> = test_subjects.iter().copied().collect();
            let gallery =
                test_subjects.iter().flat_map(|id| visible[id].iter().take(max_references));
            let probes = test_subjects.iter().flat_map(|id| &nir[id]);
            let is_training = |sample: &&Sample| !held_out.contains(&*sample.subject);
            Fold {
                gallery: gallery.copied().cloned().collect(),
                probes: probes.copied().cloned().collect(),
                training: BySpectrum::from_fn(|spectrum| {
                    images[spectrum].iter().filter(is_training).cloned().collect()
                }),
            }
        };
        Ok(Self {
            description: format!("random splits by subject, with {test_count} test subjects"),
            folds: (0..splits.count).map(fold).collect(),
            has_paired_filenames: true,
        })
    }

    /// Reads CASIA NIR-VIS 2.0 as distributed. `root` contains the `protocols` directory.
    pub fn read_casia(root: &Path, view: CasiaView) -> Result<Self, Error> {
        let find = |name: &Path| {
            let listed = root.join(name);
            let alternatives = CASIA_EXTENSIONS.map(|extension| listed.with_extension(extension));
            [listed].into_iter().chain(alternatives).find(|path: &PathBuf| path.is_file())
        };
        let fold = |name: String| {
            let list = |kind, spectrum| {
                let path = root.join(format!("protocols/{kind}_{name}.txt"));
                samples::read_list(&path, Some(spectrum), find)
            };
            Ok(Fold {
                gallery: list("vis_gallery", Spectrum::Visible)?,
                probes: list("nir_probe", Spectrum::Nir)?,
                training: BySpectrum {
                    visible: list("vis_train", Spectrum::Visible)?,
                    nir: list("nir_train", Spectrum::Nir)?,
                },
            })
        };
        let (number, names) = match view {
            CasiaView::Development => (1, vec!["dev".into()]),
            CasiaView::Test => (2, (1..=10).map(|fold| fold.to_string()).collect()),
        };
        Ok(Self {
            description: format!("CASIA NIR-VIS 2.0, View {number}"),
            folds: names.into_iter().map(fold).collect::<Result<_, Error>>()?,
            // CASIA numbers files from 001 in each directory, so equal names are unrelated.
            has_paired_filenames: false,
        })
    }
}
