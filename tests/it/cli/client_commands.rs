//! The client commands, run as subprocesses against a real server.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::cli::{CliRunner, assert_contains_all, run_and_assert_exit_code};
use crate::support::fixtures;
use crate::support::requests::{build_blank_image, load_face, make_image_variant};
use crate::support::server::{Server, build_nirmatch_command};

async fn start_server_and_cli() -> (Server, CliRunner) {
    let server = Server::start().await;
    let cli = CliRunner::new(server.data_dir());
    (server, cli)
}

#[tokio::test]
async fn exit_code_distinguishes_match_from_no_match_or_error() {
    let (_server, cli) = start_server_and_cli().await;
    assert_contains_all(cli.run("enroll --id ada ada.pgm", 0), &["1 photo added"]);

    let identified = cli.run("identify wall.pgm ada.pgm --top-k 1", 0);
    assert!(identified.starts_with("match: ada\n"), "{identified}");
    assert_contains_all(identified, &["threshold", "no: no face", "CANDIDATE"]);
    assert!(cli.run("identify bo.pgm", 1).starts_with("no match: "));
    assert!(cli.run("identify wall.pgm", 1).starts_with("no face: "));
    assert!(cli.run("verify ada ada.pgm", 0).starts_with("match: ada"));
    assert!(cli.run("verify ada bo.pgm", 1).starts_with("no match: "));

    assert_contains_all(cli.run("verify bo bo.pgm", 2), &["NotFound"]);
    assert_contains_all(cli.run("identify gone.jpg", 2), &["gone.jpg"]);
    cli.write_file("notes.jpg", "no image");
    assert_contains_all(cli.run("identify ada.pgm notes.jpg", 2), &["notes.jpg: "]);

    // A flag-like subject id or an empty shell variable must not exit with 0, which means a match.
    for command_line in
        ["verify -h bo.pgm", "verify --help bo.pgm", "verify ada ada.pgm --collection="]
    {
        cli.run(command_line, 2);
    }
    assert_contains_all(cli.run("verify --help", 0), &["--max-risk"]);
    assert_contains_all(cli.run("watch ada.pgm --group=", 2), &["--group"]);

    // A closed output pipe does not change the exit code.
    for (command_line, exit_code) in
        [("identify ada.pgm", 0), ("identify bo.pgm", 1), ("verify bo bo.pgm", 2)]
    {
        let (_, pipe) = std::io::pipe().unwrap();
        let mut command = cli.build_command(command_line);
        run_and_assert_exit_code(command.stdout(pipe.try_clone().unwrap()).stderr(pipe), exit_code);
    }
}

#[tokio::test]
async fn probe_commands_apply_input_options() {
    let (_server, cli) = start_server_and_cli().await;
    cli.run("enroll --id ada ada.pgm", 0);
    let response = cli.run_json("identify ada.pgm --max-risk 0.001% --each-face --spectrum nir", 0);
    assert_eq!(response["decision"], "DECISION_MATCH");
    assert_eq!(response["faces"][0]["match"]["subject_id"], "ada");
    assert_eq!(response["frames"][0]["face"]["spectrum"], "SPECTRUM_NIR");
    assert_eq!((&response["risk"], &response["candidates"]), (&json!(1e-5), &json!([])));

    let file = load_face(1, 0).data;
    let rows = file[file.len() - 92 * 112..].chunks(92);
    let padded = rows.flat_map(|row| row.iter().chain(&[0; 4]));
    let raw = cli.write_file("frame", padded.flat_map(|&gray| [0, gray]).collect::<Vec<_>>());
    let mut piped =
        cli.build_command("verify ada - --raw 92x112 --pixel-format gray16 --stride 192");
    run_and_assert_exit_code(piped.stdin(File::open(raw).unwrap()), 0);
}

