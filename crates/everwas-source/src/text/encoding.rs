//! From a text file's bytes to UTF-8.
//!
//! In most encodings, quotes, line ends and the usual delimiters are ASCII bytes that are part of
//! no other character. So a file is cut into rows before it is decoded, and it is decoded on all
//! cores. Only one such as UTF-16 must be decoded as it is read.

use std::io;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use everwas_core::error::{Error, Result};

use crate::input::Input;
use crate::limits;
use crate::morsel::CHUNK_ROWS;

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
    bom_length: usize,
}

/// The start of a file, not yet decoded.
pub(crate) struct FileStart {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

impl TextInput {
    pub(crate) fn new(
        input: Input,
        set: Option<&'static Encoding>,
    ) -> Result<(Arc<Self>, FileStart)> {
        let (stream, is_compressed) = input.stream()?;
        let mut start = Vec::new();
        stream
            .take(4)
            .read_to_end(&mut start)
            .map_err(|error| input.unreadable(error))?;
        let (encoding, bom_length) = Encoding::for_bom(&start).unwrap_or((set.unwrap_or(UTF_8), 0));
        let mut text = Self {
            input,
            newline: b'\n',
            bytes_per_line: 1,
            is_compressed,
            encoding,
            bom_length,
        };
        let mut reader = text.open()?;
        let mut head = FileStart {
            bytes: Vec::new(),
            is_whole: false,
        };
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
            return Err(text.undecodable(1));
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
        let is_gzip = self
            .input
            .label
            .rsplit_once('.')
            .is_some_and(|(_, extension)| extension == "gz");
        if self.is_compressed != is_gzip {
            return Err("a compression other than gzip with the extension `.gz` in lower case");
        }
        Ok(self.input.size <= limits::SMALL_TEXT_BYTES / if is_gzip { 8 } else { 1 })
    }

    /// The bytes after the byte order mark, in an encoding that has ASCII where ASCII has it.
    pub(crate) fn open(&self) -> Result<Box<dyn Read + Send>> {
        let (mut stream, _) = self.input.stream()?;
        stream
            .read_exact(&mut [0; 3][..self.bom_length])
            .map_err(|error| self.input.unreadable(error))?;
        if self.encoding.is_ascii_compatible() {
            return Ok(stream);
        }
        Ok(Box::new(Transcoder {
            source: BufReader::with_capacity(SAMPLE_BYTES, stream),
            decoder: Some(self.encoding.new_decoder_without_bom_handling()),
            decoded: io::Cursor::default(),
        }))
    }

    /// Decodes whole lines that [`Self::open`] gave. The first is `line`.
    pub(crate) fn decode(&self, bytes: Vec<u8>, line: u64) -> Result<String> {
        let encoding = if self.encoding.is_ascii_compatible() {
            self.encoding
        } else {
            UTF_8
        };
        let bytes = if encoding == UTF_8 {
            // This takes the bytes as they are, where the decoder's result would need a copy.
            match String::from_utf8(bytes) {
                Ok(text) => return Ok(text),
                Err(error) => error.into_bytes(),
            }
        } else {
            bytes
        };
        let decode = |bytes| encoding.decode_without_bom_handling_and_without_replacement(bytes);
        decode(&bytes).map(String::from).ok_or_else(|| {
            let good = bytes
                .split(|byte| *byte == self.newline)
                .take_while(|line| decode(line).is_some())
                .count();
            self.undecodable(line + good as u64)
        })
    }

    fn undecodable(&self, line: u64) -> Error {
        let name = self.encoding.name();
        let error = self
            .input
            .error_at(line, format_args!("the text is not valid {name}"));
        error.with_hint(ENCODING_HINT)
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

/// Decodes to UTF-8 while it reads. Where a lenient decoder would put U+FFFD, it ends with a byte
/// that is no UTF-8, so that [`TextInput::decode`] names the line.
struct Transcoder {
    source: BufReader<Box<dyn Read + Send>>,
    /// `None` after the end.
    decoder: Option<Decoder>,
    decoded: io::Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.decoded.read(buffer)?;
            let Some(decoder) = self
                .decoder
                .as_mut()
                .filter(|_| count == 0 && !buffer.is_empty())
            else {
                return Ok(count);
            };
            let bytes = self.source.fill_buf()?;
            let is_last = bytes.is_empty();
            let mut text = String::with_capacity(3 * bytes.len() + 16);
            let (result, taken) =
                decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
            let is_malformed = matches!(result, DecoderResult::Malformed(..));
            let mut text = text.into_bytes();
            text.extend(is_malformed.then_some(0xff));
            self.source.consume(taken);
            self.decoded = io::Cursor::new(text);
            self.decoder.take_if(|_| is_last || is_malformed);
        }
    }
}
