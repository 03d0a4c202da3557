//! JSON comparisons that permit added fields.

use std::collections::BTreeSet;

use serde_json::Value;

/// Fields that must be equal as a whole, including their absence: an added metadata entry or
/// expiry time is changed data, not a new field.
const EXACT_FIELDS: [&str; 5] =
    ["metadata", "expire_time", "erase_time", "revoke_time", "retention"];

/// Asserts that `actual` equals `expected`, except that its objects may have additional fields.
/// `path` identifies the value in the failure message.
#[track_caller]
pub fn assert_json_includes(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual_fields), Value::Object(expected_fields)) => {
            for (name, expected_value) in expected_fields {
                let path = format!("{path}.{name}");
                assert!(actual_fields.contains_key(name), "{path} is missing");
                assert_json_includes(&actual_fields[name], expected_value, &path);
            }
            for name in EXACT_FIELDS {
                assert_eq!(actual.get(name), expected.get(name), "{path}.{name}");
            }
        }
        (Value::Array(actual_items), Value::Array(expected_items)) => {
            assert_eq!(actual_items.len(), expected_items.len(), "{path}: {actual}");
            for (index, expected_item) in expected_items.iter().enumerate() {
                let path = format!("{path}[{index}]");
                assert_json_includes(&actual_items[index], expected_item, &path);
            }
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

/// Returns the path of every key in `value`, such as `subjects[].photos[].photo_id`.
pub fn collect_key_paths(value: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    insert_key_paths(value, "", &mut paths);
    paths
}

fn insert_key_paths(value: &Value, prefix: &str, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let separator = if prefix.is_empty() { "" } else { "." };
                let path = format!("{prefix}{separator}{name}");
                insert_key_paths(field, &path, paths);
                paths.insert(path);
            }
        }
        Value::Array(items) => {
            for item in items {
                insert_key_paths(item, &format!("{prefix}[]"), paths);
            }
        }
        _ => {}
    }
}
