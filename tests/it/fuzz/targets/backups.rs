//! Fuzz target for backups, from restoring the file to using the gallery.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use nirmatch::gallery::{
    ApiKeyPermissions, CollectionSettings, DEFAULT_COLLECTION, Enrollment, Gallery, GalleryOptions,
    NewPhoto, RestoreMode, RiskOverrides, Role, SubjectFilter, TermsChange, restore_backup,
};
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::{EmbeddingSpace, Metric, Template};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::FuzzTarget;

/// Sizes of the file signature, a block's header and a block's digest.
const SIGNATURE_BYTES: usize = 16;
const BLOCK_HEADER_BYTES: usize = 9;
const DIGEST_BYTES: usize = 32;
/// Offset of the first record block, after a header block that holds only the format version.
const RECORDS_OFFSET: usize = SIGNATURE_BYTES + BLOCK_HEADER_BYTES + 4 + DIGEST_BYTES;

/// The input is a whole file, or a record block that gets a valid checksum and either replaces or
/// follows the seed's records.
pub fn build_backup_target() -> FuzzTarget {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let file = runtime.block_on(create_seed_backup());
    let records = file[RECORDS_OFFSET + BLOCK_HEADER_BYTES..file.len() - DIGEST_BYTES].to_vec();
    assert_eq!(frame_blocks(&file, &[&records]), file);
    let seed_inputs = vec![file.clone(), records.clone(), records.clone()];
    FuzzTarget::with_cases(seed_inputs, move |case, input| {
        let file = match case {
            0 => input.to_vec(),
            1 => frame_blocks(&file, &[input]),
            _ => frame_blocks(&file, &[&records, input]),
        };
        runtime.block_on(restore_and_use(&file))
    })
}

/// Returns the header of `seed_file` followed by `blocks`, with valid lengths and digests.
fn frame_blocks(seed_file: &[u8], blocks: &[&[u8]]) -> Vec<u8> {
    let mut file = seed_file[..RECORDS_OFFSET].to_vec();
    for (block_number, block) in (1..).zip(blocks) {
        let (start, length) = (file.len() - DIGEST_BYTES, block.len() as u32);
        file.push(if block_number == blocks.len() { 2 } else { 1 });
        file.extend([length, !length].map(u32::to_le_bytes).as_flattened());
        file.extend(*block);
        file.extend(Sha256::digest(&file[start..]));
    }
    file
}

fn build_template(offset: f32) -> Template {
    Template::new_normalized(vec![1.0, offset, 0.0, -1.0])
}

async fn open_gallery(directory: &Path) -> Gallery {
    let space = EmbeddingSpace { id: "a".into(), dimension: 4, metric: Metric::Cosine };
    Gallery::open(directory, space).await.unwrap()
}

async fn create_backup(gallery: &Gallery) -> Vec<u8> {
    let (mut backup, mut file) = (gallery.start_backup().await.unwrap(), Vec::new());
    while let Some(block) = backup.read_next_block().await.unwrap() {
        file.extend(block);
    }
    file
}

/// Creates a backup that contains each record type.
async fn create_seed_backup() -> Vec<u8> {
    let directory = TempDir::new().unwrap();
    let gallery = open_gallery(directory.path()).await;
    let settings = CollectionSettings {
        risks: RiskOverrides { verify: Some(1e-5), identify: Some(0.1) },
        retention: Some(Duration::from_secs(1 << 30)),
    };
    gallery.create_collection("c", settings).await.unwrap();
    for (collection, id) in [("c", "a"), ("c", "b"), ("c", "c"), (DEFAULT_COLLECTION, "a")] {
        let build_photo = |spectrum: Spectrum| NewPhoto {
            id: (spectrum as u8).to_string(),
            spectrum,
            crop: vec![1],
            template: build_template(f32::from(spectrum as u8)),
            auxiliary_template: (spectrum == Spectrum::Nir).then(|| vec![2]),
        };
        let enrollment = Enrollment {
            arrival_time: gallery.mark_arrival(),
            collection: collection.into(),
            subject_id: id.into(),
            metadata: [("k".into(), "v".into())].into(),
            terms: TermsChange {
                add_groups: (id == "b").then(|| "g".into()).into_iter().collect(),
                ..TermsChange::default()
            },
            photos: Spectrum::ALL.map(build_photo).into(),
        };
        gallery.enroll(enrollment).await.unwrap();
    }
    gallery.delete_subject("c", "c").await.unwrap();
    let permissions = ApiKeyPermissions {
        name: "k".into(),
        role: Role::Match,
        collections: Vec::new(),
        group: None,
        verify_only: false,
        calls_per_minute: None,
    };
    gallery.api_keys().create([1; 32], permissions).await.unwrap();
    let file = create_backup(&gallery).await;
    gallery.close().await;
    file
}

/// Returns whether `file` restores. If so, the gallery must open, list, search and back up.
async fn restore_and_use(file: &[u8]) -> bool {
    let (directory, options) = (TempDir::new().unwrap(), GalleryOptions::default());
    let restored = restore_backup(file, directory.path(), &options, RestoreMode::default());
    if restored.await.is_err() {
        return false;
    }
    let gallery = open_gallery(directory.path()).await;
    for collection in gallery.list_collections().unwrap() {
        let mut risks = collection.risks.verify.iter().chain(&collection.risks.identify);
        assert!(risks.all(|risk| RiskOverrides::RANGE.contains(risk)));
        let (name, filter) = (&collection.name, SubjectFilter::default());
        let page = gallery.list_subjects(name, &filter, "", 100).await.unwrap();
        let ids = page.subjects.iter().map(|subject| &subject.id).collect::<BTreeSet<_>>();
        assert_eq!(ids.len(), page.subjects.len(), "duplicate subject id");
        if let Ok(view) = gallery.get_view(name) {
            let candidates = view.search_top_k(&build_template(0.5), 10);
            let mut candidates = candidates.visible.iter().chain(&candidates.nir);
            assert!(
                candidates.all(|candidate| candidate.score.abs() < 1.01),
                "a score is out of range"
            );
        }
        // An expired subject may be erased at any time, so the export may fail.
        for id in ids {
            let _ = gallery.export_subject(name, id).await;
        }
    }
    create_backup(&gallery).await;
    gallery.close().await;
    true
}
