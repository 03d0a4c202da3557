//! Runs each operation through gRPC, on one connection.

use futures_util::stream;
use nirmatch::client::{Client, list_subjects};
use nirmatch::pb;

use super::{Operation, Result};
use crate::image_set::read_image;
use crate::server::build_enroll_request;

pub struct GrpcDriver(pub Client);

/// Builds a request with these fields, and defaults for the others.
macro_rules! request {
    ($name:ident { $($field:ident: $value:expr),* }) => {
        pb::$name { $($field: $value.into(),)* ..Default::default() }
    };
}

impl GrpcDriver {
    pub async fn run_operation(&self, operation: Operation<'_>) -> Result {
        let mut client = self.0.clone();
        match operation {
            Operation::Import(rows) => {
                let items = rows.iter().map(|(id, photo)| {
                    let item = Some(build_enroll_request(id, &read_image(photo)?));
                    Ok(pb::BulkEnrollRequest { item })
                });
                let items = stream::iter(items.collect::<Result<Vec<_>>>()?);
                let mut responses = client.bulk_enroll(items).await?.into_inner();
                while responses.message().await?.is_some() {}
            }
            Operation::Enroll(id, photo) => {
                drop(client.enroll(build_enroll_request(id, &read_image(photo)?)).await?)
            }
            Operation::Identify(frame) => {
                let request = request!(IdentifyRequest { images: [read_image(frame)?] });
                client.identify(request).await?;
            }
            Operation::Verify(id, frame) => {
                let request =
                    request!(VerifyRequest { subject_id: id, images: [read_image(frame)?] });
                client.verify(request).await?;
            }
            Operation::Show(id) => {
                let request = request!(GetSubjectRequest { subject_id: id });
                client.get_subject(request).await?;
            }
            Operation::Edit(id) => {
                let entries = [("team".to_owned(), "lab".to_owned())];
                let request = request!(UpdateSubjectRequest { subject_id: id, metadata: entries });
                client.update_subject(request).await?;
            }
            Operation::Export(id) => {
                let request = request!(ExportSubjectRequest { subject_id: id });
                client.export_subject(request).await?;
            }
            Operation::Erase(id) => {
                let request = request!(DeleteSubjectRequest { subject_id: id });
                client.delete_subject(request).await?;
            }
            Operation::Search(text) => {
                let request = request!(ListSubjectsRequest { query: text });
                client.list_subjects(request).await?;
            }
            Operation::ListAll => {
                drop(list_subjects(&mut client, Default::default(), |_| true).await?)
            }
            Operation::Audit => {
                let request = request!(ListAuditEntriesRequest { page_size: 100_u32 });
                client.list_audit_entries(request).await?;
            }
            Operation::Backup => {
                let mut chunks = client.backup(pb::BackupRequest {}).await?.into_inner();
                while chunks.message().await?.is_some() {}
            }
        }
        Ok(())
    }
}
