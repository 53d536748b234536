//! Delimited text, as people save it.

use std::fmt::Write as _;
use std::io::Write as _;

use super::{Scratch, assert_says, read};

const ALL: &str = "SELECT * FROM s.t";
const PLAIN: &str = "id,name,price,since,sold\n1,Käse,1234.5,2024-01-25,true\n2,\"Brot, \
                     hell\",2.25,2024-02-03,false\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Enough rows for several chunks, some with line ends in quotes. Row `n` starts on line
/// `2 + n + n.div_ceil(10)`.
fn long_file(rows: usize) -> String {
    (0..rows).fold("id,note,x\n".to_owned(), |mut text, id| {
        writeln!(
            text,
            "{id},{},1",
            if id % 10 == 0 {
                "\"two\nlines, \"\"quoted\"\"\""
            } else {
                "plain"
            }
        )
        .unwrap();
        text
    })
}

#[test]
fn the_same_rows_saved_another_way_read_the_same() {
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let saved: Vec<Vec<u8>> = vec![
        PLAIN.into(),
        PLAIN.trim_end().into(),
        PLAIN
            .replace(',', ", ")
            .replace(", \"Brot,  ", ",\"Brot, ")
            .into(),
        PLAIN.replace('\n', "\r\n").into(),
        PLAIN.replace('\n', "\r").into(),
        format!("\u{feff}{PLAIN}\n\n").into(),
        format!("sep=,\n{PLAIN}").into(),
        format!("# Exported: today\n# By: me\n{PLAIN},,,,\n  \n").into(),
        PLAIN.replace('\n', ",\n").into(),
        PLAIN.replace("e\n", "e,\n").into(),
        PLAIN.replacen('\n', ",\n", 1).into(),
        utf16(&format!("\u{feff}{PLAIN}"), u16::to_be_bytes),
        utf16(&format!("\u{feff}{PLAIN}"), u16::to_le_bytes),
        gzip(PLAIN.as_bytes()),
        zstd::encode_all(PLAIN.as_bytes(), 0).unwrap(),
        "id, name, price, since, sold\n1, Käse, 1234.5, 25 Jan 2024, TRUE\n2, \"Brot, hell\", \
         2.25, 3 Feb 2024, False"
            .into(),
        "id \tname\tprice\tsince\tsold\n1\tKäse\t1,234.50\t1/25/2024\ttrue\n2\tBrot, \
         hell\t2.25\t2/3/2024\tfalse\n"
            .into(),
        "Preisliste \
         März;;;;\n;;;;\nid;name;price;since;sold\n1;Käse;1.234,50;25.01.2024;true\n2;Brot, \
         hell;2,25;03.02.2024;false\n"
            .into(),
    ];
    for bytes in saved {
        let project = Scratch::csv(&bytes);
        let shown = String::from_utf8_lossy(&bytes);
        let rows = project
            .try_rows(ALL)
            .unwrap_or_else(|error| panic!("{shown}: {error}"));
        assert_eq!(
            rows,
            [
                "1|Käse|1234.5|2024-01-25|true",
                "2|Brot, hell|2.25|2024-02-03|false"
            ],
            "{shown}"
        );
        assert_eq!(
            project.columns(ALL),
            "id BIGINT, name STRING, price DOUBLE, since DATE, sold BOOLEAN",
            "{shown}"
        );
    }
}

#[test]
fn text_that_is_not_utf8_needs_its_encoding() {
    for (encoding, name) in [
        (encoding_rs::WINDOWS_1252, "Käse"),
        (encoding_rs::WINDOWS_1251, "Москва"),
        (encoding_rs::SHIFT_JIS, "東京都の表示ソフト"),
        (encoding_rs::GBK, "北京市的软件公司"),
    ] {
        let project = Scratch::csv(encoding.encode(&format!("id,name\n1,{name}\n")).0);
        project.fails(
            ALL,
            &[
                "line 2",
                "not valid UTF-8",
                "`encoding`",
                "`track --encoding`",
            ],
        );
        let project = project.set(&format!("encoding = '{}'", encoding.name()));
        assert_eq!(project.rows("SELECT name FROM s.t"), [name]);
    }
    Scratch::csv(b"\xff\xfea\0\n\0\0\xd8b\0").fails(ALL, &["line 2", "not valid UTF-16LE"]);
    let utf16: Vec<_> = "id\n1\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let project = Scratch::csv(utf16);
    project.fails(ALL, &["line 1", "`encoding`"]);
    assert_eq!(project.set("encoding = 'utf-16le'").rows(ALL), ["1"]);
}

#[test]
fn a_byte_order_mark_overrides_the_setting() {
    let project = Scratch::csv("\u{feff}name\nKäse\n").set("encoding = 'windows-1252'");
    assert_eq!(project.rows(ALL), ["Käse"]);
}

