//! Re-embedding of the gallery when the server restarts with different models.

use std::fs;
use std::path::{Path, PathBuf};

use nirmatch::model::Bundle;
use nirmatch::model::download::YUNET_FILE;
use nirmatch::pb;
use nirmatch::types::template::Metric;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};
use tempfile::TempDir;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::support::eval_cli::{self, COMPLETE_SUBJECTS};
use crate::support::pipeline::build_calibration_json;
use crate::support::requests::{
    delete_subject, enroll_subject, get_subject, identify_subject_id, load_face, make_image_variant,
};
use crate::support::server::{Server, wait_until};
use crate::support::{fixtures, graphs};

/// A server whose models and calibration can be changed between restarts.
struct SwitchableServer {
    directory: TempDir,
    server: Server,
    /// Length in bytes of the log that earlier runs wrote.
    log_offset: usize,
}

impl SwitchableServer {
    /// Starts with the built-in models.
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        link_models(directory.path(), &fixtures::models_dir(), None);
        let server = Server::builder()
            .env("NIRMATCH_MODELS", directory.path().join("models"))
            .env("NIRMATCH_CALIBRATION", directory.path().join("calibration"))
            .env("NIRMATCH_WORKERS", "1");
        Self { server: server.start().await, directory, log_offset: 0 }
    }

    /// Kills the server and configures its next run to use `models`.
    fn kill_and_switch_models(&mut self, models: &Path, calibration: Option<String>) {
        self.server.kill();
        self.log_offset = self.server.read_log().len();
        link_models(self.directory.path(), models, calibration);
    }

    /// Restarts with `models`, and returns the number of re-embedded photos.
    async fn restart_with_models(&mut self, models: &Path, calibration: Option<String>) -> u32 {
        self.kill_and_switch_models(models, calibration);
        self.server.restart().await;
        self.find_logged_number("embedded the stored photos done=").unwrap_or(0)
    }

    /// Returns the number after the last `label` in the current run's log.
    fn find_logged_number(&self, label: &str) -> Option<u32> {
        let log = self.server.read_log();
        let (_, rest) = log[self.log_offset..].rsplit_once(label)?;
        rest.split_whitespace().next()?.parse().ok()
    }

    /// Writes an SFace bundle whose output `i` is multiplied by `factor(i)`.
    fn write_scaled_bundle(
        &self,
        name: &str,
        metric: Metric,
        factor: impl Fn(usize) -> f32,
    ) -> PathBuf {
        let directory = self.directory.path().join(name);
        let (detector, recognizer) =
            (fixtures::read_builtin_model(YUNET_FILE), fixtures::build_scaled_sface(factor));
        fs::create_dir(&directory).unwrap();
        graphs::create_bundle(&directory, &detector, &recognizer, None, metric).unwrap();
        directory
    }

    async fn get_verify_score(&self, id: &str, image: pb::Image) -> f32 {
        let request =
            pb::VerifyRequest { subject_id: id.into(), images: vec![image], ..Default::default() };
        let response = self.server.client().verify(request).await;
        response.unwrap().into_inner().score
    }
}

/// Links `models` into `directory` and writes `calibration`, which defaults to the built-in
/// calibration with the key of `models`.
pub fn link_models(directory: &Path, models: &Path, calibration: Option<String>) {
    let calibration =
        calibration.unwrap_or_else(|| build_calibration_json(&Bundle::open(models).unwrap()));
    fs::write(directory.join("calibration"), calibration).unwrap();
    let _ = fs::remove_file(directory.join("models"));
    std::os::unix::fs::symlink(models, directory.join("models")).unwrap();
}

#[tokio::test]
async fn reembedding_resumes_after_kill() {
    let mut fixture = SwitchableServer::start().await;
    for subject in 1..=3 {
        for variants in [0..16, 16..32] {
            let photos = variants.map(|variant| make_image_variant(subject, variant));
            enroll_subject(&mut fixture.server.client(), &subject.to_string(), photos).await;
        }
    }
    enroll_subject(&mut fixture.server.client(), "early", [load_face(5, 0)]).await;
    let builtin_score = fixture.get_verify_score("early", load_face(5, 1)).await;

    // On a stalled machine, re-embedding can finish before the kill, so retry with a new bundle.
    let mut interrupted = None;
    for attempt in 2..7 {
        let factor = |output: usize| 1.0 + 0.1 * (output % attempt) as f32;
        let changed = fixture.write_scaled_bundle(&attempt.to_string(), Metric::Cosine, factor);
        fixture.kill_and_switch_models(&changed, None);
        fixture.server.respawn();
        fixture.server.wait_until_listening().await;
        wait_until("progress", async || fixture.find_logged_number("seconds_left=")).await;
        let health = fixture.server.check_health().await;
        fixture.server.kill();
        assert_eq!(fixture.find_logged_number("total="), Some(97));
        if fixture.find_logged_number("embedded the stored photos done=").is_none() {
            assert_eq!(health, Some(ServingStatus::NotServing));
            interrupted = Some(changed);
            break;
        }
    }
    let embedded_count = fixture.restart_with_models(&interrupted.unwrap(), None).await;
    assert!(embedded_count <= 97 - 64, "{embedded_count}");
    let mut client = fixture.server.client();
    for subject in 1..=3 {
        let actual = identify_subject_id(&mut client, load_face(subject, 0)).await;
        assert_eq!(actual, Some(subject.to_string()));
    }
    // A re-embedded template equals the template of a new enrollment of the same photo.
    enroll_subject(&mut client, "late", [load_face(5, 0)]).await;
    let changed_score = fixture.get_verify_score("early", load_face(5, 1)).await;
    assert_eq!(fixture.get_verify_score("late", load_face(5, 1)).await, changed_score);
    assert_ne!(changed_score, builtin_score);
    delete_subject(&mut client, "2").await.unwrap();

    assert_eq!(fixture.restart_with_models(&fixtures::models_dir(), None).await, 1);
    for id in ["early", "late"] {
        assert_eq!(fixture.get_verify_score(id, load_face(5, 1)).await, builtin_score);
    }
    let mut client = fixture.server.client();
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "1");
    assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await, None);
    assert!(get_subject(&mut client, "2").await.is_err());
}

