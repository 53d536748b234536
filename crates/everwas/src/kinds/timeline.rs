//! `SCD_TYPE_2_BY_QUERY`: at each time, the table is the query over its histories as of that time.

use everwas_rules::time::Time;
use everwas_table::Draft;

use super::work::Work;
use crate::attempt::outcome::Outcome;
use crate::attempt::restart::AttemptResult;

pub(super) fn apply(work: Work<'_>, draft: &mut Draft<'_>) -> AttemptResult<Outcome> {
    let context = work.context;
    let grain = context.bound.history()?.grain;
    let since = match context.upstream.since {
        Time::MAX => return Ok(Outcome::default()),
        since => (since > Time::EPOCH)
            .then(|| grain.cut(since))
            .filter(|it| *it > Time::EPOCH),
    };
    let timeline = context.query.timeline(since, grain)?;
    (work.backend).apply_timeline(work.source, &timeline, since.unwrap_or(Time::MIN), draft)
}
