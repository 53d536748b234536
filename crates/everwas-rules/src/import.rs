//! The rules for reading and mending the histories of other tools.
