//! The next version of a table, as a source that audits can query before it is committed.
