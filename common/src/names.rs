//! Suggestions for a name that matched nothing.

/// Up to three candidates that look like `wanted`, the likeliest first.
pub fn nearest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    const LEAST_ALIKE: f64 = 0.7;
    let wanted = wanted.to_lowercase();
    let mut scored: Vec<_> = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&wanted, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= LEAST_ALIKE)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).map(|(_, candidate)| candidate).collect()
}

/// A sentence to follow "no such name", or nothing if no candidate is near.
pub fn suggestion<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(wanted, candidates).join(", ") {
        near if near.is_empty() => near,
        near => format!(". Near names: {near}"),
    }
}
