//! Provisioning of ONNX Runtime and the models, and opening of bundles.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::Arc;
use std::{fs, thread};

use nirmatch::model::ModelSource;
use nirmatch::model::download::{SFACE_FILE, YUNET_FILE};
use nirmatch::model::registry::{DEFAULT_PRESET, PRESETS};
use nirmatch::model::{Bundle, Device, DeviceChoice, Error, Manifest, ModelProvisioner};
use parking_lot::Mutex;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::cli::{assert_contains_all, run_and_assert_exit_code};
use crate::support::fixtures;
use crate::support::server::build_nirmatch_command;

/// How the mock hub serves the recognizer. The detector is always served intact.
#[derive(Clone, Copy)]
enum HubBehavior {
    Complete,
    Forbidden,
    Truncated,
    Corrupted,
}

/// A model hub on a loopback port. Like the real hub, it redirects each file to another path.
struct MockHub {
    address: String,
    behavior: Arc<Mutex<HubBehavior>>,
    requests: Arc<Mutex<Vec<String>>>,
    cache: tempfile::TempDir,
}

impl MockHub {
    fn start(behavior: HubBehavior) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            address: listener.local_addr().unwrap().to_string(),
            behavior: Arc::new(Mutex::new(behavior)),
            requests: Arc::default(),
            cache: tempfile::tempdir().unwrap(),
        };
        let (behavior, requests) = (hub.behavior.clone(), hub.requests.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                requests.lock().push(path.into());
                let _ = stream.write_all(&build_response(path, *behavior.lock()));
            }
        });
        hub
    }

    fn build_provisioner(&self) -> ModelProvisioner {
        ModelProvisioner {
            cache_dir: self.cache.path().into(),
            models: ModelSource::Preset(DEFAULT_PRESET),
            hub_url: format!("http://user:secret@{}/", self.address),
            ..fixtures::build_provisioner()
        }
    }
}

fn build_response(path: &str, behavior: HubBehavior) -> Vec<u8> {
    let build_head = |status: &str, length: usize| {
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
            .into_bytes()
    };
    let name = path.rsplit('/').next().unwrap();
    if !path.starts_with("/blobs/") {
        return build_head(&format!("302 Found\r\nLocation: /blobs/{name}"), 0);
    }
    let preset = PRESETS.iter().find(|preset| preset.recognizer.name == name);
    let directory = fixtures::get_preset_directory(preset.unwrap_or(DEFAULT_PRESET).name);
    let mut body = fs::read(directory.join(name)).unwrap();
    let length = body.len();
    match behavior {
        _ if name == YUNET_FILE.name => {}
        HubBehavior::Complete => {}
        HubBehavior::Forbidden => return build_head("403 Forbidden", 0),
        HubBehavior::Truncated => body.truncate(length / 2),
        HubBehavior::Corrupted => body[length / 2] ^= 1,
    }
    [build_head("200 OK", length), body].concat()
}

/// Counts the entries of `cache`, excluding lock files.
fn count_cache_entries(cache: &Path) -> usize {
    let paths = fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_none_or(|extension| extension != "lock")).count()
}

/// Runs `nirmatch setup` with pip restricted to the directory `wheels`.
fn run_setup_offline(cache: &Path, wheels: &Path) -> Output {
    Command::new(env!("CARGO_BIN_EXE_nirmatch"))
        .args(["setup", "--models"])
        .arg(fixtures::models_dir())
        .env("NIRMATCH_CACHE_DIR", cache)
        .env("NIRMATCH_DEVICE", "cpu")
        .env("PIP_NO_INDEX", "1")
        .env("PIP_FIND_LINKS", wheels)
        .output()
        .unwrap()
}

#[test]
fn models_download_once_with_progress() {
    let hub = MockHub::start(HubBehavior::Complete);
    let mut progress_events = Vec::new();
    let bundle = hub
        .build_provisioner()
        .load_bundle(&mut |progress| {
            progress_events.push((
                progress.name.to_owned(),
                progress.downloaded_bytes,
                progress.total_bytes,
            ))
        })
        .unwrap();
    assert!(bundle.calibration_json().is_none());
    assert_eq!(bundle.vis_digest(), SFACE_FILE.sha256);
    let (name, downloaded_bytes, total_bytes) = progress_events.last().unwrap();
    assert_eq!((name.as_str(), Some(*downloaded_bytes)), (SFACE_FILE.name, *total_bytes));
    assert!(progress_events.len() > 10);
    let first_path = format!("/opencv/face_detection_yunet/resolve/main/{}", YUNET_FILE.name);
    assert_eq!(hub.requests.lock()[0], first_path);

    hub.build_provisioner()
        .load_bundle(&mut |_| panic!("unexpected download of a cached file"))
        .unwrap();
    assert_eq!(hub.requests.lock().len(), 4);
}

