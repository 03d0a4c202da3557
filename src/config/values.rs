//! Parsers for setting values. Each error describes the expected format.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::LogFormat;

/// Parses a variant name of `T`, ignoring case.
pub fn parse_choice<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    let choice = text.to_lowercase().parse();
    choice.map_err(|error: T::Err| error.to_string())
}

pub fn parse_optional_choice<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, String> {
    (!text.is_empty()).then(|| parse_choice(text)).transpose()
}

pub fn parse_log_level(text: &str) -> Result<tracing::Level, String> {
    parse_choice(text).map_err(|_| "expected error, warn, info, debug or trace".to_owned())
}

pub fn parse_log_format(text: &str) -> Result<LogFormat, String> {
    match text.to_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err("expected text or json".to_owned()),
    }
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    config::Value::from(text).into_bool().map_err(|_| "expected true or false".to_owned())
}

pub fn parse_number_in<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        let (min, max) = (range.start(), range.end());
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected an integer from {min} to {max}"))
    }
}

/// Parses a number in `range`, or `auto`, which stands for `automatic_value`.
pub fn parse_number_or_auto(
    range: RangeInclusive<usize>,
    automatic_value: usize,
) -> impl Fn(&str) -> Result<usize, String> {
    let parse_number = parse_number_in(range);
    move |text| {
        if text.eq_ignore_ascii_case("auto") {
            Ok(automatic_value)
        } else {
            parse_number(text).map_err(|expected| format!("{expected}, or auto"))
        }
    }
}

/// Performs no DNS lookup, so that the loopback check does not depend on a resolver.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = match text.to_ascii_lowercase().strip_prefix("localhost:") {
        Some(port) => format!("127.0.0.1:{port}").parse(),
        None => text.parse(),
    };
    address.map_err(|_| "expected an IP address and a port, such as 127.0.0.1:50051".to_owned())
}

pub fn parse_optional_address(text: &str) -> Result<Option<SocketAddr>, String> {
    (!text.is_empty()).then(|| parse_address(text)).transpose()
}
