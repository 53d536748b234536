//! What programs can learn from warnings and errors.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::io;

use everwas::{Format, WarningCode};
use serde_json::json;

use crate::scratch::Scratch;

#[test]
fn each_warning_has_its_code_beside_it() {
    let project = Scratch::with_model(
        "INCREMENTAL_BY_UNIQUE_KEY (unique_key id)",
        "SELECT * FROM raw.s",
    );
    project.write("sources/raw/s.csv", "Prices of March\nid,price\n,2\n");
    let report = project.run_at("2024-03-01");
    let codes = [WarningCode::TitleSkipped, WarningCode::NullKey];
    assert_eq!(report.warning_codes, codes);
    assert_eq!(report.warnings.len(), 2);
    for (text, phrase) in report.warnings.iter().zip(["as a title", "with NULL"]) {
        assert!(text.contains(phrase), "{text}");
    }
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["warning_codes"], json!(["title_skipped", "null_key"]));
}

/// Programs match on the codes, so one that is renamed must not go unnoticed.
#[test]
fn the_docs_list_exactly_the_codes() {
    let page = include_str!("../../../../docs/warnings.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `"));
    let documented: BTreeSet<_> = rows
        .map(|row| row.split('`').next().unwrap().replace('_', ""))
        .collect();

    let source = include_str!("../../../everwas-core/src/warning.rs");
    let (_, variants) = source.split_once("pub enum WarningCode {").unwrap();
    let variants = variants
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with("//"));
    let defined: BTreeSet<_> = variants
        .filter_map(|line| line.strip_suffix(','))
        .map(str::to_lowercase)
        .collect();
    assert!(defined.contains("nullkey"));
    assert_eq!(documented, defined);
}

#[test]
fn an_error_keeps_its_cause() {
    let project = Scratch::new();
    // A file stands where `init` needs a folder.
    project.write("models", "");
    let error = everwas::Project::init(project.root()).unwrap_err();
    let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::AlreadyExists);

    let project = Scratch::new();
    let full: &mut [u8] = &mut [];
    let error = project
        .project()
        .query("SELECT 1", Format::Csv, full)
        .unwrap_err();
    assert!(error.source().is_some(), "{error}");
}
