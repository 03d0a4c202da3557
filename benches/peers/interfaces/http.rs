//! Runs each operation through HTTP/1.1, on keep-alive connections.

use std::path::Path;
use std::{fs, thread};

use serde::Deserialize;
use ureq::Agent;

use super::{ImportRow, Operation, Result};
use crate::opencv::CONCURRENCY_PER_CORE;
use crate::{get_core_count, server};

const COLLECTION_PATH: &str = "collections/default";

pub struct HttpDriver {
    agent: Agent,
    url: String,
    bearer: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubjectPage {
    next_page_token: String,
}

impl HttpDriver {
    pub fn new(data_dir: &Path) -> Result<Self> {
        let key = fs::read_to_string(data_dir.join("admin.key"))?;
        let config = Agent::config_builder().proxy(None);
        let config = config.max_idle_connections_per_host(CONCURRENCY_PER_CORE * get_core_count());
        Ok(Self {
            agent: config.build().into(),
            url: server::read_server_url(data_dir).ok_or("the server has no address file")?,
            bearer: format!("Bearer {}", key.trim()),
        })
    }

    pub fn run_operation(&self, operation: Operation) -> Result {
        let subject_path = |id| format!("{COLLECTION_PATH}/subjects/{id}");
        let (method, path, image) = match operation {
            Operation::Import(rows) => return self.import_rows(rows),
            Operation::ListAll => return self.list_all_subjects(),
            Operation::Backup => return Err("HTTP has no backup route".into()),
            Operation::Enroll(id, photo) => ("POST", subject_path(id) + "/photos", Some(photo)),
            Operation::Identify(frame) => {
                ("POST", format!("{COLLECTION_PATH}/identify"), Some(frame))
            }
            Operation::Verify(id, frame) => ("POST", subject_path(id) + "/verify", Some(frame)),
            Operation::Show(id) => ("GET", subject_path(id), None),
            Operation::Edit(id) => ("PATCH", subject_path(id) + "?metadata.team=lab", None),
            Operation::Export(id) => ("GET", subject_path(id) + "/export", None),
            Operation::Erase(id) => ("DELETE", subject_path(id), None),
            Operation::Search(text) => {
                ("GET", format!("{COLLECTION_PATH}/subjects?query={text}"), None)
            }
            Operation::Audit => ("GET", "audit?page_size=100".into(), None),
        };
        self.send_request(method, &path, image)?;
        Ok(())
    }

    fn send_request(
        &self,
        method: &str,
        path: &str,
        image: Option<&Path>,
    ) -> std::result::Result<Vec<u8>, ureq::Error> {
        let body = image.map(fs::read).transpose()?.unwrap_or_default();
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}/v1/{path}", self.url))
            .header("authorization", &self.bearer);
        self.agent.run(request.body(body)?)?.body_mut().read_to_vec()
    }

    fn import_rows(&self, rows: &[ImportRow]) -> Result {
        let enroll_row = |(id, photo): &ImportRow| {
            let path = format!("{COLLECTION_PATH}/subjects/{id}/photos");
            match self.send_request("POST", &path, Some(photo)) {
                Ok(_) | Err(ureq::Error::StatusCode(400)) => Ok(()),
                Err(error) => Err(error),
            }
        };
        let shards = rows.chunks(rows.len().div_ceil(CONCURRENCY_PER_CORE * get_core_count()));
        thread::scope(|scope| {
            let senders =
                shards.map(|shard| scope.spawn(move || shard.iter().try_for_each(enroll_row)));
            for sender in senders.collect::<Vec<_>>() {
                sender.join().map_err(|_| "a sender panicked")??;
            }
            Ok(())
        })
    }

    fn list_all_subjects(&self) -> Result {
        let mut token = String::new();
        loop {
            let path = format!("{COLLECTION_PATH}/subjects?page_size=1000&page_token={token}");
            let page: SubjectPage =
                serde_json::from_slice(&self.send_request("GET", &path, None)?)?;
            token = page.next_page_token;
            if token.is_empty() {
                return Ok(());
            }
        }
    }
}
