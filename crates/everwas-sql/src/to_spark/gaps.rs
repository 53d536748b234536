//! The left join of two histories, as [`overlap`](crate::range_join::overlap) defines it.

use everwas_spark::text::list;

use super::{SparkRelation, SparkWriter};

/// No version starts or ends here, so they can stand for no start and no end.
const FIRST: &str = "-9223372036854775807L";
const LAST: &str = "9223372036854775807L";

impl SparkWriter<'_> {
    /// Joins the two, whose last columns are their spans. In the order of their starts, each match
    /// gives the gap before it and itself, and the last gives the gap after it too.
    pub(super) fn with_gaps(
        &self,
        left: &SparkRelation,
        right: &SparkRelation,
        on: &str,
    ) -> SparkRelation {
        let [row, is_match, before, after, is_last, piece] =
            ["row", "is_match", "before", "after", "is_last", "piece"].map(|it| self.fresh(it));
        let span = |columns: &[String]| {
            let span = &columns[columns.len() - 2..];
            [(&span[0], FIRST), (&span[1], LAST)]
                .map(|(time, none)| format!("coalesce(unix_micros({time}), {none})"))
        };
        let ([start, end], [match_start, match_end]) = (span(&left.columns), span(&right.columns));
        let order = format!("PARTITION BY {row} ORDER BY {match_start}");
        let covered = |frame: &str| {
            format!(
                "greatest({start}, max(IF({is_match}, {match_end}, NULL)) OVER ({order} ROWS BETWEEN \
                 UNBOUNDED PRECEDING AND {frame}))"
            )
        };
        let joined = format!(
            "SELECT *, {} AS {before}, {} AS {after}, lead(true) OVER ({order}) IS NULL AS {is_last}
FROM (SELECT *, monotonically_increasing_id() AS {row} FROM ({}))
LEFT JOIN (SELECT *, true AS {is_match} FROM ({}))
ON {on}",
            covered("1 PRECEDING"),
            covered("CURRENT ROW"),
            left.sql,
            right.sql
        );
        let pieces = [
            (is_match.as_str(), false, &before, &match_start),
            (&is_match, true, &match_start, &match_end),
            (&is_last, false, &after, &end),
        ];
        let pieces = list(pieces.map(|(exists, is_match, start, end)| {
            format!(
                "IF({exists}, named_struct('is_match', {is_match}, 's', {start}, 'e', {end}), NULL)"
            )
        }));
        let (values, span) = right.columns.split_at(right.columns.len() - 2);
        let mut items = left.columns.clone();
        items.extend(
            values
                .iter()
                .map(|it| format!("IF({piece}.is_match, {it}, NULL) AS {it}")),
        );
        for (field, none, name) in [("s", FIRST, &span[0]), ("e", LAST, &span[1])] {
            items.push(format!(
                "timestamp_micros(nullif({piece}.{field}, {none})) AS {name}"
            ));
        }
        SparkRelation {
            sql: format!(
                "SELECT {}\nFROM (SELECT *, explode(array({pieces})) AS {piece} FROM ({joined}))
WHERE {piece}.s < {piece}.e",
                list(items)
            ),
            columns: [left.columns.clone(), right.columns.clone()].concat(),
        }
    }
}
