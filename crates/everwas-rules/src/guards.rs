//! The limits that stop a cut-off delivery from emptying a table.

/// The default limits apply only when at least this many rows go, so that they spare small tables.
const FLOOR: u64 = 100;

/// Whether a snapshot deletes too many of the keys that were open before it.
#[expect(clippy::cast_precision_loss, reason = "row counts are far below 2^53")]
pub fn deletes_too_many(open: u64, deleted: u64, max_delete_fraction: Option<f64>) -> bool {
    match max_delete_fraction {
        Some(share) => deleted > 0 && deleted as f64 / open as f64 > share,
        None => deleted >= FLOOR && deleted > open / 2,
    }
}

/// Whether a run of batches removes far more rows than it adds.
pub fn removes_too_many(added: u64, removed: u64) -> bool {
    removed > added.saturating_mul(2) && removed - added >= FLOOR
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_themselves_pass() {
        assert!(!deletes_too_many(200, 100, None));
        assert!(deletes_too_many(199, 100, None));
        assert!(!deletes_too_many(99, 99, None));
        assert!(!deletes_too_many(100, 29, Some(0.29)));
        assert!(deletes_too_many(3, 1, Some(0.0)));
        assert!(!removes_too_many(100, 200));
        assert!(removes_too_many(100, 201));
        assert!(!removes_too_many(1, 100));
        assert!(removes_too_many(1, 101));
    }
}
