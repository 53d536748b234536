//! The options for dimensions in their plainest form, on lists of rows. It shares no code with the
//! product.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use crate::properties::naive::{History, Hour, Version, cell, text};

/// The `unchanged_value`.
const PLACEHOLDER: &str = "same";

pub(super) type Batches = BTreeMap<Hour, Vec<Record>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Op {
    Put,
    Delete,
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Record {
    pub id: Option<u8>,
    pub store: Option<u8>,
    /// Always compared.
    pub tier: Option<&'static str>,
    /// Overwritten, or else compared.
    pub phone: Option<&'static str>,
    /// Never compared.
    pub memo: Option<&'static str>,
    pub op: Op,
    pub sequence: u8,
    pub at: Hour,
    pub got: Hour,
}

impl Record {
    pub(super) const HEADER: &str = "id,store,tier,phone,memo,op,lsn,seen,got\n";
    pub(super) const SELECT: &str = "SELECT id::INT, store::INT, tier::STRING, phone::STRING, \
                                     memo::STRING, op::STRING, lsn::INT, seen::TIMESTAMP, \
                                     got::TIMESTAMP FROM raw.s";

    pub(super) fn random(random: &mut StdRng, id: u8, got: Hour) -> Self {
        let values = [
            Some("a"),
            Some("a"),
            Some("a"),
            Some("b"),
            Some(PLACEHOLDER),
            None,
        ];
        let [tier, phone, memo] = [(); 3].map(|()| *values.choose(random).unwrap());
        let store = if random.random_bool(0.8) {
            id % 3
        } else {
            random.random_range(0..3)
        };
        Self {
            id: id.checked_sub(1),
            store: store.checked_sub(1),
            tier,
            phone,
            memo,
            op: if random.random_bool(0.2) {
                Op::Delete
            } else {
                Op::Put
            },
            sequence: random.random_range(0..4),
            at: got + 12 * random.random_range(-6..3),
            got,
        }
    }

    pub(super) fn line(&self) -> String {
        let [id, store] = [self.id, self.store].map(cell);
        let values = [self.tier, self.phone, self.memo].map(cell).join(",");
        let times = [self.at, self.got].map(text).join(",");
        format!(
            "{id},{store},{values},{:?},{},{times}",
            self.op, self.sequence
        )
    }
}

/// What a history does with the column `store`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Compared,
    Ignored,
    Overwritten,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Snapshots,
    Feed,
    Upsert,
    Window,
}

/// A model. Each shape uses only some of the options.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "one for each option")]
pub(super) struct Model {
    pub shape: Shape,
    history: History,
    store: Role,
    scoped: bool,
    overwrites: bool,
    flags: bool,
    pub sequenced: bool,
    ignores_nulls: bool,
    has_placeholder: bool,
    pub truncates: bool,
    days: i64,
    full_first: bool,
    at_first_row: bool,
}

impl Model {
    pub(super) fn random(shape: Shape, random: &mut StdRng) -> Self {
        let mut history = History::random(random);
        history.by_time &= shape == Shape::Snapshots && random.random();
        let roles = [Role::Compared, Role::Ignored, Role::Overwritten];
        let store = *roles.choose(random).unwrap();
        let days = random.random_range(0..3);
        let mut flag = |share| random.random_bool(share);
        let flags = flag(0.7);
        Self {
            shape,
            history,
            store,
            scoped: flag(0.7),
            overwrites: flag(0.6),
            flags,
            sequenced: flag(0.6) || (shape == Shape::Upsert && !flags),
            ignores_nulls: flag(0.5),
            has_placeholder: flag(0.5),
            truncates: shape == Shape::Feed && flag(0.5),
            days,
            full_first: flag(0.5),
            at_first_row: flag(0.5),
        }
    }

