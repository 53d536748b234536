//! `SCD_TYPE_2_BY_EVENT`.
//!
//! Every event ever seen is either a version in the table or an entry in the journal. A run gathers
//! the new events and, for their keys, the old ones from the same time on. It works those keys out
//! again and writes what differs.

mod buffer;
mod changes;
mod imported;

use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::BATCH_ROWS;
use everwas_rules::history::Ending;
use everwas_rules::time::{DAY, Time};
use everwas_table::{Draft, Lane, Masks, Role, Sink, journal};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::buffer::{Pile, Record, Source};
use self::changes::Verdicts;
use super::batches::Supply;
use super::dedupe;
use super::dedupe::Ranks;
use super::partitioned::Queue;
use crate::attempt::context::Job;
use crate::keys::encoded::Shard;
use crate::report::Counts;
use crate::run::Outcome;

pub(crate) fn apply(supply: Supply<'_>, draft: &mut Draft<'_>) -> Result<Outcome> {
    let job = supply.job;
    let now = supply.job.engine.now;
    // Each new event tends to bring one stored version with it.
    let per_event = job.shape.row_length() + buffer::BYTES_PER_EVENT as u64;
    let shards = job.shards(supply.largest(&[now]).saturating_mul(2 * per_event));
    let feed = supply.feed([now]);
    let queue = Queue::new(&feed, shards)?;
    let sink = job.sink(draft);
    let masks = Masks::default();
    let counts = Mutex::new(Counts::default());
    let null_keys = AtomicU64::new(0);
    let future_rows = AtomicU64::new(0);
    let at_odds = AtomicU64::new(0);
    let imported_until = draft.state.contents.imported_until;
    for shard in Shard::all(shards) {
        let pile = Pile::gather(
            job,
            draft,
            shard,
            queue.gather(0, shard, 0, buffer::BYTES_PER_EVENT)?,
        )?;
        null_keys.fetch_add(pile.null_keys, Ordering::Relaxed);
        let is_future =
            |record: &&Record| record.source == Source::New && record.time > now.plus_micros(DAY);
        future_rows.fetch_add(
            pile.records.iter().filter(is_future).count() as u64,
            Ordering::Relaxed,
        );

        let ranks = Ranks::new(job.shape, &pile.batches)?;
        let ties = Mutex::new(Vec::new());
        pile.portions().into_par_iter().try_for_each(|records| {
            let verdicts =
                Verdicts::judge(job.shape.history()?, &pile, &ranks, records, imported_until);
            at_odds.fetch_add(verdicts.at_odds, Ordering::Relaxed);
            *counts.lock() += verdicts.counts;
            ties.lock().extend(&verdicts.ties);
            write(job, draft, &pile, &verdicts, &sink, &masks)
        })?;
        let ties: Vec<&Record> = ties.into_inner();
        if !ties.is_empty() {
            let name = |tie: &&Record| {
                Ok(format!(
                    "{} at {}",
                    job.shape.key_text(pile.batch_of(tie), tie.row as usize)?,
                    tie.time
                ))
            };
            return Err(dedupe::conflict(
                job,
                "the query",
                "key and time",
                ties.len(),
                ties.iter().take(1000).map(name).collect::<Result<_>>()?,
            ));
        }
    }
    job.warn_of_null_keys(null_keys.into_inner());
    job.warn_of_rows(
        future_rows.into_inner(),
        "dated in the future, over a day after the execution time",
    );
    job.warn_of_rows(
        at_odds.into_inner(),
        "left out, as the imported history says otherwise and has a change of that key no earlier",
    );
    let written = sink.finish()?;
    draft.apply(masks, written)?;
    Ok(Outcome::new(
        feed.finish(supply.holdings)?,
        [counts.into_inner()],
    ))
}

fn write(
    job: &Job<'_>,
    draft: &Draft<'_>,
    pile: &Pile,
    verdicts: &Verdicts<'_>,
    sink: &Sink<'_>,
    masks: &Masks,
) -> Result<()> {
    let shape = job.shape;
    let grain = job.shape.history()?.grain;
    let as_versions = |records: Vec<&Record>| -> Result<RecordBatch> {
        shape.opened(
            &pile.rows(shape, &records)?,
            records
                .iter()
                .map(|record| grain.cut(record.time).micros())
                .collect(),
        )
    };
    for ending in [None, Some(Ending::Changed), Some(Ending::Deleted)] {
        let chosen: Vec<_> = verdicts
            .versions
            .iter()
            .filter(|(_, end)| end.map(|(_, ending)| ending) == ending)
            .collect();
        for chosen in chosen.chunks(BATCH_ROWS) {
            let versions = as_versions(chosen.iter().map(|(record, _)| *record).collect())?;
            let ends = chosen
                .iter()
                .filter_map(|(_, end)| end.map(|(at, _)| at.micros()));
            match ending {
                None => shape.store(sink, Role::Open, 0, &versions)?,
                Some(ending) => drop(shape.close(sink, &versions, ends.collect(), ending)?),
            }
        }
    }
    for noted in verdicts.noted.chunks(BATCH_ROWS) {
        let events = rows::select(
            &as_versions(noted.iter().map(|(record, _)| *record).collect())?,
            &shape.table,
        )?;
        let times = noted
            .iter()
            .map(|(record, _)| record.time)
            .map(Time::micros)
            .collect();
        sink.push(
            Lane::Journal { whole_rows: true },
            &journal::entries(&events, times, noted.iter().map(|(_, action)| *action))?,
        )?;
    }
    let mut displaced: Vec<_> = verdicts
        .displaced
        .iter()
        .filter_map(|record| pile.place(record))
        .collect();
    displaced.sort_unstable();
    for same in displaced.chunk_by(|a, b| a.0 == b.0) {
        masks.add(
            &draft.files[same[0].0],
            same.iter().map(|(_, position)| *position),
        );
    }
    Ok(())
}
