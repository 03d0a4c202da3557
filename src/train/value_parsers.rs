//! Value parsers for the training flags.

pub(super) fn parse_count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|count| (1..=100_000_000).contains(count));
    count.ok_or("expected a whole number from 1 to 100000000")
}

pub(super) fn parse_fraction(text: &str) -> Result<f32, &'static str> {
    let fraction = parse_non_negative(text).ok().filter(|&fraction| fraction <= 1.0);
    fraction.ok_or("expected a number from 0 to 1")
}

pub(super) fn parse_non_negative(text: &str) -> Result<f32, &'static str> {
    let value = text.parse().ok().filter(|value| (0.0..f32::INFINITY).contains(value));
    value.ok_or("expected a non-negative number, such as 0.001")
}
