//! The output directory of a training run.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Error;
use super::cache::create_private_directory;
use crate::eval::{self, OutputFile};
use crate::model::download::SFACE_FILE;
use crate::model::{Bundle, Manifest};

pub(super) fn to_pretty_json(content: &impl Serialize) -> String {
    serde_json::to_string_pretty(content).expect("all map keys are strings")
}

/// A writable directory that contained no models when it was created.
pub struct OutputDirectory(PathBuf);

impl OutputDirectory {
    /// Creates the directory and checks that it is writable, so that a run fails before training.
    pub fn create(directory: &Path) -> Result<Self, Error> {
        if [Manifest::FILE_NAME, SFACE_FILE.name].iter().any(|name| directory.join(name).exists()) {
            return Err(Error::OutputNotEmpty(directory.into()));
        }
        // Weights can reveal the faces that they were trained on.
        create_private_directory(directory)?;
        OutputFile::new(&directory.join(Manifest::FILE_NAME))?;
        Ok(Self(directory.into()))
    }

    /// Writes `report.json` and `report.html`, and returns the path of the latter.
    pub fn write_report(&self, report: &impl Serialize, page: &str) -> Result<PathBuf, Error> {
        self.write_file("report.json", to_pretty_json(report).as_bytes())?;
        self.write_file("report.html", page.as_bytes())
    }

    /// Writes a bundle. The directory is a valid bundle only once all files are written.
    pub fn write_bundle(&self, bundle: &Bundle) -> Result<(), Error> {
        bundle
            .to_files()
            .iter()
            .try_for_each(|(name, content)| self.write_file(name, content).map(drop))
    }

    /// Writes one file and returns its path.
    pub fn write_file(&self, name: &str, content: &[u8]) -> Result<PathBuf, Error> {
        let path = self.0.join(name);
        let mut file = OutputFile::new(&path)?;
        file.write_all(content).map_err(eval::Error::for_file(&path))?;
        file.commit("")?;
        Ok(path)
    }
}
