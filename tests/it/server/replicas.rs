//! Real servers that share a PostgreSQL database.

use std::cell::{Cell, RefCell};
use std::fs;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nirmatch::model::download::YUNET_FILE;
use nirmatch::types::template::Metric;
use tempfile::TempDir;
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus;

use crate::server::reembedding::link_models;
use crate::support::cli::{CliRunner, run_and_assert_exit_code};
use crate::support::postgres::{PASSWORD, Postgres};
use crate::support::requests::{
    assert_status_code, build_enroll_request, build_identify_request, delete_subject,
    enroll_subject, get_subject, identify_subject_id, load_face, make_image_variant,
};
use crate::support::server::{Server, wait_until};
use crate::support::{fixtures, graphs};

async fn wait_for_health_status(server: &Server, status: ServingStatus) {
    let has_status = async || (server.check_health().await == Some(status)).then_some(());
    wait_until("a change of health", has_status).await;
}

/// Waits until Identify on `server` returns `expected_id` for the ORL subject.
async fn wait_for_identify_result(server: &Server, subject_number: u32, expected_id: Option<&str>) {
    wait_until("a write to reach a replica", async || {
        let response =
            server.client().identify(build_identify_request([load_face(subject_number, 0)])).await;
        let best_match = response.ok()?.into_inner().r#match;
        (best_match.map(|candidate| candidate.subject_id).as_deref() == expected_id).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn acknowledged_writes_survive_replica_kill_or_database_crash() {
    let mut postgres = Postgres::new().await;
    let start_replica = || postgres.replica_builder().start();
    let (mut first, second) = tokio::join!(start_replica(), start_replica());
    enroll_subject(&mut first.client(), "ada", [load_face(1, 0)]).await;

    let clients = RefCell::new([first.client(), second.client()]);
    // Each subject id, and whether it is enrolled after its last acknowledged write.
    let (acknowledged, is_done) = (RefCell::new(Vec::new()), Cell::new(false));
    let writers = (0..4_usize).map(async |writer| {
        for index in (0..).take_while(|_| !is_done.get()) {
            let (id, is_retained) = (format!("{writer}-{index}"), index % 3 > 0);
            let mut client = clients.borrow()[(writer + index) % 2].clone();
            let write = async {
                client.enroll(build_enroll_request(&id, [load_face(3, 0)])).await?;
                if !is_retained {
                    delete_subject(&mut client, &id).await?;
                }
                Ok::<_, Status>(())
            };
            if write.await.is_ok() {
                acknowledged.borrow_mut().push((id, is_retained));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    let wait_for_more_writes = async || {
        let target_count = acknowledged.borrow().len() + 12;
        let has_target_count = async || (acknowledged.borrow().len() >= target_count).then_some(());
        wait_until("more writes", has_target_count).await;
    };
    let inject_faults = async {
        wait_for_more_writes().await;
        first.kill();
        wait_for_more_writes().await;
        first.restart().await;
        clients.borrow_mut()[0] = first.client();
        wait_for_more_writes().await;

        postgres.crash();
        for server in [&first, &second] {
            wait_for_health_status(server, ServingStatus::NotServing).await;
            let result = server.client().identify(build_identify_request([load_face(1, 0)])).await;
            assert_status_code(result, Code::Unavailable);
        }
        postgres.start().await;
        for server in [&first, &second] {
            wait_for_health_status(server, ServingStatus::Serving).await;
        }
        wait_for_more_writes().await;
        is_done.set(true);
    };
    tokio::join!(join_all(writers), inject_faults);

    // A replica that has applied this write has applied all earlier ones.
    enroll_subject(&mut second.client(), "bo", [load_face(2, 0)]).await;
    let acknowledged = acknowledged.into_inner();
    for server in [&first, &second] {
        wait_for_identify_result(server, 2, Some("bo")).await;
        wait_for_identify_result(server, 1, Some("ada")).await;
        for (id, is_retained) in &acknowledged {
            let photo_count = get_subject(&mut server.client(), id).await;
            let photo_count =
                photo_count.map(|subject| subject.photos.len()).map_err(|status| status.code());
            assert_eq!(photo_count, if *is_retained { Ok(1) } else { Err(Code::NotFound) }, "{id}");
        }
        assert!(!server.read_log().contains(PASSWORD));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writes_propagate_between_replicas_with_different_models() {
    let (postgres, directory) = (Postgres::new().await, TempDir::new().unwrap());
    let old_replica = postgres.replica_builder().start().await;
    enroll_subject(&mut old_replica.client(), "ada", [load_face(1, 0)]).await;

    // This model gives the same scores as SFace, but its templates are incompatible with SFace's.
    let recognizer = fixtures::build_scaled_sface(|index| [1.0, -1.0][index % 2]);
    let (bundle, detector) =
        (directory.path().join("new"), fixtures::read_builtin_model(YUNET_FILE));
    fs::create_dir(&bundle).unwrap();
    graphs::create_bundle(&bundle, &detector, &recognizer, None, Metric::Cosine).unwrap();
    link_models(directory.path(), &bundle, None);
    let new_replica = postgres
        .replica_builder()
        .env("NIRMATCH_MODELS", bundle)
        .env("NIRMATCH_CALIBRATION", directory.path().join("calibration"));
    let new_replica = new_replica.start().await;
    assert_eq!(
        identify_subject_id(&mut new_replica.client(), load_face(1, 0)).await.unwrap(),
        "ada"
    );

    let mut max_latency = Duration::ZERO;
    for (subject_number, writer, reader) in
        [(2, &old_replica, &new_replica), (3, &new_replica, &old_replica)]
    {
        enroll_subject(&mut writer.client(), "guest", [load_face(subject_number, 0)]).await;
        let start = Instant::now();
        // `identify_subject_id` panics on any error, so this also checks continuous availability.
        let identify =
            async || identify_subject_id(&mut reader.client(), load_face(subject_number, 0)).await;
        assert_eq!(wait_until("the guest", identify).await, "guest");
        max_latency = max_latency.max(start.elapsed());

        delete_subject(&mut writer.client(), "guest").await.unwrap();
        let start = Instant::now();
        wait_for_identify_result(reader, subject_number, None).await;
        max_latency = max_latency.max(start.elapsed());
    }
    println!("the other replica's probes showed each write within {max_latency:.0?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn restore_under_running_replicas_preserves_erasures() {
    let (postgres, source) = tokio::join!(Postgres::new(), Server::start());
    let cli = CliRunner::new(source.data_dir());
    for name in ["ada", "bo"] {
        cli.run(&format!("enroll --id {name} {name}.pgm"), 0);
    }
    cli.run("backup monday", 0);
    let restore = || {
        let mut command = cli.build_command("restore monday --activate");
        command.env("NIRMATCH_DATABASE_URL", postgres.url());
        command.env("NIRMATCH_ENCRYPTION_KEY_FILE", postgres.ensure_key_file());
        run_and_assert_exit_code(&mut command, 0)
    };
    let (first, second) =
        tokio::join!(postgres.replica_builder().start(), postgres.replica_builder().start());
    restore();
    for server in [&first, &second] {
        wait_for_identify_result(server, 1, Some("ada")).await;
        wait_for_identify_result(server, 2, Some("bo")).await;
    }

    delete_subject(&mut first.client(), "bo").await.unwrap();
    assert!(restore().contains("1 subject skipped"));
    // A replica that has applied this write has applied the restore.
    enroll_subject(&mut second.client(), "cy", [load_face(3, 0)]).await;
    for server in [&first, &second] {
        wait_for_identify_result(server, 3, Some("cy")).await;
        let mut client = server.client();
        assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "ada");
        assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await, None);
        assert_eq!(get_subject(&mut client, "ada").await.unwrap().photos.len(), 1);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_first_enrollments_are_checked_for_consistency() {
    let postgres = Postgres::new().await;
    let (first, second) =
        tokio::join!(postgres.replica_builder().start(), postgres.replica_builder().start());
    let (mut lock_connection, mut monitor_connection) =
        (postgres.connect().await, postgres.connect().await);
    for (id, faces, expected_photo_count) in [
        ("two people", [load_face(1, 0), load_face(2, 0)], 1),
        ("one person", [load_face(3, 0), make_image_variant(3, 1)], 2),
    ] {
        // The lock blocks both writes until both replicas have read the subject as having no
        // photos.
        let lock_query = sqlx::raw_sql("BEGIN; SELECT 1 FROM counters FOR UPDATE");
        lock_query.execute(&mut lock_connection).await.unwrap();
        let release = async {
            wait_until("both enrollments to block on the lock", async || {
                let waiter_query = sqlx::query("SELECT 1 FROM pg_locks WHERE NOT granted OFFSET 1");
                waiter_query.fetch_optional(&mut monitor_connection).await.unwrap()
            })
            .await;
            sqlx::raw_sql("COMMIT").execute(&mut lock_connection).await.unwrap();
        };
        let calls = [&first, &second].into_iter().zip(faces);
        let calls = calls.map(async |(server, face)| {
            server.client().enroll(build_enroll_request(id, [face])).await
        });
        let (responses, ()) = tokio::join!(join_all(calls), release);

        let rejections = responses.into_iter().filter_map(Result::err);
        let codes: Vec<_> = rejections.map(|status| status.code()).collect();
        assert_eq!(codes, vec![Code::InvalidArgument; 2 - expected_photo_count]);
        let photo_count = wait_until("the subject", async || {
            let subject = get_subject(&mut first.client(), id).await.ok()?;
            (subject.photos.len() >= expected_photo_count).then_some(subject.photos.len())
        });
        assert_eq!(photo_count.await, expected_photo_count);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn database_url_error_omits_password() {
    let postgres = Postgres::new().await;
    let url = postgres.url();
    for (url, cause) in [
        (url.replace("@", "-staple@"), "authentication failed"),
        (url.replace(":5432", ":5433"), "cannot be reached"),
        (url.replace("postgres://", "mysql://"), "expected a URL"),
    ] {
        let server = postgres.replica_builder().env("NIRMATCH_DATABASE_URL", url);
        let log = server.expect_startup_failure().await;
        assert!(log.contains(cause) && !log.contains(PASSWORD), "{log}");
    }
}
