//! `docs/errors.md` against the reasons that the server defines.

use std::collections::BTreeMap;

use nirmatch::pb::ErrorReason;

#[test]
fn error_table_lists_every_reason_with_its_codes_and_retryability() {
    let rows = include_str!("../../../docs/errors.md").lines();
    let documented: BTreeMap<String, [String; 3]> = rows
        .filter(|row| row.starts_with("| `"))
        .map(|row| {
            let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
            let [_, reason, grpc_code, http_status, retry, ..] = cells[..] else {
                panic!("the row has too few cells: {row}");
            };
            (reason.to_owned(), [grpc_code.replace('_', ""), http_status.into(), retry.into()])
        })
        .collect();
    let defined: BTreeMap<String, [String; 3]> = ErrorReason::ALL
        .iter()
        .map(|reason| {
            let grpc_code = format!("{:?}", reason.grpc_code()).to_uppercase();
            let http_status = reason.http_status().as_str().to_owned();
            let retry = if reason.is_retryable() { "yes" } else { "no" };
            (reason.as_str().to_owned(), [grpc_code, http_status, retry.to_owned()])
        })
        .collect();
    assert_eq!(documented, defined);
}
