//! Rows as files, and as highlighted tables.

use arrow::ipc::reader::StreamReader;
use arrow::util::pretty::pretty_format_batches;
use everwas::Format;

use super::{contents, printed};
use crate::parquet_files;
use crate::scratch::Scratch;

const QUERY: &str = "SELECT 1.50::DECIMAL(4, 2) AS d, 'a text of some length' AS s, NULL AS n, \
                     [1, 2] AS l, now() > '2000-01-01' AS b";

#[test]
fn parquet_and_arrow_hold_the_rows() {
    let project = Scratch::new();
    printed(&project, &format!("query \"{QUERY}\" -o rows.parquet"));
    let expected = parquet_files::decode(&project.path("rows.parquet"));
    assert!(
        expected.contains("| 1.50 | a text of some length |   | [1, 2] | true |"),
        "{expected}"
    );

    let mut stream = Vec::new();
    project
        .project()
        .query(QUERY, Format::Arrow, &mut stream)
        .unwrap();
    let batches: Vec<_> = StreamReader::try_new(stream.as_slice(), None)
        .unwrap()
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        pretty_format_batches(&batches).unwrap().to_string(),
        expected
    );

    project.everwas("init");
    project.run_at("2024-03-01");
    printed(&project, "log shop.menu -o log.parquet");
    assert!(
        parquet_files::decode(&project.path("log.parquet"))
            .contains("| 1   | run       | 2024-03-01T00:00:00Z |")
    );
}

#[test]
fn a_query_that_fails_leaves_the_older_file() {
    let project = Scratch::new();
    project.write("rows.parquet", "older");
    let before = contents(&project);
    for sql in [
        "SELECT 1 / (50000 - value) FROM range(60000)",
        "SELECT INTERVAL '1' DAY",
    ] {
        assert_eq!(
            project
                .everwas(&format!("query \"{sql}\" -o rows.parquet"))
                .code,
            1
        );
        assert!(contents(&project) == before);
    }
}

#[test]
fn only_changed_cells_are_highlighted_and_the_columns_still_line_up() {
    let project = Scratch::with_model(
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)",
        "SELECT * FROM raw.s",
    );
    for (time, name) in [("2024-03-01", "egg"), ("2024-03-02", "茶叶蛋")] {
        project.write(
            "sources/raw/s.csv",
            format!("id,name,note\n1,{name},same\n"),
        );
        project.run_at(time);
    }
    let [plain, colored] = [Format::Table, Format::ColorTable].map(|format| {
        let mut out = Vec::new();
        project
            .project()
            .history("db.m", &[Some("1")], format, &mut out)
            .unwrap();
        String::from_utf8(out).unwrap()
    });
    assert_eq!(console::strip_ansi_codes(&colored), plain);
    let marked: Vec<_> = colored
        .split_whitespace()
        .filter(|word| word.contains('\u{1b}'))
        .collect();
    assert!(
        matches!(marked[..], [word] if word.contains("茶叶蛋")),
        "{marked:?}"
    );
    let widths: Vec<_> = plain.lines().map(console::measure_text_width).collect();
    assert!(widths.iter().all(|width| *width == widths[0]), "{plain}");
}

#[test]
#[cfg(unix)]
fn a_file_that_stdout_goes_to_is_not_replaced() {
    let project = Scratch::new();
    project.write("log.txt", "earlier\n");
    let log = std::fs::File::options()
        .append(true)
        .open(project.path("log.txt"))
        .unwrap();
    let arguments = [
        "query",
        "SELECT 1 AS x",
        "--format",
        "csv",
        "-o",
        "/dev/stdout",
    ];
    assert!(
        project
            .command()
            .args(arguments)
            .stdout(log)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        std::fs::read_to_string(project.path("log.txt")).unwrap(),
        "earlier\nx\n1\n"
    );
}
