//! Selecting a process again in the next run.

use std::collections::BTreeSet;

use softhca_fault::{Place, quote};

/// A default label holds a whole command line, whose end may differ from run to run.
pub(crate) fn shortest_pattern(label: &str, all: &BTreeSet<&str>) -> String {
    let mut starts = label.match_indices(' ').map(|(end, _)| &label[..end]);
    match starts.find(|start| all.iter().filter(|other| other.starts_with(start)).count() == 1) {
        Some(start) => format!("{start}*"),
        None => label.to_owned(),
    }
}

/// For a process among others that are not known: leaves open what may be a port or a pid.
fn without_numbers(label: &str) -> String {
    let is_number = |word: &str| word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_digit());
    Vec::from_iter(
        label
            .split(' ')
            .map(|word| if is_number(word) { "*" } else { word }),
    )
    .join(" ")
}

/// The selectors that pick a place's process, its QP and its verb, each with a comma before it.
pub(crate) fn selectors(place: &Place) -> [String; 3] {
    let label =
        (!place.label.is_empty()).then(|| quote(&without_numbers(&place.label)).to_string());
    [
        label.map(|label| format!(",label={label}")),
        place.qp_order.map(|order| format!(",qp_order={order}")),
        place.verb.map(|verb| format!(",verb={}", verb.c_name())),
    ]
    .map(Option::unwrap_or_default)
}
