//! Settings of another engine's session that would change a query's rows.

/// Words in the names of such settings, of DuckDB and of Spark, each with the values that everwas
/// follows anyway.
const SETTINGS: &[(&str, &[&str])] = &[
    ("ansi.enabled", &["true"]),
    ("ansimode", &["true"]),
    ("calendar", &["gregorian"]),
    ("casesensitive", &["false"]),
    ("collation", &["utf8_binary", "binary"]),
    ("defaultorder", &["asc", "ascending"]),
    ("ieee", &["true"]),
    ("implicitcasting", &["false"]),
    ("integerdivision", &["false"]),
    ("legacy", &["false", "corrected"]),
    ("mapkeydeduppolicy", &["exception"]),
    ("nullorder", &["nulls_last", "nulls last"]),
    ("precisionloss", &["true"]),
    ("searchpath", &[]),
    ("storeassignmentpolicy", &["ansi"]),
    ("timestamptype", &["timestamp_ltz"]),
    ("timezone", &["utc", "etc/utc", "gmt", "+00:00"]),
];

/// What to do about a setting that [`changes_rows`].
pub const HINT: &str =
    "it would change the result, so it is not ignored; remove it, and say the same in the SQL";

/// Whether a query would give other rows with this setting than it does here.
pub fn changes_rows(name: &str, value: &str) -> bool {
    let name = name.to_lowercase().replace('_', "");
    let value = value.to_lowercase();
    SETTINGS
        .iter()
        .any(|(word, followed)| name.contains(word) && !followed.contains(&value.as_str()))
}