#[test]
fn a_bad_byte_far_into_the_file_is_named_by_its_line() {
    let project = Scratch::csv([long_file(30_000).as_bytes(), b"-1,K\xe4se,1\n"].concat());
    project.fails(ALL, &["line 33002", "not valid UTF-8"]);
}

#[test]
fn cells_keep_their_spelling() {
    let project = Scratch::csv("zip,release,note\n01234,1.10,\"\"\n90210,2, \n");
    assert_eq!(project.rows(ALL), ["01234|1.1|NULL", "90210|2.0| "]);
    assert_eq!(
        project.rows("SELECT release::STRING, 'v' || release FROM s.t WHERE release < 2"),
        ["1.10|v1.10"]
    );
}

#[test]
fn what_reads_two_ways_needs_evidence_or_a_setting() {
    let dates = Scratch::csv("id,since\n1,03/04/2024\n");
    for sql in [
        ALL,
        "SELECT since::DATE FROM s.t",
        "SELECT TRY_CAST(since AS DATE) FROM s.t",
    ] {
        dates.fails(
            sql,
            &["t.csv` line 2", "`03/04/2024` of `since`", "date_order"],
        );
    }
    assert_eq!(dates.rows("SELECT since::STRING FROM s.t"), ["03/04/2024"]);
    assert_eq!(dates.set("date_order = 'mdy'").rows(ALL), ["1|2024-03-04"]);

    Scratch::csv("id,n\n1,\"1,234\"\n").fails(ALL, &["`1,234` of `n`", "decimal_mark"]);
    assert_eq!(Scratch::csv("id,n\n1,1.234\n").rows(ALL), ["1|1.234"]);
    let numbers = Scratch::csv("id;n\n1;1.234\n");
    numbers.fails(ALL, &["`1.234` of `n`", "decimal_mark"]);
    let numbers = numbers.set("decimal_mark = ','");
    assert_eq!(
        numbers.rows("SELECT n, NULLIF(TRIM(n), '-')::INT FROM s.t"),
        ["1.234|1234"]
    );
    assert_eq!(numbers.rows(ALL), ["1|1234"]);
}

#[test]
fn evidence_may_come_in_the_last_row() {
    let body = format!("d;n\n{}", "03/04/2024;1.234\n".repeat(20_000));
    let sql = "SELECT DISTINCT d::DATE, n::DOUBLE FROM s.t ORDER BY 1";
    assert_eq!(
        Scratch::csv(format!("{body}25/04/2024;2,5\n")).rows(sql),
        ["2024-04-03|1234.0", "2024-04-25|2.5"]
    );
    Scratch::csv(format!("{body}25/04/2024;2,5\n04/25/2024;2,5\n")).fails(sql, &["two ways"]);
    Scratch::csv("d\n25/04/2024\n04/25/2024\n")
        .fails("SELECT d::DATE FROM s.t", &["line 3", "another way"]);
}

#[test]
fn bad_rows_and_cells_are_named_by_line_in_any_chunk() {
    let sql = "SELECT id::INT, x::INT FROM s.t";
    let whole = Scratch::csv(long_file(40_000));
    assert_eq!(
        read(&whole.model(sql, None).unwrap(), None, None)
            .unwrap()
            .len(),
        40_000
    );
    for (row, phrase) in [
        (
            "1,a,ask us\n",
            "the value `ask us` of `x` is not a valid INT",
        ),
        (
            "1,a,3000000000\n",
            "the value `3000000000` of `x` does not fit in INT",
        ),
        ("1,a,1.5\n", "the value `1.5` of `x` is not a valid INT"),
        ("1,a,1,\n", "the row has 4 cells, not 3"),
        ("1,a\n", "the row has 2 cells, not 3"),
        ("1,a", "the file ends too early"),
        ("1,\"a,1\n2,b,1\n", "a quote is never closed"),
    ] {
        let project = Scratch::csv(long_file(40_000) + row);
        let error = read(&project.model(sql, None).unwrap(), None, None).unwrap_err();
        assert_says(
            &error,
            &[&format!("`sources/s/t.csv` line 44002: {phrase}")],
        );
    }
}

#[test]
fn empty_and_cut_off_files_are_errors() {
    let gzipped = gzip(PLAIN.as_bytes());
    let packed = zstd::encode_all(PLAIN.as_bytes(), 0).unwrap();
    for bytes in [
        &b""[..],
        b"\xef\xbb\xbf\r\n",
        b"id,na",
        &gzipped[..gzipped.len() - 4],
        &packed[..packed.len() - 4],
    ] {
        Scratch::csv(bytes).fails(ALL, &["`sources/s/t.csv` is", "again"]);
    }
    let header_only = Scratch::csv("id,name\n");
    assert_eq!(
        header_only.columns("SELECT id::INT, name FROM s.t"),
        "id INT, name NULL"
    );
    assert!(header_only.rows(ALL).is_empty());
}

