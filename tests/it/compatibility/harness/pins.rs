//! The lists of released names in `tests/fixtures/v1/names`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::resources::get_fixture_path;

/// Sets of names by section, such as flags by command.
pub type Names = BTreeMap<String, BTreeSet<String>>;

/// Parses a list in which an unindented line starts a section and indented lines hold its names.
pub fn read_released_names(file_name: &str) -> Names {
    let text = fs::read_to_string(get_fixture_path(&format!("names/{file_name}"))).unwrap();
    let mut sections = Names::new();
    let mut section = "";
    for line in text.lines() {
        if line.starts_with(' ') {
            let names = sections.get_mut(section).unwrap();
            names.extend(line.split_whitespace().map(String::from));
        } else {
            section = line;
            sections.entry(section.into()).or_default();
        }
    }
    assert!(!sections.is_empty(), "{file_name} is empty");
    sections
}

/// Asserts that `actual` has every section and name that `file_name` lists. Additions pass.
#[track_caller]
pub fn assert_released_names_exist(file_name: &str, actual: &Names) {
    let mut missing = Vec::new();
    for (section, released_names) in read_released_names(file_name) {
        match actual.get(&section) {
            Some(actual_names) => {
                let names = released_names.difference(actual_names);
                missing.extend(names.map(|name| format!("{section}: {name}")));
            }
            None => missing.push(section),
        }
    }
    assert!(missing.is_empty(), "released names of {file_name} are missing: {missing:#?}");
}
