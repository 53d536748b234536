//! Counts and digests the driving source's rows on the cluster.

use std::collections::{BTreeSet, HashSet};

use everwas_core::error::{OrBug, Result};
use everwas_rules::digest::SAMPLE_SIZE;
use everwas_rules::time::Time;
use everwas_source::PART;
use everwas_spark::cast;
use everwas_spark::text::{self, list};
use everwas_sql::Query;

use super::batches::MAX_COUNTS;
use super::steps::{BATCH, SparkSteps, hash_as};
use crate::attempt::batches::BatchSource;
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::too_many_batches;
use crate::backend::steps::{DigestRequest, Digests, NO_TIME, RowsByFile};
use crate::schema::lookup::names_of;

/// About this many hashes of each part are fetched. So many that a full sample is all but sure to
/// be among them.
const FETCHED: u64 = 3 * SAMPLE_SIZE as u64;

impl SparkSteps<'_> {
    pub(super) fn count_source_rows(
        self,
        context: &RunContext<'_>,
        source: usize,
        files: &[usize],
    ) -> Result<RowsByFile> {
        let query = context.query.source_rows(source, &[])?;
        let rows = query.on_spark_by_file(self.cluster, files)?;
        let found = self.cluster.numbers(&format!(
            "SELECT {PART}, coalesce({}, {}), count(*) FROM ({rows}) GROUP BY 1, 2 LIMIT {}",
            text::micros(&Query::column_on_spark(0)),
            text::time(NO_TIME),
            MAX_COUNTS + 1
        ))?;
        if found.len() > MAX_COUNTS {
            return Err(too_many_batches(MAX_COUNTS));
        }
        let mut counts = RowsByFile::new();
        for [file, time, rows] in found {
            let of_file = counts.entry(usize::try_from(file).or_bug()?).or_default();
            of_file.insert(Time::from_micros(time), rows.unsigned_abs());
        }
        query.check_files(Some(files))?;
        Ok(counts)
    }

    pub(super) fn digest_source_rows(
        self,
        context: &RunContext<'_>,
        request: &DigestRequest<'_>,
    ) -> Result<Digests> {
        let files: Vec<_> = request.parts.keys().copied().collect();
        let query = context
            .query
            .source_rows(request.source, &names_of(request.columns))?;
        let hashed = format!(
            "SELECT {PART} AS part, {} AS batch, {} AS hash FROM ({})",
            text::micros(&Query::column_on_spark(0)),
            hash_as(request.columns, &query.schema(), Query::column_on_spark)?,
            query.on_spark_by_file(self.cluster, &files)?
        );
        let digests = self.digests(&hashed, request.parts, request.sought)?;
        query.check_files(Some(&files))?;
        Ok(digests)
    }

    pub(super) fn digest_keys(self, source: BatchSource<'_>, time: Time) -> AttemptResult<Digests> {
        let context = source.context;
        let keys = self.key_parts()?;
        let hash = cast::hash(keys.iter().map(String::as_str).zip(self.bound.key_types()));
        let columns = self.fitted(context, 0..self.bound.data.fields().len())?;
        let mut parts = RowsByFile::new();
        let mut hashed = Vec::new();
        for (file, rows) in source.batch_files.counts(time) {
            let query = context.query.on_spark(self.cluster, Some(&[file]))?;
            let rows_of_file = self.with_batch(
                context,
                &format!("SELECT {columns} FROM ({query})"),
                &[time],
            );
            hashed.push(format!(
                "SELECT {file} AS part, {BATCH} AS batch, {hash} AS hash FROM ({rows_of_file})"
            ));
            parts.insert(file, [(time, rows)].into());
        }
        Ok(self.digests(&hashed.join("\nUNION ALL\n"), &parts, &HashSet::new())?)
    }

    /// The digests of `parts`, from a query with the columns `part`, `batch` and `hash`.
    ///
    /// Finding the least hashes would take a sort. The parts' sizes are known, so it fetches those
    /// under a limit that lets a few more through.
    fn digests(self, hashed: &str, parts: &RowsByFile, sought: &HashSet<u32>) -> Result<Digests> {
        let no_limit = format!("{}L", u32::MAX);
        let mut times = BTreeSet::new();
        let mut limits = vec![vec!["-1".to_owned(), "0L".to_owned(), no_limit.clone()]];
        for (file, batches) in parts {
            for (time, rows) in batches {
                times.insert(*time);
                if *rows > FETCHED {
                    let limit = u64::from(u32::MAX) * FETCHED / rows;
                    limits.push(vec![
                        file.to_string(),
                        text::time(*time),
                        format!("{limit}L"),
                    ]);
                }
            }
        }
        let limits = text::values("limits", &["part", "batch", "most"], limits);
        let times = list(times.into_iter().map(text::time));
        let sought_list = list(
            sought
                .iter()
                .map(|hash| format!("{hash}L"))
                .chain(["-1L".to_owned()]),
        );
        let found = self.cluster.numbers(&format!(
            "SELECT part, batch, size, total, explode(concat(array(-1L), drawn)) FROM (\n  SELECT \
             part, batch, count(*) AS size, CAST(pmod(sum(CAST(hash AS DECIMAL(19, 0))), {}) AS \
             BIGINT) AS total,\n    collect_set(IF(half <= coalesce(most, {no_limit}) OR half IN \
             ({sought_list}), half, NULL)) AS drawn\n  FROM (SELECT *, shiftrightunsigned(hash, \
             32) AS half FROM ({hashed}) WHERE batch IN ({times}))\n  LEFT JOIN {limits} USING \
             (part, batch) GROUP BY 1, 2)",
            1_u64 << 63
        ))?;
        let mut digests = Digests::new();
        for [file, time, rows, sum, drawn] in found {
            let part = (usize::try_from(file).or_bug()?, Time::from_micros(time));
            let digested = digests.entry(part).or_default();
            digested.digest.rows = rows.unsigned_abs();
            digested.digest.sum = sum.unsigned_abs();
            // Each part has one row of -1, so that it shows even if nothing was drawn.
            let drawn = u32::try_from(drawn).ok();
            digested.digest.draw(drawn);
            digested
                .found
                .extend(drawn.filter(|hash| sought.contains(hash)));
        }
        Ok(digests)
    }
}