#[test]
fn a_doubtful_header_is_an_error() {
    Scratch::csv("1,Oslo\n2,Lima\n").fails(ALL, &["line 1", "header_line"]);
    Scratch::csv("id,ID\n1,2\n").fails(ALL, &["two columns are named `ID`"]);
    let grouped = Scratch::csv("Details,,Values,\nid,name,a,b\n1,x,2,3\n");
    grouped.fails(ALL, &["column 2 has values but no name", "header_line"]);
    assert_eq!(grouped.set("header_line = 2").rows(ALL), ["1|x|2|3"]);
}

#[test]
fn settings_change_how_rows_are_read() {
    let project = Scratch::csv("a:b:c\n1:NA:x\n2:3\n")
        .set("delimiter = ':'\nnull_values = ['NA']\npad_short_rows = true");
    assert_eq!(project.rows(ALL), ["1|NULL|x", "2|3|NULL"]);
    assert_eq!(project.columns(ALL), "a BIGINT, b BIGINT, c STRING");
}

#[test]
fn a_last_row_of_totals_needs_a_setting() {
    let project = Scratch::csv("item,n\nTotal,7\na,1\nTotal:,8\n,\n");
    project.fails(ALL, &["line 4", "`Total`", "footer_rows"]);
    let project = project.set("footer_rows = 0");
    assert_eq!(project.rows(ALL), ["Total|7", "a|1", "Total:|8"]);
    let project = project.set("footer_rows = 1");
    assert_eq!(project.rows(ALL), ["Total|7", "a|1"]);
    project
        .set("footer_rows = 4")
        .fails(ALL, &["without its footer"]);
}

#[test]
fn a_footer_is_found_however_many_chunks_of_blank_rows_follow() {
    let blanks = ",,\n".repeat(200_000);
    let text = format!("{}Total,,20000\n{blanks}", long_file(20_000));
    Scratch::csv(&text).fails(ALL, &["line 22002", "footer_rows"]);
    let project = Scratch::csv(format!("{text}\"Made\ntoday\"\n{blanks}")).set("footer_rows = 2");
    assert_eq!(
        project.rows("SELECT count(*), max(id) + 1 FROM s.t"),
        ["20000|20000"]
    );
}

#[test]
fn a_quote_that_may_swallow_rows_needs_a_setting() {
    let project = Scratch::csv("id\tname\n1\t\"Big\n2\tdisk 5\"\n");
    project.fails(ALL, &["line 2", "`quotes`"]);
    let project = project.set("quotes = false");
    assert_eq!(project.rows(ALL), ["1|\"Big", "2|disk 5\""]);
    assert_eq!(project.set("quotes = true").rows(ALL), ["1|Big\n2\tdisk 5"]);
    assert_eq!(
        Scratch::csv("id\tname\n1\t\"a\tb\nc\"\n").rows(ALL),
        ["1|a\tb\nc"]
    );
}

#[test]
fn a_title_that_may_be_the_header_needs_a_setting() {
    let project = Scratch::csv("Full name\nSmith, John\nDoe, Jane\n");
    project.fails(ALL, &["line 1", "header_line", "delimiter"]);
    let project = project.set("header_line = 1\ndelimiter = ';'");
    assert_eq!(project.rows(ALL), ["Smith, John", "Doe, Jane"]);
}

#[test]
fn one_column_may_hold_other_delimiters() {
    assert_eq!(Scratch::csv("tags\na;b\nc;d\n").rows(ALL), ["a;b", "c;d"]);
}

#[test]
fn what_may_be_misread_is_refused_or_named() {
    let said = |text: &str, sql: &str| {
        let project = Scratch::csv(text);
        let query = project.model(sql, None).and_then(|query| {
            read(&query, None, None).map(|_| {
                query
                    .warnings()
                    .iter()
                    .map(ToString::to_string)
                    .collect::<String>()
            })
        });
        query.unwrap_or_else(|error| format!("error: {error} {}", error.hint().unwrap_or_default()))
    };
    for (text, sql, phrase) in [
        (
            "Price list\nid,name\n1,a\n",
            ALL,
            "line 1 was skipped as a title",
        ),
        (
            "id,name\n1,a\n\u{feff}id,name\n2,b\n",
            ALL,
            "line 3: the column names come again",
        ),
        ("{\"id\":1,\"n\":\"a\"}\n", ALL, "looks like JSON"),
        (
            "id,d\n1,1/31/24\n",
            "SELECT d::DATE FROM s.t",
            "a year of two digits",
        ),
    ] {
        assert!(
            said(text, sql).contains(phrase),
            "{text}: {}",
            said(text, sql)
        );
    }
    assert_eq!(
        said(
            "Report,2024-01-01\n\nid,name\n1,a\n2,b\n\u{1a}",
            "SELECT id, name FROM s.t"
        ),
        ""
    );
}