    pub(super) fn kind(self) -> String {
        let when = |is_on, option: &str| {
            if is_on {
                format!("{option}, ")
            } else {
                String::new()
            }
        };
        let deletes = when(self.flags, "delete_when op = 'Delete'");
        let sequence = when(self.sequenced, "sequence_by lsn");
        let scope = when(self.scoped, "scope_by [store]");
        let overwritten = [
            (self.overwrites, "phone"),
            (self.store == Role::Overwritten, "store"),
        ];
        let overwritten: Vec<_> = overwritten
            .iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .collect();
        let columns = format!(
            "{}columns * EXCEPT ({}memo, op, lsn, seen, got)",
            when(
                !overwritten.is_empty(),
                &format!("overwrite_columns [{}]", overwritten.join(", "))
            ),
            when(self.store == Role::Ignored, "store"),
        );
        match self.shape {
            Shape::Snapshots => {
                let kind = self
                    .history
                    .kind(&format!("{deletes}{scope}ingest_column got"));
                kind.replace("columns value", &columns)
            }
            Shape::Feed => format!(
                "SCD_TYPE_2_BY_EVENT ({}, updated_at_name seen, {deletes}{sequence}{}{}{}{columns})",
                self.history.columns_options(),
                when(
                    self.ignores_nulls,
                    "ignore_null_updates [tier, phone, memo]"
                ),
                when(
                    self.has_placeholder,
                    &format!("unchanged_value '{PLACEHOLDER}'")
                ),
                when(self.truncates, "truncate_when op = 'Truncate'"),
            ),
            Shape::Upsert => {
                format!(
                    "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, {deletes}{sequence}ingest_column got)"
                )
            }
            Shape::Window => format!(
                "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column seen, scope_by [store], \
                 period_days {}, first_batch_is_full {}, start_at_first_row {})",
                self.days, self.full_first, self.at_first_row
            ),
        }
    }

    /// The table after these batches, without the `forgotten` key.
    pub(super) fn table(self, batches: &Batches, forgotten: Option<u8>) -> Vec<String> {
        let lines = |rows: Vec<Record>| rows.iter().map(Record::line).collect();
        let mut lines: Vec<_> = match self.shape {
            Shape::Snapshots => self.history.lines(&self.snapshots(batches), Record::line),
            Shape::Feed => self.history.lines(&self.feed(batches), Record::line),
            Shape::Upsert => lines(self.upsert(batches)),
            Shape::Window => lines(self.window(batches)),
        };
        lines.retain(|line| forgotten.is_none_or(|id| !line.starts_with(&format!("{id},"))));
        lines.sort();
        lines
    }

    fn is_delete(self, row: &Record) -> bool {
        row.op == Op::Truncate || (self.flags && row.op == Op::Delete)
    }

    /// Has `open` take the overwritten values of `row`, if nothing else differs. Says whether it did.
    fn absorbs(self, open: &mut Record, row: &Record) -> bool {
        let is_same = open.tier == row.tier
            && (self.overwrites || open.phone == row.phone)
            && (self.store != Role::Compared || open.store == row.store);
        if is_same {
            open.phone = row.phone;
            if self.store == Role::Overwritten {
                open.store = row.store;
            }
        }
        is_same
    }

    fn snapshots(self, batches: &Batches) -> Vec<Version<Record>> {
        let rules = self.history;
        let mut versions: Vec<Version<Record>> = Vec::new();
        for (number, (now, rows)) in batches.iter().enumerate() {
            let now = rules.cut(*now);
            for row in rows {
                let own = if rules.dated { rules.cut(row.at) } else { now };
                let is_delete = self.is_delete(row);
                let from = match versions.iter_mut().rfind(|it| it.row.id == row.id) {
                    None if !rules.never_from_epoch && (rules.by_time || number == 0) => 0,
                    None => own,
                    Some(Version {
                        end: Some((to, _)), ..
                    }) => (*to).max(if rules.reinsert_at_row { own } else { now }),
                    Some(open) => {
                        let is_idle = match (is_delete, rules.by_time) {
                            (true, _) => false,
                            (false, true) => row.at <= open.row.at,
                            (false, false) => self.absorbs(&mut open.row, row),
                        };
                        if is_idle {
                            continue;
                        }
                        let at = if own > open.from {
                            own
                        } else {
                            now.max(open.from)
                        };
                        open.end = Some((at, if is_delete { "deleted" } else { "changed" }));
                        at
                    }
                };
                versions.extend((!is_delete).then_some(Version {
                    row: *row,
                    from,
                    end: None,
                }));
            }
            for open in versions.iter_mut().filter(|it| it.end.is_none()) {
                let speaks = !self.scoped || rows.iter().any(|row| row.store == open.row.store);
                if rules.deletes && speaks && rows.iter().all(|row| row.id != open.row.id) {
                    open.end = Some((now.max(open.from), "deleted"));
                }
            }
            versions.retain(|version| version.end.is_none_or(|(to, _)| to > version.from));
        }
        versions
    }

