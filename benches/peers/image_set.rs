//! The image sets that `frames.py` generates.

use std::path::Path;
use std::{fmt, fs};

use nirmatch::pb;

use super::Result;

pub struct LabeledImage {
    /// Empty if the image has no face.
    pub subject_id: String,
    pub image: pb::Image,
}

pub struct ImageSet {
    pub name: &'static str,
    pub samples: Vec<LabeledImage>,
}

impl ImageSet {
    pub fn read(root: &Path, name: &'static str) -> Result<Self> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(root.join(name))? {
            paths.push(entry?.path());
        }
        paths.sort();
        let mut samples = Vec::new();
        for path in paths {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let (_, subject_id) =
                stem.split_once('_').ok_or("expected INDEX_SUBJECT as file name")?;
            samples.push(LabeledImage {
                subject_id: subject_id.to_owned(),
                image: read_image(&path)?,
            });
        }
        Ok(Self { name, samples })
    }

    pub fn cycle(&self) -> impl Iterator<Item = &LabeledImage> {
        self.samples.iter().cycle()
    }
}

impl fmt::Display for ImageSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, count) = (self.name, self.samples.len());
        let bytes: usize = self.samples.iter().map(|sample| sample.image.data.len()).sum();
        write!(f, "{name} ({count} files of {} KB)", bytes / count / 1000)
    }
}

pub fn read_image(path: &Path) -> Result<pb::Image> {
    Ok(pb::Image { data: fs::read(path)?.into(), ..Default::default() })
}