/// Runs `nirmatch setup` with `arguments` against `hub`, and returns its message.
fn run_setup(hub: &MockHub, arguments: &str, expected_exit_code: i32) -> String {
    let library = fixtures::build_provisioner().provision_library(&mut |_| {}).unwrap();
    let mut command = build_nirmatch_command();
    command.arg("setup").args(arguments.split(' ')).current_dir(&hub.cache);
    command.env("HF_ENDPOINT", format!("http://{}", hub.address));
    command.env("NIRMATCH_CACHE_DIR", hub.cache.path()).env("NIRMATCH_RUNTIME_LIBRARY", library);
    run_and_assert_exit_code(&mut command, expected_exit_code)
}

#[test]
fn non_commercial_preset_is_not_downloaded_without_acceptance() {
    let hub = MockHub::start(HubBehavior::Complete);
    for arguments in ["--models edgeface-s", "--models edgeface-base --accept-license yes"] {
        assert_contains_all(run_setup(&hub, arguments, 2), &["--accept-license CC-BY-NC-SA-4.0"]);
    }
    assert_contains_all(run_setup(&hub, "--models edgeface", 2), &["edgeface-s, edgeface-base"]);
    assert_eq!((hub.requests.lock().len(), count_cache_entries(hub.cache.path())), (0, 0));
    assert_contains_all(run_setup(&hub, "--models sface", 0), &["sface-2021dec"]);
}

#[test]
#[ignore = "needs ../shared"]
fn accepted_preset_downloads_pinned_revision_once() {
    let hub = MockHub::start(HubBehavior::Corrupted);
    let arguments = "--models EdgeFace-S --accept-license cc-by-nc-sa-4.0";
    assert_contains_all(run_setup(&hub, arguments, 2), &["SHA-256", "edgeface_s_gamma_05.pt"]);
    *hub.behavior.lock() = HubBehavior::Complete;
    assert_contains_all(run_setup(&hub, arguments, 0), &["edgeface-s"]);
    let expected_path = "/Idiap/EdgeFace-S-GAMMA/resolve/a1c171036159e94bd4c766088370a37d0899d31f/\
                         edgeface_s_gamma_05.pt";
    assert_eq!(hub.requests.lock()[2], expected_path);
    run_setup(&hub, "--models edgeface-s", 0);
    assert_eq!(hub.requests.lock().len(), 8);
}

#[test]
fn failed_download_leaves_cache_empty_for_retry() {
    let hub = MockHub::start(HubBehavior::Complete);
    for (behavior, reason) in [
        (HubBehavior::Forbidden, "403"),
        (HubBehavior::Truncated, "disconnected"),
        (HubBehavior::Corrupted, "SHA-256"),
    ] {
        *hub.behavior.lock() = behavior;
        let message = hub.build_provisioner().load_bundle(&mut |_| {}).unwrap_err().to_string();
        for expected_text in [reason, YUNET_FILE.name, SFACE_FILE.name, "--models", &hub.address] {
            assert!(message.contains(expected_text), "{message}");
        }
        assert!(!message.contains("secret"), "{message}");
        assert_eq!(count_cache_entries(hub.cache.path()), 0);
    }
    *hub.behavior.lock() = HubBehavior::Complete;
    hub.build_provisioner().load_bundle(&mut |_| {}).unwrap();
}

#[test]
fn concurrent_loads_share_one_download() {
    let hub = MockHub::start(HubBehavior::Complete);
    let partial_directory = hub.cache.path().join("yunet-2023mar-sface-2021dec.partial");
    fs::create_dir(&partial_directory).unwrap();
    fs::write(partial_directory.join(SFACE_FILE.name), "half").unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| hub.build_provisioner().load_bundle(&mut |_| {}).unwrap());
        }
    });
    assert_eq!((hub.requests.lock().len(), count_cache_entries(hub.cache.path())), (4, 1));
}