    fn feed(self, batches: &Batches) -> Vec<Version<Record>> {
        let mut all: Vec<_> = batches.values().flatten().collect();
        all.sort_by_key(|it| {
            let place = if self.sequenced {
                it.sequence.into()
            } else {
                it.at
            };
            (place, it.op != Op::Truncate, it.at)
        });
        let ids: BTreeSet<_> = all.iter().map(|it| it.id).collect();
        let mut versions: Vec<Version<Record>> = Vec::new();
        for id in ids {
            // The key's events, each with the time at which it takes effect. `None` is a delete.
            let mut states: Vec<(Hour, Option<Record>)> = Vec::new();
            for event in all.iter().filter(|it| it.id == id || it.op == Op::Truncate) {
                let (latest, before) = states.last().copied().unwrap_or((0, None));
                let fill = |own: Option<_>, earlier: fn(Record) -> Option<&'static str>| {
                    let is_as_before = match own {
                        None => self.ignores_nulls,
                        Some(text) => self.has_placeholder && text == PLACEHOLDER,
                    };
                    if is_as_before {
                        before.and_then(earlier)
                    } else {
                        own
                    }
                };
                let filled = Record {
                    tier: fill(event.tier, |it| it.tier),
                    phone: fill(event.phone, |it| it.phone),
                    memo: fill(event.memo, |it| it.memo),
                    ..**event
                };
                states.push((
                    latest.max(event.at),
                    (!self.is_delete(event)).then_some(filled),
                ));
            }
            for (at, state) in states.into_iter().collect::<BTreeMap<_, _>>() {
                let at = self.history.cut(at);
                if let Some(open) = versions
                    .last_mut()
                    .filter(|it| it.row.id == id && it.end.is_none())
                {
                    if state.is_some_and(|row| self.absorbs(&mut open.row, &row)) {
                        continue;
                    }
                    open.end = Some((at, state.map_or("deleted", |_| "changed")));
                }
                versions.extend(state.map(|row| Version {
                    row,
                    from: at,
                    end: None,
                }));
            }
        }
        versions
    }

    fn upsert(self, batches: &Batches) -> Vec<Record> {
        let mut all: Vec<_> = batches.values().flatten().copied().collect();
        all.sort_by_key(|row| (self.sequenced.then_some(row.sequence), row.got));
        let last: BTreeMap<_, _> = all.into_iter().map(|row| (row.id, row)).collect();
        last.into_values()
            .filter(|row| !self.is_delete(row))
            .collect()
    }

    fn window(self, batches: &Batches) -> Vec<Record> {
        let mut scopes = BTreeMap::<_, Vec<Record>>::new();
        for (got, rows) in batches {
            for store in rows.iter().map(|row| row.store).collect::<BTreeSet<_>>() {
                let is_full = self.full_first && !scopes.contains_key(&store);
                let start = if is_full {
                    Hour::MIN
                } else {
                    got - 24 * self.days
                };
                let own = rows
                    .iter()
                    .filter(|row| row.store == store && row.at >= start);
                let table = scopes.entry(store).or_default();
                if let Some(first) = own.clone().map(|row| row.at).min() {
                    table.retain(|old| old.at < if self.at_first_row { first } else { start });
                    table.extend(own);
                }
            }
        }
        scopes.into_values().flatten().collect()
    }
}
