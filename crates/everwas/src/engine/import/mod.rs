//! Adopts a history that another tool kept.
