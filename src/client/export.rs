//! Exports all data stored for one subject.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::{Client, Error, list_audit_entries};
use crate::pb;
use crate::util::atomic_file::AtomicFile;

/// Fetches the export, including every page of its audit entries.
pub async fn fetch_export(
    client: &mut Client,
    request: pb::ExportSubjectRequest,
) -> Result<pb::ExportSubjectResponse, Error> {
    let mut export = client.export_subject(request.clone()).await?.into_inner();
    if !export.next_page_token.is_empty() {
        let audit_request = pb::ListAuditEntriesRequest {
            collection: request.collection,
            subject_id: request.subject_id,
            page_token: std::mem::take(&mut export.next_page_token),
            ..Default::default()
        };
        let remaining = list_audit_entries(client, audit_request, u32::MAX).await?;
        export.audit_entries.extend(remaining.entries);
    }
    Ok(export)
}

/// Writes `json` as `subject.json`, and each crop as a JPEG file, to a new `directory` with mode
/// 0700. No file is visible until all are written.
pub fn save_export(
    export: &pb::ExportSubjectResponse,
    json: &str,
    directory: &Path,
) -> Result<(), Error> {
    let to_error = |cause| Error::Export(directory.to_owned(), cause);
    // An existing directory could contain another subject's export, which would be disclosed too.
    DirBuilder::new().mode(0o700).create(directory).map_err(to_error)?;
    write_files(export, json, directory).map_err(|cause| {
        let _ = fs::remove_dir_all(directory);
        to_error(cause)
    })
}

fn write_files(export: &pb::ExportSubjectResponse, json: &str, directory: &Path) -> io::Result<()> {
    let write_file = |name: &str, content: &[u8]| {
        let mut file = AtomicFile::create(&directory.join(name), 0o600)?;
        file.write_all(content).map(|()| file)
    };
    let crops = export.photos.iter().filter_map(|photo| photo.crop.as_ref());
    let mut files = Vec::new();
    for (crop, number) in crops.zip(1..) {
        files.push(write_file(&format!("photo-{number}.jpg"), &crop.jpeg)?);
    }
    // Persisted last, so that its presence marks the export as complete.
    files.push(write_file("subject.json", json.as_bytes())?);
    files.into_iter().try_for_each(AtomicFile::persist_new)
}
