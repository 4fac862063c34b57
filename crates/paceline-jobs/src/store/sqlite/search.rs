//! An operator's questions. These may have to read every job.

use rusqlite::types::ToSql;
use rusqlite::{Connection, Result, Row, params};

use super::read;
use super::row::Millis;
use crate::job::Job;
use crate::state::State;
use crate::store::{Filter, Matching};

/// A query of the jobs of one provider and state, and the same of all jobs.
macro_rules! matching {
    ($select:literal, $rest:literal) => {
        [
            matching!($select, "INDEXED BY by_state WHERE provider = ?1 AND state = ?2", $rest),
            matching!(
                $select,
                "NOT INDEXED WHERE (?1 IS NULL OR provider = ?1) AND (?2 IS NULL OR state = ?2)",
                $rest
            ),
        ]
    };
    ($select:literal, $kinds:literal, $rest:literal) => {
        concat!(
            $select,
            " FROM jobs ",
            $kinds,
            r" AND seq < ?3 AND (?4 IS NULL OR caller = ?4) AND (?5 IS NULL OR method = ?5)
                AND (?6 IS NULL OR route = ?6) AND (?7 IS NULL OR id LIKE ?7 ESCAPE '\')
                AND (?8 IS NULL OR created_at >= ?8) AND (?9 IS NULL OR created_at < ?9)
                AND (?10 IS NULL OR coalesce(changed_at, updated_at) <= ?10) ",
            $rest
        )
    };
}

const NEWEST: [&str; 2] = matching!("SELECT seq", "ORDER BY seq DESC");
const COUNT: [&str; 2] = matching!(
    "SELECT count(*), count(*) FILTER (WHERE doubt_since IS NOT NULL AND state != 'sending'),
        count(*) FILTER (WHERE NOT keep_request)",
    ""
);

pub(super) fn list(db: &Connection, filter: &Filter, limit: usize) -> Result<Vec<Job>> {
    let mut seqs = query(db, filter, filter.has_details(), NEWEST, limit, |row| row.get::<_, i64>(0))?;
    seqs.sort_unstable_by_key(|seq| std::cmp::Reverse(*seq));
    seqs.into_iter().take(limit).map(|seq| read::job(db, seq)).collect()
}

pub(super) fn count(db: &Connection, filter: &Filter) -> Result<Matching> {
    let mut matching = Matching::default();
    for counts in query(db, filter, true, COUNT, 1, |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))? {
        matching.add(counts);
    }
    Ok(matching)
}

/// Asks once of all jobs, or once for each provider and state, and gives up to `limit` rows of each answer.
fn query<T>(
    db: &Connection,
    filter: &Filter,
    reads_rows: bool,
    [of_a_kind, of_all]: [&str; 2],
    limit: usize,
    read: impl Fn(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let details = &filter.details;
    let (before, pattern) = (filter.before.unwrap_or(i64::MAX), details.id_pattern());
    let [since, until, unchanged] =
        [details.stored_since, details.stored_until, details.unchanged_since].map(|time| time.map(Millis));
    let ask = |sql, provider: Option<&String>, state: Option<State>| -> Result<Vec<T>> {
        let values: &[&dyn ToSql] = params![
            provider,
            state,
            before,
            details.caller,
            details.method,
            details.route,
            pattern,
            since,
            until,
            unchanged
        ];
        db.prepare_cached(sql)?.query_map(values, &read)?.take(limit).collect()
    };
    let counts = read::summary(db)?;
    if reads_rows && filter.is_broad(&counts) {
        return ask(of_all, filter.provider.as_ref(), filter.state);
    }
    let mut rows = Vec::new();
    for count in counts.iter().filter(|count| filter.covers(count)) {
        rows.extend(ask(of_a_kind, Some(&count.provider), Some(count.state))?);
    }
    Ok(rows)
}