#[test]
fn missing_or_unpinned_wheel_is_rejected() {
    let (cache, wheels) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let assert_setup_fails = |reason: &str| {
        let output = run_setup_offline(cache.path(), wheels.path());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(reason), "{message}");
        assert!(message.contains("runtime_library"), "{message}");
        assert_eq!(count_cache_entries(cache.path()), 0);
    };
    assert_setup_fails("No matching distribution");

    let path = wheels.path().join("onnxruntime-1.32.0-py3-none-any.whl");
    let mut wheel = ZipWriter::new(fs::File::create(path).unwrap());
    for (name, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: onnxruntime\nVersion: 1.32.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\n"),
    ] {
        wheel
            .start_file(
                format!("onnxruntime-1.32.0.dist-info/{name}"),
                SimpleFileOptions::default(),
            )
            .unwrap();
        wheel.write_all(text.as_bytes()).unwrap();
    }
    wheel.finish().unwrap();
    assert_setup_fails("SHA-256");
}

#[test]
fn cached_runtime_loads_offline_without_telemetry() {
    let provisioner = fixtures::build_provisioner();
    let runtime = provisioner.load_runtime(&mut |_| {}).unwrap();
    assert_eq!((runtime.version(), runtime.device()), ("1.32.0", Device::Cpu));
    assert_eq!(std::env::var("ORT_DISABLE_TELEMETRY").unwrap(), "1");
    let no_wheels = tempfile::tempdir().unwrap();
    assert!(run_setup_offline(&provisioner.cache_dir, no_wheels.path()).status.success());
}

#[test]
fn cpu_library_supports_auto_but_not_cuda() {
    let cache = tempfile::tempdir().unwrap();
    let library = fixtures::build_provisioner().provision_library(&mut |_| {}).unwrap();
    let load_runtime = |device, library: &Path| {
        let provisioner = ModelProvisioner {
            device,
            cache_dir: cache.path().into(),
            runtime_library: Some(library.into()),
            ..fixtures::build_provisioner()
        };
        provisioner.load_runtime(&mut |_| panic!("unexpected download with runtime_library set"))
    };
    assert!(matches!(load_runtime(DeviceChoice::Cuda, &library), Err(Error::Cuda(_))));
    assert_eq!(load_runtime(DeviceChoice::Auto, &library).unwrap().device(), Device::Cpu);
    let message =
        load_runtime(DeviceChoice::Cpu, &cache.path().join("absent.so")).unwrap_err().to_string();
    assert!(message.contains("absent.so"), "{message}");
}

#[test]
fn incomplete_bundle_error_lists_required_files() {
    let directory = tempfile::tempdir().unwrap();
    let get_error = || Bundle::open(directory.path()).unwrap_err().to_string();
    for name in [Manifest::FILE_NAME, YUNET_FILE.name, SFACE_FILE.name] {
        assert!(get_error().contains(name), "{}", get_error());
    }
    fs::write(directory.path().join(YUNET_FILE.name), "a pointer to the file").unwrap();
    assert!(get_error().contains("not the published file"), "{}", get_error());
}

#[test]
fn bundle_rejects_outside_paths_or_newer_version() {
    let parent = tempfile::tempdir().unwrap();
    let (directory, outside) = (parent.path().join("bundle"), parent.path().join("outside.json"));
    fs::create_dir(&directory).unwrap();
    fs::write(&outside, "{}").unwrap();
    std::os::unix::fs::symlink(&outside, directory.join("link.json")).unwrap();
    let manifest = fixtures::write_bundle_with_negated_nir(&directory, None);
    let get_error = |manifest: Manifest| {
        fixtures::write_manifest(&directory, &manifest);
        Bundle::open(&directory).unwrap_err().to_string()
    };

    for name in ["../outside.json", outside.to_str().unwrap(), "link.json", ""] {
        let message = get_error(Manifest { calibration: Some(name.into()), ..manifest.clone() });
        assert!(message.contains("not a file inside the bundle directory"), "{message}");
    }
    let message =
        get_error(Manifest { vis_ranges: Some(YUNET_FILE.name.into()), ..manifest.clone() });
    assert!(message.contains("no ranges file"), "{message}");
    let message = get_error(Manifest { version: 3, ..manifest });
    assert!(message.contains("version 3"), "{message}");
}
