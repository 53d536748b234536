//! Excel workbooks.

use std::fs;

use everwas_core::warning::WarningCode;
use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Workbook, Worksheet};

use super::Scratch;

const ALL: &str = "SELECT * FROM s.t";

fn project(sheets: Vec<Worksheet>) -> Scratch {
    let mut workbook = Workbook::new();
    for sheet in sheets {
        workbook.push_worksheet(sheet);
    }
    Scratch::new().with("sources/s/t.xlsx", workbook.save_to_buffer().unwrap())
}

/// A table whose header is in cell B3, under a title.
fn prices() -> Worksheet {
    let mut sheet = Worksheet::new();
    sheet
        .set_name("Prices")
        .unwrap()
        .write(0, 0, "Price list")
        .unwrap();
    sheet
        .write_row(2, 1, ["id", "zip", "price", "since", "at", "opens", "sold"])
        .unwrap();
    sheet
        .write(3, 1, 1)
        .unwrap()
        .write(3, 2, "01234")
        .unwrap()
        .write(3, 3, 1.234)
        .unwrap()
        .write(3, 7, true)
        .unwrap();
    for (column, time, format) in [
        (4, "2024-04-03", "dd/mm/yyyy"),
        (5, "2024-03-01 23:59:59", "m/d/yy h:mm"),
        (6, "06:30:00", "hh:mm"),
    ] {
        let time = ExcelDateTime::parse_from_str(time).unwrap();
        let format = Format::new().set_num_format(format);
        sheet.write_with_format(3, column, &time, &format).unwrap();
    }
    sheet
        .write(5, 1, Formula::new("B4+1").set_result("2"))
        .unwrap()
        .write(5, 3, "2.5")
        .unwrap();
    sheet
}

#[test]
fn cells_keep_their_values_whatever_their_formats() {
    let project = project(vec![prices()]);
    assert_eq!(
        project.columns(ALL),
        "id BIGINT, zip STRING, price DOUBLE, since DATE, at TIMESTAMP, opens STRING, sold BOOLEAN"
    );
    assert_eq!(
        project.rows(ALL),
        [
            "1|01234|1.234|2024-04-03|2024-03-01T23:59:59Z|06:30:00|true",
            "2|NULL|2.5|NULL|NULL|NULL|NULL"
        ]
    );
    project.fails(
        "SELECT price::INT FROM s.t",
        &["t.xlsx` line 4", "`1.234` of `price`"],
    );
}

#[test]
fn a_sheet_is_chosen_by_name_when_the_first_is_no_table() {
    let notes = || {
        let mut sheet = Worksheet::new();
        sheet
            .write_column(0, 0, ["Notes", "Prices are in euros."])
            .unwrap();
        sheet
    };
    let warning = &project(vec![prices(), notes()])
        .model(ALL, None)
        .unwrap()
        .warnings()[0];
    assert!(warning.message.contains("`Prices` was read"));
    assert_eq!(warning.code, WarningCode::SheetGuessed);
    let project = project(vec![notes(), prices()]);
    project.fails(ALL, &["several sheets", "`sheet`"]);
    let project = project.set("sheet = 'price'");
    project.fails(ALL, &["no sheet `price`", "`Prices`"]);
    assert_eq!(
        project
            .set("sheet = 'prices'\nheader_line = 3")
            .rows("SELECT id FROM s.t"),
        ["1", "2"]
    );
}

#[test]
fn a_like_table_on_another_sheet_needs_a_setting() {
    let mut more = prices();
    more.set_name("More").unwrap();
    let project = project(vec![prices(), more]);
    project.fails(ALL, &["`Prices` and `More`", "`sheet`"]);
    assert_eq!(
        project.set("sheet = 'More'").rows("SELECT id FROM s.t"),
        ["1", "2"]
    );
}

#[test]
fn a_last_row_of_totals_needs_a_setting() {
    let mut sheet = prices();
    sheet
        .write(7, 0, "Total")
        .unwrap()
        .write(7, 3, 3.734)
        .unwrap();
    let project = project(vec![sheet]);
    project.fails(ALL, &["line 8", "footer_rows"]);
    assert_eq!(
        project.set("footer_rows = 1").rows("SELECT id FROM s.t"),
        ["1", "2"]
    );
}

