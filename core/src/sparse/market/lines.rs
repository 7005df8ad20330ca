//! A file as numbered lines of words, without its comments and blank lines.

use std::io::{self, BufRead, Read};

use kernweave_provider::{Error, Location, Result};
use smallvec::SmallVec;

use super::malformed;

/// Keeps a file that is not text from being read whole in search of a line's end.
const LONGEST_LINE: usize = 1 << 20;

pub(super) struct Lines<'a> {
    source: &'a mut dyn BufRead,
    name: &'a str,
    number: u32,
    line: String,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a mut dyn BufRead, name: &'a str) -> Self {
        Self { source, name, number: 0, line: String::new() }
    }

    /// Of the line that was read last.
    pub fn location(&self) -> Location {
        Location::new(self.name, self.number.max(1))
    }

    /// The first line that is not blank, or an empty one.
    pub fn first(&mut self) -> Result<&str> {
        fn content(line: &str) -> &str {
            line.trim_start_matches('\u{feff}').trim_ascii()
        }
        while self.advance()? && content(&self.line).is_empty() {}
        Ok(content(&self.line))
    }

    /// The next line that holds more than a comment.
    pub fn next_data(&mut self) -> Result<Option<&str>> {
        while self.advance()? {
            self.line.truncate(self.line.find('%').unwrap_or(self.line.len()));
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some(&self.line));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        let read = (&mut self.source).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut bytes);
        let len = read.map_err(|error| unreadable(self.name, &error))?;
        self.number = self.number.saturating_add(u32::from(len > 0));
        if len > LONGEST_LINE {
            let help = "check that the file is text, with a line feed after each line";
            return Err(malformed("the line is over 1 MiB long", help));
        }
        // Comments come in any encoding.
        self.line = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Ok(len > 0)
    }
}

/// The words of a `line`, if it has one for each name in the `form`.
pub(super) fn words<'l>(line: &'l str, form: &[&[&str]]) -> Result<SmallVec<[&'l str; 4]>> {
    let words: SmallVec<_> = line.split_ascii_whitespace().collect();
    if words.len() == form.iter().map(|names| names.len()).sum::<usize>() {
        return Ok(words);
    }
    let problem = format!("{} is not `{}`", quoted(line.trim_ascii()), form.concat().join(" "));
    Err(malformed(
        problem,
        "put spaces between the numbers, and check the banner's format and field",
    ))
}

/// The start of some text of the file, fit for a message.
pub(super) fn quoted(text: &str) -> String {
    const SHOWN: usize = 64;
    let start: String = text.chars().take(SHOWN).collect();
    format!("`{}{}`", start.escape_debug(), if start.len() < text.len() { "…" } else { "" })
}

pub(super) fn unreadable(name: &str, error: &io::Error) -> Error {
    let help = match error.kind() {
        // These come from a decoder.
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
            "it is cut short, damaged or of another format; get it again"
        }
        io::ErrorKind::FileTooLarge => "unpack it first, if you trust it",
        _ => "check the path and its permissions",
    };
    malformed(format!("{name} cannot be read: {error}"), help)
}
