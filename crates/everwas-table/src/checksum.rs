//! Checksums. They are CRC-32, which finds every flipped bit, and which Spark can work out too.

use flate2::Crc;

/// The checksum of these pieces, one after the other.
pub(crate) fn of(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u32 {
    let mut crc = Crc::new();
    for piece in pieces {
        crc.update(piece.as_ref());
    }
    crc.sum()
}

/// A way for JSON text to carry its own checksum: as the first field of its first object, covering
/// every byte after that field.
#[derive(Clone, Copy)]
pub(crate) struct Seal {
    /// The text up to that field, such as `{`.
    pub opening: &'static str,
    /// The field's name.
    pub field: &'static str,
}

impl Seal {
    /// `text` with the field put in, or brought up to date. `None` if it has another opening.
    pub(crate) fn apply(self, text: &[u8]) -> Option<Vec<u8>> {
        let covered = match self.covered(text) {
            Some(covered) => covered,
            None => text.strip_prefix(self.opening.as_bytes())?,
        };
        Some([self.start(of([covered])).as_bytes(), covered].concat())
    }

    /// Whether `text` has the field, whatever its value.
    pub(crate) fn is_on(self, text: &[u8]) -> bool {
        self.covered(text).is_some()
    }

    /// Whether `text` has the field, with the right value.
    pub(crate) fn is_intact(self, text: &[u8]) -> bool {
        self.covered(text)
            .is_some_and(|covered| text.starts_with(self.start(of([covered])).as_bytes()))
    }

    fn start(self, checksum: u32) -> String {
        format!("{}\"{}\":\"{checksum:08x}\",", self.opening, self.field)
    }

    fn covered(self, text: &[u8]) -> Option<&[u8]> {
        let name = format!("{}\"{}\"", self.opening, self.field);
        if !text.starts_with(name.as_bytes()) {
            return None;
        }
        text.get(self.start(0).len()..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEAL: Seal = Seal {
        opening: "{",
        field: "crc32",
    };

    #[test]
    fn the_checksum_is_the_one_that_spark_has() {
        // The example in the documentation of Spark's `crc32`.
        assert_eq!(of(["Sp", "ark"]), 1_557_323_817);
    }

    #[test]
    fn no_flip_and_no_cut_leaves_a_seal_intact() {
        let sealed = SEAL.apply(br#"{"a":1}"#).unwrap();
        assert!(SEAL.is_intact(&sealed));
        assert_eq!(SEAL.apply(&sealed).unwrap(), sealed);
        for bit in 0..sealed.len() * 8 {
            let mut flipped = sealed.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(!SEAL.is_intact(&flipped), "bit {bit}");
            assert!(!SEAL.is_intact(&sealed[..bit / 8]), "cut at {}", bit / 8);
        }
    }
}
