//! The names of commands, flags, flag values, environment variables and settings.

use std::collections::BTreeSet;
use std::fs;

use super::harness::installation::{Installation, NIRMATCH, create_isolated_command, run_command};
use super::harness::pins::{assert_released_names_exist, read_released_names};
use super::harness::resources::get_fixture_path;

#[test]
fn nirmatch_keeps_its_commands_and_flags() {
    check_commands(NIRMATCH, "nirmatch-flags.txt");
}

#[test]
#[cfg(feature = "train")]
fn trainer_keeps_its_commands_and_flags() {
    check_commands(env!("CARGO_BIN_EXE_nirmatch-train"), "trainer-flags.txt");
}

#[test]
fn released_settings_are_accepted_in_a_file_and_as_variables() {
    let settings = fs::read_to_string(get_fixture_path("settings.toml")).unwrap();
    let installation = Installation::new();
    installation.write_file("released.toml", &settings);
    installation.run("setup --config released.toml", 0);

    // Empty variables are ignored, so only settings with a default value can be checked this way.
    let mut command = installation.create_command(NIRMATCH, "setup");
    for line in settings.lines() {
        let (name, value) = line.split_once(" = ").unwrap();
        let value = value.trim_matches('"');
        if !value.is_empty() && name != "device" {
            command.env(format!("NIRMATCH_{}", name.to_uppercase()), value);
        }
    }
    run_command(&mut command, 0);

    // The checks above depend on unknown names being rejected.
    run_command(command.env("NIRMATCH_UNKNOWN_SETTING", "1"), 2);
    installation.write_file("unknown.toml", "unknown_setting = 1");
    installation.run("setup --config unknown.toml", 2);
}

#[test]
fn released_setting_values_are_accepted() {
    let installation = Installation::new();
    for (name, values) in [
        ("matcher", "networks fe-nn fe-sr nnsr fused sum"),
        // `NIRMATCH_DEVICE` overrides the file, whose value is still validated.
        ("device", "auto cpu cuda"),
        ("precision", "int8 float"),
        ("log", "error warn info debug trace"),
        ("log_format", "text json"),
    ] {
        let valid_cases = values.split(' ').map(|value| (value, 0));
        for (value, exit_code) in valid_cases.chain([("unknown", 2)]) {
            let file_name = format!("{name}-{value}.toml");
            installation.write_file(&file_name, format!("{name} = \"{value}\""));
            installation.run(&format!("setup --config {file_name}"), exit_code);
        }
    }
}

/// Each section of `file_name` is a command line, such as `nirmatch subjects set`.
fn check_commands(executable: &str, file_name: &str) {
    let command_lines = read_released_names(file_name).into_keys();
    let actual = command_lines.map(|command_line| {
        let mut command = create_isolated_command(executable);
        command.args(command_line.split(' ').skip(1)).arg("-h");
        let help = run_command(&mut command, 0);
        (command_line, parse_help(&help))
    });
    assert_released_names_exist(file_name, &actual.collect());
}

/// Returns flags (`-c`, `--collection`), their possible values (`--role=match`) and environment
/// variables (`$NIRMATCH_SERVER`). A flag that is only mentioned in a description does not count.
fn parse_help(help: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for entry in split_help_entries(help) {
        let words = entry.split([' ', ',']).filter(|word| !word.is_empty());
        let flags: Vec<_> = words.take_while(|word| word.starts_with('-')).collect();
        // A positional argument has no flag.
        let flag = flags.last().unwrap_or(&"");
        for value in parse_annotation(&entry, "possible values") {
            names.insert(format!("{flag}={value}"));
        }
        for variable in parse_annotation(&entry, "env") {
            names.insert(format!("${}", variable.split('=').next().unwrap()));
        }
        names.extend(flags.into_iter().map(String::from));
    }
    names
}

/// Joins each argument's line with its continuation lines, which clap indents further.
fn split_help_entries(help: &str) -> Vec<String> {
    let mut entries = vec![String::new()];
    for line in help.lines() {
        let is_continuation = line.starts_with("       ");
        if !is_continuation {
            entries.push(String::new());
        }
        let entry = entries.last_mut().unwrap();
        if line.starts_with(' ') {
            entry.extend(line.split_whitespace().flat_map(|word| [word, " "]));
        }
    }
    entries
}

/// Returns the items of `[LABEL: a, b]` in `entry`.
fn parse_annotation<'a>(entry: &'a str, label: &str) -> Vec<&'a str> {
    match entry.split_once(&format!("[{label}: ")) {
        Some((_, rest)) => rest.split(']').next().unwrap().split(", ").collect(),
        None => Vec::new(),
    }
}
