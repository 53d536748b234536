//! Adopting a history that another tool kept.
