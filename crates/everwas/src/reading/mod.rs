//! What the commands that read a stored table share.

pub(crate) mod history;
pub(crate) mod keyed;
pub(crate) mod overwritten;
pub(crate) mod versions;