#[tokio::test]
async fn corrupt_crop_excludes_only_its_photo() {
    let mut fixture = SwitchableServer::start().await;
    for (subject, id) in [(1, "ada"), (2, "bo"), (3, "cy")] {
        enroll_subject(&mut fixture.server.client(), id, [load_face(subject, 0)]).await;
    }
    enroll_subject(&mut fixture.server.client(), "bo", [make_image_variant(2, 1)]).await;
    fixture.server.stop().await;
    // The first value is an invalid cell. The second is a valid cell with an invalid 1-byte crop.
    let file = SqliteConnectOptions::new().filename(fixture.server.data_dir().join("gallery.db"));
    let mut db = file.connect().await.unwrap();
    for (index, cell) in [vec![9], vec![1, 1, 0, 0, 0, 7]].into_iter().enumerate() {
        let query = "UPDATE crop_cells SET data = $1
            WHERE key = (SELECT crop_cell FROM photos ORDER BY key LIMIT 1 OFFSET $2)";
        let query = sqlx::query(query).bind(cell).bind(index as i64);
        assert_eq!(query.execute(&mut db).await.unwrap().rows_affected(), 1);
    }
    db.close().await.unwrap();

    let changed = fixture
        .write_scaled_bundle("new", Metric::Cosine, |output| 1.0 + 0.1 * (output % 2) as f32);
    fixture.restart_with_models(&changed, None).await;
    let mut client = fixture.server.client();
    for (subject, id) in [(1, None), (2, Some("bo")), (3, Some("cy"))] {
        assert_eq!(identify_subject_id(&mut client, load_face(subject, 0)).await.as_deref(), id);
    }
    let audit = client.list_audit_entries(pb::ListAuditEntriesRequest::default());
    let mut entries = audit.await.unwrap().into_inner().entries;
    entries.retain(|entry| entry.action() == pb::Action::DamagedPhoto);
    assert!(entries.iter().map(|entry| &entry.subject_id).eq(["bo", "ada"]));
}

#[tokio::test]
async fn nir_net_change_does_not_reembed() {
    let (mut fixture, negated) = (SwitchableServer::start().await, TempDir::new().unwrap());
    enroll_subject(&mut fixture.server.client(), "ada", [load_face(1, 0)]).await;
    fixtures::write_bundle_with_negated_nir(negated.path(), None);
    assert_eq!(fixture.restart_with_models(negated.path(), None).await, 0);
    assert!(fixture.get_verify_score("ada", load_face(1, 0)).await < -0.9);
}

#[tokio::test]
async fn distance_metric_bundles_work_end_to_end() {
    let mut fixture = SwitchableServer::start().await;
    enroll_subject(&mut fixture.server.client(), "ada", [load_face(1, 0)]).await;
    let directory = fixture.directory.path().to_owned();
    eval_cli::write_image_list(directory.join("all.txt"), &COMPLETE_SUBJECTS, 1..2);
    eval_cli::write_image_list(directory.join("few.txt"), &COMPLETE_SUBJECTS[..4], 1..3);
    let mut scores = Vec::new();
    for (metric, new_subject) in [(Metric::L2, 2), (Metric::L1, 3)] {
        let models = fixture.write_scaled_bundle(&metric.to_string(), metric, |_| 1.0 / 12.0);
        let evaluate = format!("eval --models {metric} --gallery few.txt --probes few.txt");
        let evaluate = format!("{evaluate} --calibration fitted");
        if metric == Metric::L1 {
            eval_cli::assert_command_fails(&directory, &evaluate, "made for other models");
        }
        let calibrate = format!("calibrate --models {metric} --visible all.txt --nir all.txt");
        eval_cli::run_and_get_stdout(&directory, &format!("{calibrate} --out fitted"));
        let report = eval_cli::run_and_parse_json(&directory, &evaluate);
        assert_eq!(report["cmc"][0], 1.0, "{report}");

        // The metric is part of the embedding space, so all enrolled subjects are re-embedded.
        let calibration = fs::read_to_string(directory.join("fitted")).ok();
        assert_eq!(fixture.restart_with_models(&models, calibration).await, new_subject - 1);
        let mut client = fixture.server.client();
        let id = new_subject.to_string();
        enroll_subject(&mut client, &id, [load_face(new_subject, 0)]).await;
        assert_eq!(identify_subject_id(&mut client, load_face(new_subject, 0)).await, Some(id));
        assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "ada");
        assert_eq!(identify_subject_id(&mut client, load_face(5, 0)).await, None);
        scores.push(fixture.get_verify_score("ada", load_face(1, 1)).await);
    }
    assert!(scores[0] != scores[1] && (scores[0] - scores[1]).abs() < 0.1);
}
