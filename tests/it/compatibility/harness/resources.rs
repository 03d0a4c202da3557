//! Fixtures, models, faces and PostgreSQL. No other compatibility module uses `crate::support`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::fixtures;
use crate::support::postgres::Postgres;

/// Resolves `relative_path` against the repository root. The path must exist.
pub fn get_repository_path(relative_path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(relative_path);
    assert!(path.exists(), "this test needs {}", path.display());
    path
}

pub fn get_fixture_path(name: &str) -> PathBuf {
    get_repository_path(&format!("tests/fixtures/v1/{name}"))
}

/// Extracts a `.tar.gz` file into a new temporary directory.
pub fn extract_archive(archive_path: &Path) -> TempDir {
    let directory = TempDir::new().unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf"]).arg(archive_path);
    let status = tar.arg("-C").arg(directory.path()).status();
    assert!(status.expect("this test needs tar").success(), "{tar:?}");
    directory
}

/// Returns the directory of the built-in models, which are downloaded on first use.
pub fn fetch_models() -> PathBuf {
    fixtures::models_dir()
}

/// Reads a 92x112 PGM image of the ORL set. `subject_index` is below 20 and `image_index` below 4.
pub fn read_face(subject_index: usize, image_index: usize) -> Vec<u8> {
    let directory = fixtures::faces_dir();
    // Some of each subject's ten images are absent.
    let list_images = |subject_number| {
        let paths =
            (1..=10).map(|number| directory.join(format!("s{subject_number}/{number}.pgm")));
        Vec::from_iter(paths.filter(|path| path.exists()))
    };
    let mut subjects = (1..=40).map(list_images).filter(|paths| paths.len() >= 4);
    fs::read(&subjects.nth(subject_index).unwrap()[image_index]).unwrap()
}

/// Returns a valid PGM image without a face.
pub fn create_blank_image() -> Vec<u8> {
    [b"P5 64 64 255\n".as_slice(), &[128; 64 * 64]].concat()
}

/// An empty PostgreSQL database whose server stops on drop.
pub struct Database(Postgres);

impl Database {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        Self(runtime.block_on(Postgres::new()))
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Executes the output of `pg_dump`.
    pub fn load_dump(&self, dump_path: &Path) {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]);
        let output = psql.arg(dump_path).arg(self.url()).output();
        let output = output.expect("this test needs psql");
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{stderr}");
    }
}
