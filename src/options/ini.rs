//! The syntax of input files: `key=value` lines, as Boost.Program_options reads them for Octo-Tiger.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Far more than any real input file, so that a data file given by mistake is not read whole.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct Assignment {
    pub key: String,
    pub value: String,
    pub line: usize,
}

pub fn read(path: &Path) -> Result<Vec<Assignment>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        (bytes.len() as u64) < MAX_BYTES && !text.contains('\0'),
        "{name} is not an input file: expected UTF-8 text, with key=value lines"
    );
    let mut assignments = Vec::new();
    for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let pair = parse_line(text).with_context(|| format!("{name}, line {line}"))?;
        assignments.extend(pair.map(|(key, value)| Assignment {
            key: key.into(),
            value: value.into(),
            line,
        }));
    }
    Ok(assignments)
}

fn parse_line(line: &str) -> Result<Option<(&str, &str)>> {
    let line = without_comment(line).trim();
    if line.is_empty() {
        return Ok(None);
    }
    ensure!(!line.starts_with('['), "input files have no sections: remove `{line:.60}`");
    let Some((key, value)) = line.split_once('=') else {
        bail!("expected key=value, but found `{line:.60}`");
    };
    ensure!(
        !line.contains(char::REPLACEMENT_CHARACTER),
        "`{line:.60}` is not UTF-8: save the file in that encoding"
    );
    Ok(Some((key.trim(), without_quotes(value.trim()))))
}

/// `#` starts a comment anywhere, and `;` at the start of a word.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: usize| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    let comment = line
        .char_indices()
        .find(|&(at, character)| character == '#' || (character == ';' && starts_word(at)));
    comment.map_or(line, |(at, _)| &line[..at])
}

fn without_quotes(value: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_lose_their_padding_comments_and_quotes() {
        for (line, expected) in [
            ("\ta = 1\t# b=2", Some(("a", "1"))),
            ("a=1 ; remark", Some(("a", "1"))),
            ("a=", Some(("a", ""))),
            ("a=x;y=z", Some(("a", "x;y=z"))),
            ("a = \"my runs\"", Some(("a", "my runs"))),
            ("  # a=1", None),
            (";a=1", None),
            (" \t", None),
        ] {
            assert_eq!(parse_line(line).unwrap(), expected, "{line:?}");
        }
    }
}
