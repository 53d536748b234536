//! A text file as UTF-8, and what its start shows of its lines.

use std::io::Read;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use everwas_core::error::{Error, Result};

use crate::input::Input;
use crate::limits;
use crate::morsel::CHUNK_ROWS;
use crate::settings::SourceSettings;

/// Enough of a file's start to show its conventions.
pub(crate) const SAMPLE_BYTES: usize = 32 << 10;
/// The start of a file grows up to this size to take in [`HEAD_LINES`] lines.
const MAX_HEAD_BYTES: usize = 1 << 20;
const HEAD_LINES: u64 = 30;

pub(crate) const ENCODING_HINT: &str = "save the file as UTF-8, or name its encoding, such as \
                                        windows-1252, with the source's `encoding` or `track \
                                        --encoding`";

/// A text file.
pub(crate) struct TextInput {
    pub input: Input,
    /// The byte that ends its lines. It is `\r` only if there is no `\n`.
    pub newline: u8,
    bytes_per_line: usize,
    is_compressed: bool,
    /// From the byte order mark, else from the settings, else UTF-8.
    encoding: &'static Encoding,
    has_mark: bool,
}

/// The start of a file, not yet checked.
#[derive(Default)]
pub(crate) struct FileStart {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

impl TextInput {
    pub(crate) fn new(input: Input, settings: &SourceSettings) -> Result<(Arc<Self>, FileStart)> {
        let (stream, is_compressed) = input.stream()?;
        let mut start = Vec::new();
        let read = stream.take(3).read_to_end(&mut start);
        read.map_err(|error| input.unreadable(error))?;
        let set = settings.encoding.map_or(UTF_8, |charset| charset.0);
        let mut text = Self {
            input,
            newline: b'\n',
            bytes_per_line: 1,
            is_compressed,
            encoding: Encoding::for_bom(&start).map_or(set, |(marked, _)| marked),
            has_mark: Encoding::for_bom(&start).is_some(),
        };
        let mut reader = text.open()?;
        let mut head = FileStart::default();
        while !head.is_whole
            && head.bytes.len() < MAX_HEAD_BYTES
            && text.count_lines(&head.bytes) < HEAD_LINES
        {
            let read = reader
                .by_ref()
                .take(SAMPLE_BYTES as u64)
                .read_to_end(&mut head.bytes);
            head.is_whole = read.map_err(|error| text.input.unreadable(error))? < SAMPLE_BYTES;
        }
        if head.bytes.trim_ascii().is_empty() && head.is_whole {
            return Err(text.input.empty());
        }
        // UTF-16 with no byte order mark can be valid UTF-8, with a zero beside each letter.
        let mut first_line = head.bytes.iter().take_while(|byte| !b"\r\n".contains(byte));
        if first_line.any(|byte| *byte == 0) {
            return Err(text.undecodable(1).mended_by(r#"encoding = "utf-16le""#));
        }
        let count = |byte| memchr::memchr_iter(byte, &head.bytes).count();
        if count(b'\r') > 2 * count(b'\n') {
            text.newline = b'\r';
        }
        text.bytes_per_line = head.bytes.len() / count(text.newline).max(1);
        Ok((Arc::new(text), head))
    }

    /// Whether it is small enough for Spark to take whole, or else what about it Spark cannot read.
    pub(crate) fn is_small_for_spark(&self) -> Result<bool, &'static str> {
        if self.encoding != UTF_8 {
            return Err("another encoding than UTF-8");
        }
        let is_gzip = self.input.label.rsplit('.').next() == Some("gz");
        if self.is_compressed != is_gzip {
            return Err("a compression other than gzip with the extension `.gz` in lower case");
        }
        Ok(self.input.size <= limits::SMALL_TEXT_BYTES / if is_gzip { 8 } else { 1 })
    }

    /// The text in UTF-8, without its byte order mark. What is UTF-8 already passes through, and
    /// [`Self::check`] looks at it on all cores.
    pub(crate) fn open(&self) -> Result<Box<dyn Read + Send>> {
        let (stream, _) = self.input.stream()?;
        // The decoder would have each buffer cleared before it is filled.
        if self.encoding == UTF_8 && !self.has_mark {
            return Ok(stream);
        }
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding((self.encoding != UTF_8).then_some(self.encoding))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(stream);
        Ok(Box::new(decoded))
    }

    /// Whole lines that [`Self::open`] gave, unless some were not valid. The first is `line`.
    pub(crate) fn check(&self, bytes: Vec<u8>, line: u64) -> Result<String> {
        let fault = |before: &[u8]| self.undecodable(line + self.count_lines(before));
        let text = String::from_utf8(bytes)
            .map_err(|error| fault(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
        // The decoder puts this character for what it cannot read.
        if self.encoding != UTF_8
            && let Some(at) = text.find(char::REPLACEMENT_CHARACTER)
        {
            return Err(fault(&text.as_bytes()[..at]));
        }
        Ok(text)
    }

    fn undecodable(&self, line: u64) -> Error {
        let message = format!("the text is not valid {}", self.encoding.name());
        let error = self.input.error_at(line, message).with_hint(ENCODING_HINT);
        error.mended_by("encoding = \"windows-1252\"")
    }

    pub(crate) fn count_lines(&self, bytes: &[u8]) -> u64 {
        memchr::memchr_iter(self.newline, bytes).count() as u64
    }

    /// The size of a chunk that makes about one Arrow record batch.
    pub(crate) fn chunk_bytes(&self) -> usize {
        self.bytes_per_line
            .saturating_mul(CHUNK_ROWS)
            .clamp(SAMPLE_BYTES, 8 << 20)
    }

    pub(crate) fn estimated_bytes(&self) -> u64 {
        let typical_ratio = if self.is_compressed { 4 } else { 1 };
        self.input.size * typical_ratio
    }

    pub(crate) fn estimated_lines(&self) -> u64 {
        self.estimated_bytes() / self.bytes_per_line.max(1) as u64
    }
}
