//! A series of exports that drift: in their locale, their format, their header and their types.
//! However it is spread over runs, the history as of each day is that day's export, or the run
//! stops.

use std::collections::BTreeMap;

use everwas::RunOptions;
use rand::prelude::*;

use crate::scratch::{Scratch, seeds};

const DAYS: usize = 6;
/// Prices in thousandths. `1.234` and `1,234` each stand for one of the first two, by locale.
const PRICES: [u32; 6] = [1234, 1_234_000, 2500, 3000, 10_000, 9_876_500];
/// Days and months. Only the last shows their order.
const DATES: [(u8, u8); 3] = [(3, 4), (4, 3), (25, 4)];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    /// `None` is the word `ask`.
    price: Option<u32>,
    due: (u8, u8),
    label: Option<char>,
}

/// How an export is written.
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Style {
    has_commas: bool,
    is_month_first: bool,
    pads_prices: bool,
    is_renamed: bool,
    is_json: bool,
}

impl Style {
    fn price(self, price: Option<u32>) -> String {
        let Some(price) = price else {
            return "ask".into();
        };
        let (whole, fraction) = (price / 1000, price % 1000);
        let mut text = match whole {
            1000.. if !self.is_json => format!("{},{:03}", whole / 1000, whole % 1000),
            _ => whole.to_string(),
        };
        let digits = format!("{fraction:03}");
        match digits.trim_end_matches('0') {
            "" => {}
            short if self.pads_prices && short.len() == 1 => text = format!("{text}.{short}0"),
            short => text = format!("{text}.{short}"),
        }
        let swapped = |letter| match letter {
            '.' => ',',
            ',' => '.',
            other => other,
        };
        if self.has_commas && !self.is_json {
            text = text.chars().map(swapped).collect();
        }
        text
    }

    fn date(self, (day, month): (u8, u8)) -> String {
        match (self.is_json, self.is_month_first) {
            (true, _) => format!("2024-{month:02}-{day:02}"),
            (false, true) => format!("{month:02}/{day:02}/2024"),
            (false, false) => format!("{day:02}/{month:02}/2024"),
        }
    }

    fn text(self, rows: &BTreeMap<u8, Row>) -> String {
        let name = if self.is_renamed { "title" } else { "label" };
        if self.is_json {
            let object = |(id, row): (&u8, &Row)| {
                let price = self.price(row.price).replace("ask", "\"ask\"");
                let label = row.label.map(|label| format!(",\"{name}\":\"{label}\""));
                let (due, label) = (self.date(row.due), label.unwrap_or_default());
                format!("{{\"id\":{id},\"price\":{price},\"due\":\"{due}\"{label}}}")
            };
            return format!(
                "[{}]",
                rows.iter().map(object).collect::<Vec<_>>().join(",")
            );
        }
        let mut lines = vec![format!("id|price|due|{name}")];
        for (id, row) in rows {
            let label = row.label.map(String::from).unwrap_or_default();
            let (price, due) = (self.price(row.price), self.date(row.due));
            lines.push(format!("{id}|\"{price}\"|{due}|{label}"));
        }
        (lines.join("\n") + "\n").replace('|', if self.has_commas { ";" } else { "," })
    }
}

/// Each day's rows, and how they are written.
fn series(random: &mut StdRng, may_be_json: bool) -> Vec<(BTreeMap<u8, Row>, Style)> {
    let mut rows = BTreeMap::new();
    let mut style = Style {
        has_commas: random.random(),
        is_month_first: random.random(),
        ..Style::default()
    };
    let mut has_shown_order = false;
    let day = |day: usize| {
        for id in 1..=4 {
            if day == 0 || random.random_bool(0.3) {
                let row = Row {
                    price: PRICES
                        .choose(random)
                        .copied()
                        .filter(|_| random.random_bool(0.95)),
                    due: *DATES.choose(random).unwrap(),
                    label: ['a', 'b'].choose(random).copied().filter(|_| id < 3),
                };
                rows.insert(id, row);
            } else if id > 1 && random.random_bool(0.1) {
                rows.remove(&id);
            }
        }
        style.has_commas ^= random.random_bool(0.1);
        style.pads_prices ^= random.random_bool(0.2);
        // A JSON file with another key has merely lost a field.
        let was_json = std::mem::replace(
            &mut style.is_json,
            may_be_json && day > 0 && random.random_bool(0.2),
        );
        style.is_renamed |= day > 0 && !style.is_json && !was_json && random.random_bool(0.2);
        // No program could tell that the order has changed, unless cells show it before and after.
        if !style.is_json && rows.values().any(|row| row.due.0 > 12) {
            style.is_month_first ^= random.random_bool(0.1) && has_shown_order;
            has_shown_order = true;
        }
        (rows.clone(), style)
    };
    (0..DAYS).map(day).collect()
}

