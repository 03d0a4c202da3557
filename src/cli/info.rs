//! `nirmatch info`.

use super::Error;
use super::connection_args::ConnectionArgs;
use super::output::{format_enum_name, format_table};
use crate::pb;

pub async fn print_info(connection: ConnectionArgs) -> Result<(), Error> {
    let mut client = connection.connect().await?;
    let response = client.get_info(pb::GetInfoRequest {}).await?;
    connection.print_response(response.get_ref(), |info| {
        let key = info.caller.as_ref();
        let key =
            key.map(|key| format!("{} ({})", key.name, format_enum_name(key.role().as_str_name())));
        let mut rows = vec![
            ["version".to_owned(), info.version.clone()],
            ["key".to_owned(), key.unwrap_or_default()],
        ];
        // The server omits the details for a match-role key.
        if !info.model.is_empty() {
            rows.extend(format_details(info).map(|(name, value)| [name.to_owned(), value]));
        }
        if info.provisional_calibration {
            let note = "provisional; see `nirmatch calibrate --nir`";
            rows.push(["NIR thresholds".to_owned(), note.to_owned()]);
        }
        if info.normalized_output {
            let note =
                "off, because the network normalizes its output; see `nirmatch-train import`";
            rows.push(["embedding norm check".to_owned(), note.to_owned()]);
        }
        if info.inactive_subject_count > 0 {
            let note = format!("{}; see `nirmatch activate`", info.inactive_subject_count);
            rows.push(["inactive subjects".to_owned(), note]);
        }
        if info.clock_skew_seconds != 0 {
            let note = format!("{} s; see `nirmatch confirm-clock`", info.clock_skew_seconds);
            rows.push(["clock skew".to_owned(), note]);
        }
        format_table(&[], rows)
    })
}

fn format_details(info: &pb::GetInfoResponse) -> [(&'static str, String); 12] {
    let latency = info.latency.map_or("no probe yet".to_owned(), |latency| {
        let (median, p99, probes) = (latency.median_ms, latency.p99_ms, latency.probes);
        format!("median {median:.1} ms, p99 {p99:.1} ms, over the last {probes} probes")
    });
    [
        ("model", info.model.clone()),
        ("space", info.space.clone()),
        ("device", info.device.clone()),
        ("matcher", info.matcher.clone()),
        ("precision", info.precision.clone()),
        ("ONNX Runtime", info.runtime_version.clone()),
        ("calibration", info.calibration.clone()),
        ("workers", info.workers.to_string()),
        ("queue", info.queue.to_string()),
        ("subjects", info.subject_count.to_string()),
        ("photos", info.photo_count.to_string()),
        ("latency", latency),
    ]
}
