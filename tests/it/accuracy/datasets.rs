//! Loads the datasets as labeled images.

use std::fs;
use std::path::{Path, PathBuf};

use image::DynamicImage;
use nirmatch::pb;

use crate::support::fixtures::get_shared_data_path;
use crate::support::images::{Degradation, encode_png};
use crate::support::requests::build_image;

/// An image with its ground-truth subject id.
#[derive(Clone)]
pub struct LabeledImage {
    pub subject_id: String,
    pub image: pb::Image,
}

impl LabeledImage {
    fn read(path: &Path) -> Self {
        let mut directories = path.iter().rev().skip(1).map(|name| name.to_str().unwrap());
        Self {
            subject_id: directories.next().unwrap().into(),
            image: build_image(fs::read(path).unwrap()),
        }
    }

    pub fn degrade(&self, degradation: Degradation) -> Self {
        self.transform(|pixels| encode_png(degradation.apply_to(pixels)))
    }

    pub fn to_grayscale(&self) -> Self {
        self.transform(|pixels| encode_png(pixels.grayscale()))
    }

    pub fn transform(&self, encode: impl FnOnce(DynamicImage) -> pb::Image) -> Self {
        let pixels = image::load_from_memory(&self.image.data).unwrap();
        Self { subject_id: self.subject_id.clone(), image: encode(pixels) }
    }
}

pub fn list_sorted_paths(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Loads the images in each subdirectory of `dataset_directory`, one per subject, sorted by name.
pub fn load_subjects(dataset_directory: &str) -> Vec<Vec<LabeledImage>> {
    list_sorted_paths(&get_shared_data_path(dataset_directory))
        .iter()
        .map(|subject_directory| {
            let paths = list_sorted_paths(subject_directory);
            paths.iter().map(|path| LabeledImage::read(path)).collect()
        })
        .collect()
}

/// Loads the images in the RAP3DF list file `list_name`, sorted by subject id.
pub fn load_rap3df_list(list_name: &str) -> Vec<LabeledImage> {
    let root = get_shared_data_path("rap3df");
    let list = fs::read_to_string(root.join(list_name)).unwrap();
    let mut samples: Vec<_> =
        list.lines().map(|line| LabeledImage::read(&root.join(line))).collect();
    samples.sort_by(|a, b| a.subject_id.cmp(&b.subject_id));
    samples
}

/// Selects the RAP3DF subjects that the built-in calibrations did not use: every second subject.
pub fn select_held_out(samples: &[LabeledImage]) -> Vec<LabeledImage> {
    select_alternate_subjects(samples, 0)
}

/// Selects the other RAP3DF subjects.
pub fn select_calibration_subjects(samples: &[LabeledImage]) -> Vec<LabeledImage> {
    select_alternate_subjects(samples, 1)
}

fn select_alternate_subjects(samples: &[LabeledImage], first_index: usize) -> Vec<LabeledImage> {
    let subjects = samples.chunk_by(|a, b| a.subject_id == b.subject_id);
    subjects.skip(first_index).step_by(2).flatten().cloned().collect()
}