#[tokio::test]
async fn directory_enrollment_continues_after_rejected_photos() {
    let (_server, cli) = start_server_and_cli().await;
    // More photos than the per-request limit.
    for variant in 0..18 {
        cli.write_file(&format!("staff/ada/{variant}.pgm"), make_image_variant(1, variant).data);
    }
    cli.write_file("staff/bo/1.pgm", build_blank_image().data);
    cli.write_file("staff/bo/2.pgm", load_face(2, 0).data);
    cli.write_file("staff/bo/Thumbs.db", "");
    cli.write_file("staff/bob/1.pgm", make_image_variant(2, 1).data);
    cli.write_file("staff/cy/broken.jpg", "no image");
    cli.write_file("staff/di /1.pgm", load_face(3, 0).data);
    let oversized = File::create(cli.write_file("staff/ed/vast.bmp", "")).unwrap();
    oversized.set_len(100 << 20).unwrap();
    cli.run("enroll --id bo staff/bo/2.pgm", 0);

    let summary = cli.run_json("enroll staff", 1);
    assert_eq!(summary["subject_ids"], json!(["ada", "bo", "bob"]));
    assert_eq!((&summary["added"], &summary["unchanged"]), (&json!(19), &json!(1)));
    let rejected = summary["refused"].as_array().unwrap().iter();
    let rejected: Vec<_> = rejected.map(|entry| [&entry["source"], &entry["reason"]]).collect();
    let expected = [
        ["staff/bo/1.pgm", "REASON_NO_FACE"],
        ["staff/cy/broken.jpg", "REASON_BAD_IMAGE"],
        ["staff/di /1.pgm", "REASON_UNSPECIFIED"],
        ["staff/ed/vast.bmp", "REASON_UNSPECIFIED"],
    ];
    assert_eq!(rejected, expected);
    assert_eq!(summary["left_out"], json!(["cy", "di ", "ed"]));
    let duplicates = summary["duplicates"].as_array().unwrap();
    assert_eq!(duplicates.last().unwrap()["also_enrolled_as"], "bo");

    let expected = ["0 photos added, 20 unchanged, 4 rejected", "32 MiB", "space"];
    assert_contains_all(cli.run("enroll staff", 1), &expected);
    assert_contains_all(cli.run("enroll staff -c nowhere", 2), &["collection"]);
    assert_contains_all(cli.run("enroll staff --group a/b", 2), &["groups"]);
    assert_contains_all(cli.run("enroll ada.pgm bo.pgm", 2), &["--id"]);
}

#[tokio::test]
async fn subjects_commands_manage_csv_enrolled_subjects() {
    let (_server, cli) = start_server_and_cli().await;
    let csv_text = "ID;Photo;team\r\nada;..\\ada.pgm;\u{1b}[2J\u{202e}red\r\nbo;../bo.pgm;\r\n";
    cli.write_file("hr/staff.csv", csv_text);
    cli.run("enroll hr/staff.csv --meta team=none", 0);

    for (id, team) in [("ada", "\u{1b}[2J\u{202e}red"), ("bo", "none")] {
        let details = cli.run_json(&format!("subjects show {id}"), 0);
        assert_eq!(details["subject"]["metadata"]["team"], team);
    }
    for command_line in ["subjects", "subjects list --json", "subjects show ada"] {
        let text = cli.run(command_line, 0);
        assert!(text.contains("red") && !text.contains(['\u{1b}', '\u{202e}']), "{text:?}");
    }

    let search_result = cli.run_json("subjects --search-meta RED", 0);
    assert_eq!(search_result["subjects"][0]["subject_id"], "ada");
    assert_eq!(search_result["total_size"], "1");
    assert_contains_all(cli.run("subjects --search red", 0), &["--search-meta"]);
    cli.run("subjects --search bo delete ada", 2);

    let updated = cli.run_json("subjects set bo desk=a=1 --remove team", 0);
    assert_eq!(updated["subject"]["metadata"], json!({ "desk": "a=1" }));
    let photo = updated["subject"]["photos"][0]["photo_id"].as_str().unwrap();
    assert_contains_all(cli.run("subjects show bo", 0), &[photo, "a=1"]);
    assert_contains_all(cli.run(&format!("subjects delete-photo bo {photo}"), 0), &["0 photos"]);
    cli.run("subjects delete ada", 0);
    cli.run("subjects show ada", 2);
    assert_eq!(cli.run_json("subjects", 0)["total_size"], "1");
}

#[tokio::test]
async fn csv_enrollment_sets_per_subject_terms() {
    let (_server, cli) = start_server_and_cli().await;
    cli.write_file(
        "staff.csv",
        "id,photo,Group,terms.groups,terms.consent,terms.expires\n\
         cy,cy.pgm,,,,2001-01-01\n\
         ada,ada.pgm,vault,lab; desk,form-7,2999-06-30\n\
         bo,bo.pgm,,,,\n",
    );
    let summary = cli.run_json("enroll staff.csv --group lobby --consent list", 1);
    assert_eq!(summary["left_out"], json!(["cy"]));

    let get_terms = |id| {
        let details = cli.run_json(&format!("subjects show {id}"), 0);
        let names = ["groups", "consent", "expire_time", "metadata"];
        json!(names.map(|name| &details["subject"][name]))
    };
    let (groups, expire_time) = (["desk", "lab", "lobby"], "2999-06-30T00:00:00Z");
    let expected = json!([groups, "form-7", expire_time, { "Group": "vault" }]);
    assert_eq!(get_terms("ada"), expected);
    assert_eq!(get_terms("bo"), json!([["lobby"], "list", null, {}]));
}

