//! Metric names, types and labels, and the fields of the JSON log.

use serde_json::{Value, json};

use super::harness::http::{format_authorization, send_request};
use super::harness::installation::Installation;
use super::harness::json::assert_json_includes;
use super::harness::pins::{Names, assert_released_names_exist};
use super::harness::resources::{create_blank_image, read_face};

#[test]
fn metrics_keep_their_names_types_and_labels() {
    let installation = Installation::new();
    let mut dark_face = read_face(0, 0);
    let pixels = dark_face.iter_mut().rev().take(92 * 112);
    pixels.for_each(|intensity| *intensity /= 32);
    installation.write_file("dark.pgm", dark_face);
    installation.write_file("mated.pgm", read_face(0, 0));
    installation.write_file("non-mated.pgm", read_face(1, 0));
    installation.write_file("blank.pgm", create_blank_image());
    let server = installation.start_server();
    installation.run("enroll --id ada mated.pgm", 0);
    installation.run("verify ada mated.pgm", 0);
    for name in ["non-mated", "blank", "dark"] {
        installation.run(&format!("identify {name}.pgm"), 1);
    }
    installation.run("subjects show unknown", 2);

    let exposition = server.send_request("GET /metrics", &[]).to_text();
    assert_released_names_exist("metrics.txt", &parse_metrics(&exposition));
}

#[test]
fn json_log_keeps_its_fields() {
    let mut installation = Installation::new();
    installation.set_variable("NIRMATCH_LOG_FORMAT", "json");
    let server = installation.start_server();
    let authorization = format_authorization(&server.admin_key);
    let headers = [&authorization, "x-request-id: request-7"];
    let response = send_request(&server.address, "GET /v1/info", &headers, &[]);
    assert_eq!(response.headers["x-request-id"], "request-7");
    server.stop();

    let log = installation.read_text("server.log");
    let line = log.lines().find(|line| line.contains("request-7"));
    let record: Value = serde_json::from_str(line.expect(&log)).unwrap();
    let expected = json!({
        "level": "INFO", "method": "GetInfo", "code": "OK", "span": { "request_id": "request-7" },
    });
    assert_json_includes(&record, &expected, "log");
    assert!(record["ms"].is_number(), "{record}");
    assert!(record["timestamp"].is_string(), "{record}");
}

/// Maps each sample name to its `label=value` pairs, and each family name to `type:TYPE`.
fn parse_metrics(exposition: &str) -> Names {
    let mut metrics = Names::new();
    for line in exposition.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            let (family, metric_type) = declaration.split_once(' ').unwrap();
            let names = metrics.entry(family.into()).or_default();
            names.insert(format!("type:{metric_type}"));
        } else if !line.starts_with('#') {
            let (series, _value) = line.rsplit_once(' ').unwrap();
            let mut parts = series.split_terminator(['{', ',', '}']);
            let names = metrics.entry(parts.next().unwrap().into()).or_default();
            names.extend(parts.map(|label| label.replace('"', "")));
        }
    }
    metrics
}