#[test]
fn a_long_sheet_is_read_whole_and_checked() {
    let sheet = || {
        let mut sheet = Worksheet::new();
        sheet
            .write(0, 0, "n")
            .unwrap()
            .write_column(1, 0, 1..=10_000)
            .unwrap();
        sheet
    };
    assert_eq!(
        project(vec![sheet()]).rows("SELECT count(*), sum(n) FROM s.t"),
        ["10000|50005000"]
    );
    let mut stray = sheet();
    stray.write(9000, 3, "check this").unwrap();
    project(vec![stray]).fails(ALL, &["line 9001", "column 4 has a value but no name"]);
}

#[test]
fn a_cut_off_or_blank_workbook_is_an_error() {
    project(vec![Worksheet::new()]).fails(ALL, &["t.xlsx` has no column names"]);
    let project = project(vec![prices()]);
    let whole = fs::read(project.path("sources/s/t.xlsx")).unwrap();
    project
        .with("sources/s/t.xlsx", &whole[..whole.len() / 2])
        .fails(ALL, &["t.xlsx` is cut off"]);
}

#[test]
fn the_same_sheet_reads_alike_in_each_format() {
    let mut sheet = Worksheet::new();
    let plain = Format::new();
    sheet
        .merge_range(0, 0, 0, 4, "Stock by region", &plain)
        .unwrap();
    sheet
        .write_row(2, 0, ["id", "region", "price", "since", "opens"])
        .unwrap();
    sheet.merge_range(3, 1, 4, 1, "North", &plain).unwrap();
    sheet.write(5, 1, "South").unwrap();
    sheet.write_column(3, 0, [1, 2, 3]).unwrap();
    sheet.write_column(3, 2, [1.5, 2.0, 1.234]).unwrap();
    for row in 3..6 {
        for (column, time, format) in [
            (3, format!("2024-04-0{row}"), "dd/mm/yyyy"),
            (4, "06:30:00".into(), "hh:mm"),
        ] {
            let time = ExcelDateTime::parse_from_str(&time).unwrap();
            let format = Format::new().set_num_format(format);
            sheet
                .write_with_format(row, column, &time, &format)
                .unwrap();
        }
    }
    for project in [
        project(vec![sheet]),
        Scratch::new().with("sources/s/t.xls", include_bytes!("workbooks/stock.xls")),
        Scratch::new().with("sources/s/t.ods", include_bytes!("workbooks/stock.ods")),
    ] {
        assert_eq!(
            project.columns(ALL),
            "id BIGINT, region STRING, price DOUBLE, since DATE, opens STRING"
        );
        assert_eq!(
            project.rows(ALL),
            [
                "1|North|1.5|2024-04-03|06:30:00",
                "2|North|2.0|2024-04-04|06:30:00",
                "3|South|1.234|2024-04-05|06:30:00"
            ]
        );
    }
}

#[test]
fn a_workbook_that_has_been_converted_is_not_read_as_well() {
    let project = Scratch::new()
        .with("sources/s/t/a.xls", include_bytes!("workbooks/stock.xls"))
        .with("sources/s/t/a.csv", "id\n7\n");
    assert_eq!(project.rows(ALL), ["7"]);
}

#[test]
fn a_cell_cannot_be_repeated_without_end() {
    let project = Scratch::new().with("sources/s/t.ods", include_bytes!("workbooks/repeated.ods"));
    project.fails(ALL, &["over 20 million cells"]);
}

#[test]
fn a_number_past_the_last_date_is_a_number() {
    let mut sheet = Worksheet::new();
    let format = Format::new().set_num_format("dd/mm/yyyy");
    sheet.write(0, 0, "due").unwrap();
    sheet.write_with_format(1, 0, 20_240_301, &format).unwrap();
    assert_eq!(project(vec![sheet]).rows(ALL), ["20240301"]);
}

#[test]
fn a_sheet_is_chosen_by_pattern_or_position() {
    let workbook = || {
        let sheet = |(name, id): (&str, u8)| {
            let mut sheet = Worksheet::new();
            sheet.set_name(name).unwrap().write(0, 0, "id").unwrap();
            sheet.write(1, 0, id).unwrap();
            sheet
        };
        project(
            [("Notes", 1), ("Stock 2024-03-01", 2), ("Stores", 3)]
                .map(sheet)
                .into(),
        )
    };
    assert_eq!(workbook().set("sheet = 'stock *'").rows(ALL), ["2"]);
    assert_eq!(workbook().set("sheet = 3").rows(ALL), ["3"]);
    workbook()
        .set("sheet = 'Sto*'")
        .fails(ALL, &["`Stock 2024-03-01` and `Stores`"]);
    workbook()
        .set("sheet = 4")
        .fails(ALL, &["has no sheet `4`", "`Notes`"]);
}
