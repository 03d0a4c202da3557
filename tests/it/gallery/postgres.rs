//! Protection of biometric data in PostgreSQL: TLS in transit and encryption at rest.

use std::fs;

use nirmatch::gallery::{CollectionSettings, DataDirectory, Error, Gallery};

use super::canaries::{self, CanaryField, build_canary_enrollment};
use super::{DEFAULT_COLLECTION, TestDatabase, build_space, enroll_range, open_gallery};
use crate::support::postgres::{PASSWORD, Postgres};

/// Opens the gallery as if `host` were remote. `hostaddr` keeps the connection on loopback.
async fn open_with_host(
    database: &mut TestDatabase,
    host: &str,
    parameters: &str,
) -> Result<Gallery, Error> {
    let url = database.postgres.as_ref().unwrap().url_for_host(host);
    let url = format!("{url}?hostaddr=127.0.0.1&{parameters}");
    database.options.database_url = Some(url.parse().unwrap());
    database.try_open("a").await
}

#[track_caller]
fn assert_open_fails(result: Result<Gallery, Error>, substrings: &[&str]) {
    let message = result.err().expect("expected the open to fail").to_string();
    let has_substrings = substrings.iter().all(|substring| message.contains(substring));
    assert!(has_substrings && !message.contains(PASSWORD), "{message}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn remote_host_requires_verified_tls_by_default() {
    let mut database = TestDatabase::postgres().await;
    database.postgres.as_mut().unwrap().listen_on_tcp(None).await;
    let plaintext_result = open_with_host(&mut database, "db.test", "").await;
    assert_open_fails(plaintext_result, &["does not support TLS", "sslmode=disable"]);
    for (host, parameters) in [("db.test", "sslmode=disable"), ("localhost", "")] {
        let gallery = open_with_host(&mut database, host, parameters).await;
        gallery.unwrap().close().await;
    }

    let certified_key = rcgen::generate_simple_self_signed(["db.test".to_owned()]).unwrap();
    let postgres = database.postgres.as_mut().unwrap();
    let identity = [certified_key.cert.pem(), certified_key.signing_key.serialize_pem()];
    postgres.listen_on_tcp(Some(identity)).await;
    let (ca_file, mut connection) = (postgres.directory().join("ca.crt"), postgres.connect().await);
    let ca_parameter = format!("sslrootcert={}", ca_file.display());
    assert_open_fails(open_with_host(&mut database, "db.test", &ca_parameter).await, &["ca.crt"]);
    fs::write(ca_file, certified_key.cert.pem()).unwrap();
    let untrusted_result = open_with_host(&mut database, "db.test", "").await;
    assert_open_fails(untrusted_result, &["UnknownIssuer", "sslrootcert"]);
    let wrong_name_result = open_with_host(&mut database, "other.test", &ca_parameter).await;
    assert_open_fails(wrong_name_result, &["not valid for name", "its host name"]);

    let gallery = open_with_host(&mut database, "db.test", &ca_parameter).await.unwrap();
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..1).await;
    gallery.get_subject(DEFAULT_COLLECTION, "0").await.unwrap();
    let all_tls_query = sqlx::query_scalar(
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
         WHERE client_addr IS NOT NULL",
    );
    assert_eq!(all_tls_query.fetch_one(&mut connection).await.ok(), Some(true));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_configured_root_certificate_is_trusted() {
    let generate_identity =
        || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (identity, unrelated) = (generate_identity(), generate_identity());
    let mut postgres = Postgres::new().await;
    postgres.listen_on_tcp(Some([identity.cert.pem(), identity.signing_key.serialize_pem()])).await;
    let [signing_root, unrelated_root] =
        [("signing", identity), ("unrelated", unrelated)].map(|(name, root)| {
            let path = postgres.directory().join(name);
            fs::write(&path, root.cert.pem()).unwrap();
            path.display().to_string()
        });
    let build_replica = |parameters: &str| {
        let url = format!("{}?hostaddr=127.0.0.1&{parameters}", postgres.url_for_host("localhost"));
        // The system's roots would accept the server.
        postgres
            .replica_builder()
            .env("NIRMATCH_DATABASE_URL", url)
            .env("SSL_CERT_FILE", &signing_root)
    };
    for replica in [
        build_replica(&format!("sslmode=require&sslrootcert={unrelated_root}")),
        build_replica(&format!("sslmode=verify-ca&sslrootcert={unrelated_root}")),
        build_replica("").env("PGSSLROOTCERT", &unrelated_root),
    ] {
        let log = replica.expect_startup_failure().await;
        assert!(log.contains("invalid peer certificate") && !log.contains(PASSWORD), "{log}");
    }
    for root in [&signing_root, "system"] {
        let parameters =
            format!("sslmode=require&sslrootcert={root}&target_session_attrs=read-write");
        build_replica(&parameters).start().await.stop().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn database_files_contain_no_plaintext_personal_data() {
    let mut database = TestDatabase::postgres().await;
    let key_file = database.options.encryption_key_file.take();
    assert_open_fails(database.try_open("a").await, &["encryption_key_file"]);

    database.options.encryption_key_file = key_file;
    let gallery = database.open().await;
    // Collection names are not encrypted, so this canary is a positive control for the scan.
    let name = canaries::build_canary(99, CanaryField::Id);
    let created = gallery.create_collection(&name, CollectionSettings::default());
    created.await.unwrap();
    for index in 0..20 {
        let enrollment = build_canary_enrollment(&gallery, &name, index);
        gallery.enroll(enrollment).await.unwrap();
    }
    gallery.delete_subject(&name, &canaries::build_canary_id(0)).await.unwrap();
    gallery.close().await;
    database.execute_sql("CHECKPOINT").await;
    let postgres = database.postgres.as_mut().unwrap();
    postgres.crash();
    let canaries = canaries::find_canaries(&postgres.directory().join("data"));
    assert_eq!(canaries, [(99, CanaryField::Id)].into());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn leftover_sqlite_gallery_prevents_postgres_open() {
    let database = TestDatabase::postgres().await;
    open_gallery(&database.data_dir()).await.close().await;
    let directory = DataDirectory::lock_directory(&database.data_dir()).unwrap();
    let opened = Gallery::open_with_options(directory, build_space("a"), &database.options).await;
    assert_open_fails(opened, &["gallery.db", "nirmatch backup"]);
}