fn write_model(project: &Scratch, is_folder: bool, options: &str) {
    let (ingest, time) = if is_folder {
        (", ingest_column got", ", _file_time AS got")
    } else {
        ("", "")
    };
    let kind = format!(
        "SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true{ingest}{options})"
    );
    let model = format!("MODEL (name db.m, kind {kind});\nSELECT *{time} FROM raw.s");
    project.write("models/m.sql", model);
}

/// Runs the model, and takes the way on that an error offers. Returns whether the run went through.
fn run(project: &Scratch, is_folder: bool, day: usize) -> bool {
    let time = format!("2024-03-{:02}", day + 1).parse().unwrap();
    let mut options = RunOptions::default().execution_time(time);
    for _ in 0..3 {
        let report = project.project().run(&options).unwrap().models.remove(0);
        let Some(error) = report.error else {
            return true;
        };
        let hint = error.hint().unwrap();
        if hint.contains("renamed_columns") {
            write_model(project, is_folder, ", renamed_columns [label AS title]");
        } else if hint.contains("--force") {
            options = options.force(true);
        } else {
            assert!(
                error.message().contains("can be read in two ways"),
                "{error}"
            );
            return false;
        }
    }
    panic!("the ways on did not help")
}

/// Whether a stored cell is this price: as a number, or as text in any export's spelling.
fn is_price(stored: &str, price: Option<u32>, is_text: bool, styles: &[Style]) -> bool {
    let number = stored
        .parse()
        .ok()
        .map(|number: f64| (number * 1000.0).round());
    (price.is_some() && number == price.map(f64::from))
        || (is_text && styles.iter().any(|style| style.price(price) == stored))
}

fn check(project: &Scratch, days: &[(BTreeMap<u8, Row>, Style)], context: &str) {
    let header = project
        .everwas("query 'SELECT * FROM db.m LIMIT 0' --format csv")
        .stdout;
    let label = if header.contains("title") {
        "title"
    } else {
        "label"
    };
    assert!(
        !header.contains("label") || label == "label",
        "{context}: {header}"
    );
    let is_text = project.rows("SELECT DISTINCT arrow_typeof(price) FROM db.m") == ["Utf8View"];
    let styles: Vec<_> = days.iter().map(|(_, style)| *style).collect();
    for (day, (rows, _)) in days.iter().enumerate() {
        let from = format!("FROM as_of('db.m', '2024-03-{:02}') ORDER BY id", day + 1);
        let expected = |(id, row): (&u8, &Row)| {
            let (day, month) = row.due;
            format!("{id} 2024-{month:02}-{day:02} {}", row.label.unwrap_or('-'))
        };
        assert_eq!(
            project.rows(&format!(
                "SELECT concat_ws(' ', id, due, coalesce({label}, '-')) {from}"
            )),
            rows.iter().map(expected).collect::<Vec<_>>(),
            "{context}, day {day}"
        );
        let prices = project.rows(&format!(
            "SELECT id || replace(price::STRING, ',', ';') {from}"
        ));
        for (stored, row) in prices.iter().zip(rows.values()) {
            let is_same = is_price(&stored[1..].replace(';', ","), row.price, is_text, &styles);
            assert!(is_same, "{context}, day {day}: {stored} for {row:?}");
        }
    }
    // While the prices are numbers, only a change of value opens a version.
    let mut versions = 0;
    for (day, (rows, _)) in days.iter().enumerate() {
        let is_new = |(id, row): &(&u8, &Row)| day == 0 || days[day - 1].0.get(id) != Some(row);
        versions += rows.iter().filter(is_new).count();
    }
    if !is_text {
        assert_eq!(
            project.rows("SELECT count(*) FROM db.m"),
            [versions.to_string()],
            "{context}"
        );
    }
}

#[test]
fn the_history_equals_each_export_or_the_run_stops() {
    let mut finished = 0;
    let seeds = seeds(24);
    for seed in seeds.clone() {
        let mut random = StdRng::seed_from_u64(seed);
        let is_folder = seed % 2 == 0;
        let days = series(&mut random, is_folder);
        let project = Scratch::new();
        write_model(&project, is_folder, "");
        let mut applied = 0;
        for (day, (rows, style)) in days.iter().enumerate() {
            let name = match (is_folder, style.is_json) {
                (true, true) => format!("s/2024-03-{:02}.json", day + 1),
                (true, false) => format!("s/2024-03-{:02}.csv", day + 1),
                (false, _) => "s.csv".to_owned(),
            };
            project.write(&format!("sources/raw/{name}"), style.text(rows));
            if is_folder && day + 1 < DAYS && random.random() {
                continue;
            }
            if run(&project, is_folder, day) {
                applied = day + 1;
            } else if !is_folder {
                break;
            }
        }
        if applied > 0 {
            check(&project, &days[..applied], &format!("seed {seed}"));
        }
        finished += u64::from(applied == DAYS);
    }
    // A product that always stopped would pass all of the above.
    let count = seeds.end - seeds.start;
    assert!(
        count < 10 || finished * 3 > count,
        "only {finished} of {count} went through"
    );
}
