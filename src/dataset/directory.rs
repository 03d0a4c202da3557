//! Reads a folder with one folder, or one photo, for each person.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::{EnrollmentList, Error, IncompleteEntry};

/// Formats that the server cannot read are listed too, so that they are refused by name and not
/// passed over.
const PHOTO_EXTENSIONS: [&str; 17] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif", "pbm", "pgm", "ppm",
    "pnm", "heic", "heif", "avif",
];

/// What file managers, archivers and network drives leave behind, apart from hidden files.
const SYSTEM_FILE_NAMES: [&str; 4] = ["thumbs.db", "desktop.ini", "__macosx", "@eadir"];

/// How cameras and phones start the names that they give, before a number.
const CAMERA_PREFIXES: [&str; 7] = ["img", "dsc", "dscn", "dscf", "pxl", "image", "photo"];

pub fn read_directory(root: &Path) -> Result<EnrollmentList, Error> {
    let mut roster = EnrollmentList::default();
    let DirectoryListing {
        photos,
        directories: folders,
    } = list_directory(root, &mut roster.ignored_files)?;
    if let (Some(photo), Some(folder)) = (photos.first(), folders.first()) {
        let (photo, folder) = (photo.display(), folder.display());
        let problem = format!(
            "it holds both photos ({photo}) and folders ({folder}), so it is unclear which name \
             people; keep one folder a person or one photo a person, or list the photos in a CSV file"
        );
        return Err(Error::invalid_input(root, problem));
    }

    for folder in folders {
        let id = parse_subject_id(&folder, folder.file_name())?;
        let photos = list_subject_photos(&folder, &mut roster.ignored_files)?;
        if photos.is_empty() {
            roster.incomplete_entries.push(IncompleteEntry {
                id: id.to_owned(),
                source: folder.display().to_string(),
                reason: "the folder holds no photo",
            });
        } else {
            roster.add_subject(id, photos);
        }
    }

    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for photo in &photos {
        let id = parse_subject_id(photo, photo.file_stem())?;
        if is_camera_file_name(id) {
            let problem = "a camera gave this name, which says nothing of who it shows; name each \
                           photo after its person, or pass --id NAME if all show one person";
            return Err(Error::invalid_input(photo, problem));
        }
        by_id.entry(id).or_default().push(photo.clone());
    }
    for (id, photos) in by_id {
        roster.add_subject(id, photos);
    }
    Ok(roster)
}

pub fn list_subject_photos(
    folder: &Path,
    ignored: &mut Vec<PathBuf>,
) -> Result<Vec<PathBuf>, Error> {
    let listing = list_directory(folder, ignored)?;
    let Some(inner) = listing.directories.first() else {
        return Ok(listing.photos);
    };
    let problem = format!(
        "it should hold one person's photos, but holds the folder {}, so it may be a group of \
         people; enrol each group by itself, or list the photos in a CSV file",
        inner.display()
    );
    Err(Error::invalid_input(folder, problem))
}

pub fn has_image_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    (PHOTO_EXTENSIONS.iter()).any(|known| extension.eq_ignore_ascii_case(known))
}

#[derive(Default)]
struct DirectoryListing {
    photos: Vec<PathBuf>,
    directories: Vec<PathBuf>,
}

/// The photos and folders in `folder`, by name. Other files are added to `ignored`.
fn list_directory(folder: &Path, ignored: &mut Vec<PathBuf>) -> Result<DirectoryListing, Error> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(Error::map_read_error(folder))?;
    paths.retain(|path: &PathBuf| !is_hidden_or_system_file(path.file_name().unwrap_or_default()));
    paths.sort();

    let mut listing = DirectoryListing::default();
    for path in paths {
        if path.is_dir() {
            listing.directories.push(path);
        } else if has_image_extension(&path) {
            listing.photos.push(path);
        } else {
            ignored.push(path);
        }
    }
    Ok(listing)
}

fn is_hidden_or_system_file(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
        || (SYSTEM_FILE_NAMES.iter()).any(|litter| name.eq_ignore_ascii_case(litter))
}

fn is_camera_file_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CAMERA_PREFIXES
        .iter()
        .filter_map(|prefix| name.strip_prefix(prefix))
        .map(|rest| rest.trim_start_matches(['_', '-', ' ']))
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// A lossy conversion could give two people the same id.
fn parse_subject_id<'a>(path: &Path, name: Option<&'a OsStr>) -> Result<&'a str, Error> {
    name.and_then(OsStr::to_str).ok_or_else(|| {
        Error::invalid_input(path, "its name is not UTF-8, so it is no id; rename it")
    })
}