#[tokio::test]
async fn deleting_nonempty_collection_requires_force() {
    let (_server, cli) = start_server_and_cli().await;
    cli.run("collections create lab --verify-risk 1e-5", 0);
    let lab = &cli.run_json("collections set lab --identify-risk 0.1%", 0)["collection"];
    assert_eq!([&lab["verify_risk"], &lab["identify_risk"]], [1e-5, 1e-3]);
    cli.run("enroll -c lab --id ada ada.pgm", 0);
    cli.run("identify -c lab ada.pgm", 0);
    cli.run("identify ada.pgm", 1);

    assert_contains_all(cli.run("collections delete lab", 2), &["1 subject", "--force"]);
    cli.run("enroll --id bo bo.pgm", 0);
    let default_error = cli.run("collections delete default", 2);
    assert_contains_all(default_error, &["FailedPrecondition"]);
    assert_contains_all(cli.run("collections", 0), &["default", "lab"]);
    cli.run("collections delete lab --force", 0);
    assert!(!cli.run("collections list", 0).contains("lab"));
}

#[tokio::test]
async fn sensitive_output_makes_redirected_file_private() {
    let (_server, cli) = start_server_and_cli().await;
    cli.run("enroll --id ada ada.pgm", 0);
    for (command_line, mode) in [
        ("keys create door --role match", 0o600),
        ("backup -", 0o600),
        ("subjects export ada", 0o600),
        ("info", 0o644),
    ] {
        let path = cli.write_file("output", "");
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        run_and_assert_exit_code(
            cli.build_command(command_line).stdout(File::create(&path).unwrap()),
            0,
        );
        let written = fs::metadata(path).unwrap();
        assert_eq!(written.permissions().mode() & 0o777, mode, "{command_line}");
        assert_ne!(written.len(), 0, "{command_line}");
    }
}

#[tokio::test]
async fn commands_discover_server_or_report_missing_setting() {
    let (mut server, local_cli) = start_server_and_cli().await;
    assert_eq!(local_cli.run_json("info", 0)["device"], "cpu");

    let empty_directory = TempDir::new().unwrap();
    let cli = CliRunner::new(empty_directory.path().to_owned());
    assert_contains_all(cli.run("info", 2), &["no server is running"]);
    let info_command = format!("info --server {}", server.read_address());
    assert_contains_all(cli.run(&info_command, 2), &["no key", "NIRMATCH_KEY"]);
    run_and_assert_exit_code(
        cli.build_command(&info_command).env("NIRMATCH_KEY", server.read_admin_key()),
        0,
    );
    let wrong_key_error =
        run_and_assert_exit_code(cli.build_command(&info_command).env("NIRMATCH_KEY", "wrong"), 2);
    assert_contains_all(wrong_key_error, &["Unauthenticated"]);
    cli.write_file("key", format!("\u{feff}{}\r\n", server.read_admin_key()));
    assert_contains_all(cli.run(&format!("{info_command} --key-file key"), 0), &["cpu"]);

    cli.write_file("site.toml", format!("data_dir = {:?}", server.data_dir()));
    let mut configured = cli.build_command("info --config site.toml");
    run_and_assert_exit_code(configured.env_remove("NIRMATCH_DATA_DIR"), 0);

    server.stop().await;
    assert_contains_all(local_cli.run("info", 2), &["no server is running"]);
}

#[test]
fn setup_runs_offline_with_populated_cache() {
    let provisioner = fixtures::build_provisioner();
    let library = provisioner.provision_library(&mut |_| {}).unwrap();
    let mut command = build_nirmatch_command();
    command.args(["setup", "--json", "--device", "cpu"]);
    command.arg("--cache-dir").arg(provisioner.cache_dir);
    // An empty PATH hides pip, so nothing can be downloaded.
    command.arg("--models").arg(fixtures::models_dir()).env("PATH", "");
    let report: Value = serde_json::from_str(&run_and_assert_exit_code(&mut command, 0)).unwrap();
    assert_eq!(report["runtime_library"], library.to_str().unwrap());
}
