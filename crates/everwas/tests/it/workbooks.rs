//! `--output x.xlsx`, as another library reads it.

use calamine::{Data, Reader, Xlsx, open_workbook};

use crate::scratch::Scratch;

#[test]
fn text_stays_text_and_no_value_changes() {
    let project = Scratch::new();
    let sql = "SELECT '=1+1' AS \"=a\", '007' AS b, 123456789012345 AS c, 1234567890123456 AS d, \
               -18.50::DECIMAL(8, 2) AS e, 'NaN'::DOUBLE AS f, true AS g, NULL::INT AS h, \
               TIMESTAMP '2024-03-01 06:00' AS i, DATE '1899-12-31' AS j, [1, 2] AS k";
    let status = project
        .command()
        .args(["query", sql, "-o", "rows.XLSX"])
        .status();
    assert!(status.unwrap().success());

    let mut workbook: Xlsx<_> = open_workbook(project.path("rows.XLSX")).unwrap();
    assert!(workbook.worksheet_formula("Sheet1").unwrap().is_empty());
    let sheet = workbook.worksheet_range("Sheet1").unwrap();
    let rows: Vec<_> = sheet.rows().collect();
    let text = |text: &str| Data::String(text.to_owned());
    assert_eq!(rows[0][0], text("=a"));
    let expected = [
        text("=1+1"),
        text("007"),
        Data::Float(123_456_789_012_345.0),
        text("1234567890123456"),
        Data::Float(-18.5),
        text("NaN"),
        Data::Bool(true),
        Data::Empty,
    ];
    assert_eq!(rows[1][..8], expected);
    assert!(
        matches!(rows[1][8], Data::DateTime(time) if time.to_ymd_hms_milli() == (2024, 3, 1, 6, 0, 0, 0))
    );
    assert_eq!(rows[1][9..], [text("1899-12-31"), text("[1, 2]")]);
}

#[test]
fn what_a_sheet_cannot_hold_is_refused() {
    let project = Scratch::new();
    for (sql, phrase) in [
        (
            "SELECT repeat('x', 40000) AS note",
            "a value of `note` has more",
        ),
        (
            "SELECT NULL::INT AS n FROM range(1048576)",
            "1,048,575 rows",
        ),
    ] {
        let output = project.everwas(&format!("query \"{sql}\" -o rows.xlsx"));
        assert!(
            output.code == 1 && output.stderr.contains(phrase),
            "{}",
            output.stderr
        );
        assert!(!project.path("rows.xlsx").exists());
    }
}
