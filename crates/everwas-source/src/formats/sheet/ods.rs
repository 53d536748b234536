//! What calamine leaves to do for an `.ods` workbook: its merged cells, its size, and the
//! spelling of its times.

use std::collections::HashMap;
use std::io::BufReader;

use calamine::Dimensions;
use everwas_core::error::{Cause, Error, Result};
use quick_xml::XmlVersion;
use quick_xml::events::Event;

use crate::input::Input;

/// A few bytes can repeat a cell millions of times, and all sheets are unpacked into memory.
const MAX_CELLS: u64 = 20_000_000;

/// The merged cells of each sheet.
pub(super) type Merges = HashMap<String, Vec<Dimensions>>;

/// Finds the merged cells. Fails if the workbook is too large.
pub(super) fn survey(input: &Input) -> Result<Merges> {
    let (merges, cells) = scan(input.file()?).map_err(|error| input.changed_or_damaged(error))?;
    if cells > MAX_CELLS {
        let error = Error::input(format!("`{}` has over 20 million cells", input.label));
        return Err(error.with_hint("if that is right, save it as CSV"));
    }
    Ok(merges)
}

/// The merged cells, and how many cells the sheets have up to their last values.
fn scan(file: std::fs::File) -> Result<(Merges, u64), Cause> {
    let mut archive = zip::ZipArchive::new(file)?;
    let mut xml = quick_xml::Reader::from_reader(BufReader::new(archive.by_name("content.xml")?));
    let mut merges = Merges::new();
    let mut sizes = HashMap::<String, (u32, u32)>::new();
    let mut sheet = String::new();
    let mut rows = 0..0_u32;
    let mut column = 0_u32;
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        let tag = match xml.read_event_into(&mut buffer)? {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof => break,
            _ => continue,
        };
        let count = |name| -> Result<u32, Cause> {
            Ok(tag
                .try_get_attribute(name)?
                .map_or(Ok(1), |it| it.value.parse())?)
        };
        match tag.name().0 {
            "table:table" => {
                let name = tag
                    .try_get_attribute("table:name")?
                    .ok_or("a sheet has no name")?;
                sheet = name.normalized_value(XmlVersion::Implicit1_0)?.into();
                rows = 0..0;
            }
            "table:table-row" => {
                rows = rows.end
                    ..rows
                        .end
                        .saturating_add(count("table:number-rows-repeated")?);
                column = 0;
            }
            "table:table-cell" | "table:covered-table-cell" => {
                if let Some(below @ 1..) = count("table:number-rows-spanned")?.checked_sub(1) {
                    merges.entry(sheet.clone()).or_default().push(Dimensions {
                        start: (rows.start, column),
                        end: (rows.start.saturating_add(below), column),
                    });
                }
                column = column.saturating_add(count("table:number-columns-repeated")?);
                let mut names = tag.attributes().flatten().map(|it| it.key.0);
                if names.any(|name| name.starts_with("office:") || name == "table:formula") {
                    let size = sizes.entry(sheet.clone()).or_default();
                    *size = (size.0.max(rows.end), size.1.max(column));
                }
            }
            _ => {}
        }
    }
    let cells = sizes
        .values()
        .map(|(rows, columns)| u64::from(*rows) * u64::from(*columns));
    Ok((merges, cells.fold(0, u64::saturating_add)))
}

/// `2024-03-01T06:30:00` as the same cell of an `.xlsx` file reads.
pub(super) fn date_text(text: &str) -> String {
    text.trim_end_matches("T00:00:00").replacen('T', " ", 1)
}

/// `PT06H30M00S` as the same cell of an `.xlsx` file reads.
pub(super) fn duration_text(text: &str) -> String {
    let clock = text.replacen("PT", "", 1).replace(['H', 'M'], ":");
    clock.trim_end_matches('S').to_owned()
}
