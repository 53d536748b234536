//! Questions about a history.
