//! An operator's questions. These may have to read every job.

use jiff::Timestamp;
use tokio_postgres::Row;

use super::fault::Result;
use super::session::{Session, Values};
use super::{read, row};
use crate::job::Job;
use crate::state::State;
use crate::store::{Filter, Matching};

/// A query of each provider and state in turn, and the same of all jobs. With `state =`, the planner could take the
/// primary key for the order, and walk through every job to find a rare state.
macro_rules! matching {
    ($select:literal, $order_of_a_kind:literal, $order:literal) => {
        [
            concat!(
                "SELECT found.* FROM (SELECT DISTINCT provider, state FROM counts) AS kind, LATERAL (",
                $select,
                " FROM jobs WHERE provider = kind.provider AND state BETWEEN kind.state AND kind.state
                    AND (state, seq) < (kind.state, $3)",
                matching!(),
                $order_of_a_kind,
                " LIMIT $11) AS found
                WHERE ($1::text IS NULL OR kind.provider = $1) AND ($2::text IS NULL OR kind.state = $2) ",
                $order
            ),
            concat!(
                $select,
                " FROM jobs WHERE seq < $3
                    AND ($1::text IS NULL OR provider || '' = $1) AND ($2::text IS NULL OR state || '' = $2)",
                matching!(),
                $order
            ),
        ]
    };
    () => {
        " AND ($4::text IS NULL OR caller = $4) AND ($5::text IS NULL OR method = $5)
            AND ($6::text IS NULL OR route = $6) AND ($7::text IS NULL OR id ILIKE $7)
            AND ($8::bigint IS NULL OR created_at >= $8) AND ($9::bigint IS NULL OR created_at < $9)
            AND ($10::bigint IS NULL OR coalesce(changed_at, updated_at) <= $10) "
    };
}

const NEWEST: [&str; 2] =
    matching!("SELECT *", "ORDER BY state DESC, seq DESC", "ORDER BY seq DESC LIMIT $11");
const COUNT: [&str; 2] = matching!(
    "SELECT count(*), count(*) FILTER (WHERE doubt_since IS NOT NULL AND state <> 'sending'),
        count(*) FILTER (WHERE NOT keep_request)",
    "",
    "LIMIT $11"
);

pub(super) async fn list(db: &mut Session, filter: &Filter, limit: usize) -> Result<Vec<Job>> {
    query(db, filter, filter.has_details(), NEWEST, limit).await?.iter().map(row::job).collect()
}

pub(super) async fn count(db: &mut Session, filter: &Filter) -> Result<Matching> {
    let mut matching = Matching::default();
    for row in query(db, filter, true, COUNT, usize::MAX).await? {
        matching.add([row.try_get(0)?, row.try_get(1)?, row.try_get(2)?]);
    }
    Ok(matching)
}

async fn query(
    db: &mut Session,
    filter: &Filter,
    reads_rows: bool,
    [of_each_kind, of_all]: [&'static str; 2],
    limit: usize,
) -> Result<Vec<Row>> {
    let (details, pattern) = (&filter.details, filter.details.id_pattern());
    let texts = [&filter.provider, &details.caller, &details.method, &details.route, &pattern];
    if !texts.into_iter().flatten().all(|text| row::may_be_stored(text)) {
        return Ok(Vec::new());
    }
    let [since, until, unchanged] = [details.stored_since, details.stored_until, details.unchanged_since]
        .map(|time| time.map(Timestamp::as_millisecond));
    let values: Values<'_> = &[
        &filter.provider,
        &filter.state.map(State::as_str),
        &filter.before.unwrap_or(i64::MAX),
        &details.caller,
        &details.method,
        &details.route,
        &pattern,
        &since,
        &until,
        &unchanged,
        &row::bigint(limit),
    ];
    let is_broad = reads_rows && filter.is_broad(&read::summary(db).await?);
    db.query(if is_broad { of_all } else { of_each_kind }, values).await
}
