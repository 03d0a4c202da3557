//! Configuration loading: precedence, path resolution and error messages.

use std::fs;
use std::path::Path;

use nirmatch::config::{Config, ConfigSources, DEFAULTS_TOML};
use nirmatch::model::ModelSource;
use nirmatch::model::registry::DEFAULT_PRESET;
use nirmatch::model::{DeviceChoice, Precision};
use tempfile::TempDir;

use crate::support::cli::{CliRunner, run_and_assert_exit_code};

fn build_sources(
    file: &str,
    environment: &[(&str, &str)],
    flags: &[(&'static str, &str)],
) -> (ConfigSources, TempDir) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("site.toml");
    fs::write(&path, file).unwrap();
    let sources = ConfigSources {
        file: Some(path),
        environment: environment.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        flags: flags.iter().map(|&(key, text)| (key, text.to_owned())).collect(),
    };
    (sources, directory)
}

fn get_load_error(sources: &ConfigSources) -> String {
    Config::load_for_server(sources).unwrap_err().to_string()
}

#[test]
fn defaults_are_secure_valid_toml() {
    let config = Config::load_for_server(&ConfigSources::default()).unwrap();
    assert_eq!(config.listen.to_string(), "127.0.0.1:50051");
    assert!(!config.tls_by_proxy);
    assert!(config.data_dir.is_absolute() && config.data_dir.ends_with("nirmatch"));
    assert_eq!(config.models, ModelSource::Preset(DEFAULT_PRESET));
    assert_eq!(config.device, DeviceChoice::Auto);
    assert_eq!(config.precision, Precision::Int8);
    assert!(config.workers >= 1 && config.queue >= 32);

    let (default_sources, _directory) = build_sources(DEFAULTS_TOML, &[], &[]);
    assert_eq!(Config::load(&default_sources).unwrap(), config);
}

#[test]
fn precedence_is_flags_then_environment_then_file() {
    let (sources, _directory) = build_sources(
        "queue = 1\nworkers = 1\ndrain_seconds = 1\ndevice = 'CPU'",
        &[
            ("NIRMATCH_QUEUE", "2"),
            ("NIRMATCH_WORKERS", "2"),
            ("NIRMATCH_DEVICE", ""),
            ("NIRMATCH_KEY", "not a setting"),
            ("NIRMATCH_SERVER", "not a setting"),
            ("NIRMATCH_CONFIG", "not a setting"),
            ("DRAIN_SECONDS", "someone else's"),
        ],
        &[("workers", "3"), ("listen", "localhost:0")],
    );
    let config = Config::load(&sources).unwrap();
    let actual = (config.drain_seconds, config.queue, config.workers);
    assert_eq!(actual, (1, 2, 3));
    assert_eq!(config.device, DeviceChoice::Cpu);
    assert_eq!(config.listen.to_string(), "127.0.0.1:0");
}

#[test]
fn relative_paths_resolve_against_config_directory() {
    let (sources, directory) = build_sources(
        "data_dir = 'data'\ncache_dir = '~/cache'\ncalibration = '/site.json'",
        &[("NIRMATCH_MODELS", "bundle")],
        &[],
    );
    let config = Config::load(&sources).unwrap();
    assert_eq!(config.data_dir, directory.path().join("data"));
    assert_eq!(config.cache_dir, dirs::home_dir().unwrap().join("cache"));
    assert_eq!(config.calibration.unwrap(), Path::new("/site.json"));
    assert_eq!(config.models, ModelSource::Directory("bundle".into()));
}

#[test]
fn load_error_lists_each_problem_with_its_source() {
    let (sources, directory) = build_sources(
        "wokers = 2\nqueue = 1.5\nrequest_memory_mib = 63\n[server]\nlog = 'info'",
        &[
            ("NIRMATCH_QUEUE", "8"),
            ("NIRMATCH_TLS_BY_PROXY", "perhaps"),
            ("NIRMATCH_API_KEY", "a secret"),
        ],
        &[("device", "gpu"), ("listen", "0.0.0.0:1")],
    );
    let file = directory.path().join("site.toml").display().to_string();
    let message = get_load_error(&sources);
    for expected in [
        &format!("wokers in {file} is not a setting; did you mean workers?"),
        &format!("queue in {file} is \"1.5\": expected an integer"),
        &format!("request_memory_mib in {file} is \"63\": expected an integer from 64"),
        &format!("server in {file} is a section"),
        "NIRMATCH_TLS_BY_PROXY is \"perhaps\": expected true or false",
        "NIRMATCH_API_KEY is not a setting",
        "--device is \"gpu\"",
        "--listen is \"0.0.0.0:1\": other machines could reach",
    ] {
        assert!(message.contains(expected), "{expected} in {message}");
    }
    assert!(!message.contains("a secret"), "{message}");
}

#[test]
fn missing_or_invalid_config_file_is_rejected() {
    let (mut sources, directory) =
        build_sources("database_url = postgres://me:hunter2@db", &[], &[]);
    let unquoted = get_load_error(&sources);
    assert!(unquoted.contains("line 1") && !unquoted.contains("hunter2"), "{unquoted}");
    sources.file = Some(directory.path().join("site"));
    assert!(get_load_error(&sources).contains("cannot read"));
}

#[test]
fn config_file_accepts_bom_with_crlf() {
    let (sources, _directory) = build_sources("\u{feff}queue = 8\r\nworkers = 3\r\n", &[], &[]);
    let config = Config::load(&sources).unwrap();
    assert_eq!((config.queue, config.workers), (8, 3));
}

#[test]
fn non_loopback_listen_requires_tls_or_proxy() {
    let (exposed, _directory) = build_sources("listen = '[::]:0'", &[], &[]);
    assert!(get_load_error(&exposed).contains("tls_by_proxy"));
    assert!(Config::load(&exposed).is_ok(), "clients do not listen");

    let (proxied, _directory) = build_sources("listen = '[::]:0'\ntls_by_proxy = true", &[], &[]);
    assert!(Config::load_for_server(&proxied).is_ok());

    let (secured, _directory) =
        build_sources("listen = '[::]:0'\ntls_cert = 'a'\ntls_key = 'b'", &[], &[]);
    assert!(Config::load_for_server(&secured).is_ok());
}

#[test]
fn explicit_limits_override_auto() {
    let file = "connections = 7\nrequest_memory_mib = 4096\ndecode_memory_mib = 2048";
    let (sources, _directory) = build_sources(file, &[], &[]);
    let config = Config::load(&sources).unwrap();
    let limits = (config.connections, config.request_memory_mib, config.decode_memory_mib);
    assert_eq!(limits, (7, 4096, 2048));
}

#[test]
fn unsupported_database_option_error_omits_password() {
    let cli = CliRunner::new("data".into());
    for (suffix, variable, expected) in [
        ("?channel_binding=require", None, "parameter channel_binding"),
        ("?target_session_attrs=standby", None, "parameter target_session_attrs"),
        ("?sslmod=verify-full", None, "parameter sslmod"),
        ("?sslpassword=hunter2", None, "parameter sslpassword"),
        ("?password=a&hunter2", None, "parameter number 2"),
        ("#?sslmode=verify-full", None, "expected a URL"),
        ("?sslmode=disable&sslrootcert=ca.crt", None, "sslmode is disable"),
        ("?sslmode=disable", Some(("PGSSLROOTCERT", "ca.crt")), "sslmode is disable"),
        ("", Some(("PGCHANNELBINDING", "require")), "variable PGCHANNELBINDING"),
        ("", Some(("PGSSLMODE", "verify_full")), "variable PGSSLMODE"),
        ("", Some(("PGSSLROOTCRT", "ca.crt")), "variable PGSSLROOTCRT"),
    ] {
        let mut command = cli.build_command("rotate-key");
        let url = format!("postgres://user:hunter2@localhost:0/db{suffix}");
        command.env("NIRMATCH_DATABASE_URL", url).envs(variable);
        let message = run_and_assert_exit_code(&mut command, 2);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{suffix}: {message}");
    }
}
