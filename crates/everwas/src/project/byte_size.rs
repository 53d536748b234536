//! An amount of memory, as `--memory-limit` and `everwas.toml` give it.

use std::str::FromStr;

use everwas_core::error::{Error, Result};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// An amount of memory. It parses from text such as `512MB`, `1.5GB` or `2GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(u64);

impl ByteSize {
    /// This many bytes.
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The number of bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A number of plain bytes is far more likely a slip than a limit.
        let has_unit = text.to_lowercase().contains(['k', 'm', 'g', 't']);
        match text.trim().parse() {
            Ok(bytesize::ByteSize(bytes)) if has_unit && bytes > 0 => Ok(Self(bytes)),
            _ => Err(Error::project(format!(
                "`{text}` is not a size with its unit, such as `512MB` or `2GiB`"
            ))),
        }
    }
}

impl TryFrom<String> for ByteSize {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let no_text = |_| {
            D::Error::custom("a size is written in quotes and with its unit, such as \"512MB\"")
        };
        String::deserialize(deserializer)
            .map_err(no_text)?
            .parse()
            .map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::Settings;

    #[test]
    fn a_size_needs_a_unit() {
        assert_eq!("1.5 GB".parse::<ByteSize>().unwrap().bytes(), 1_500_000_000);
        assert_eq!("2mib".parse::<ByteSize>().unwrap().bytes(), 2 << 20);
        for text in ["", "100", "100B", "GB", "-1GB", "0MB", "1 light year"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
        let bare = toml::from_str::<Settings>("memory_limit = 1000000").unwrap_err();
        assert!(bare.message().contains("with its unit"), "{bare}");
    }
}
