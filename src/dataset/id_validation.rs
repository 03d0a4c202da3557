//! Detects subject ids that a spreadsheet has reformatted as numbers or replaced with an error
//! value.

/// Missing-value markers of spreadsheets, databases and data frames.
const MISSING_VALUE_MARKERS: [&str; 12] = [
    "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "N/A", "n/a", "NaN",
    "NULL", "\\N",
];

/// Returns the id in `cell`, or an empty string if it is missing. A reformatted number is an error,
/// because it would never equal the id on a badge.
pub fn parse_id_cell(cell: &str) -> Result<&str, String> {
    let explanation = if is_scientific_notation(cell) {
        "rounded, so several subjects may share it; format the column as text and enter the ids \
         again"
    } else if has_zero_decimals(cell) || has_thousands_separators(cell) {
        "reformatted; format the column as text, or as a number with no decimals or separators"
    } else {
        return Ok(if MISSING_VALUE_MARKERS.contains(&cell) { "" } else { cell });
    };
    Err(format!("the id {cell} is a number that a spreadsheet has {explanation}"))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Matches `1.23457E+11`.
fn is_scientific_notation(id: &str) -> bool {
    id.to_uppercase().contains("E+") && id.replace(',', ".").parse::<f64>().is_ok()
}

/// Matches `1044.0` and `1044,00`.
fn has_zero_decimals(id: &str) -> bool {
    id.split_once(['.', ','])
        .is_some_and(|(integer, decimals)| is_digits(integer) && matches!(decimals, "0" | "00"))
}

/// Matches `1,044`, also with a no-break space. Periods and spaces are allowed, because national
/// ids contain them.
fn has_thousands_separators(id: &str) -> bool {
    let groups = id.split([',', '\u{a0}', '\u{202f}']).collect::<Vec<_>>();
    groups.len() > 1
        && groups.iter().all(|group| is_digits(group))
        && groups[1..].iter().all(|group| group.len() == 3)
}
