// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names, times and tables, for people to read.

use serde::{Deserialize, Serialize};
use std::fmt::{self, Write};
use unicode_width::UnicodeWidthStr;

/// Somebody else's text, in which all that is not printable is spelt out, as in `\n` or `\u{1b}`.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(from = "String")]
pub struct Text(String);

impl Text {
    pub fn new(raw: &str) -> Self {
        let mut text = String::new();
        for c in raw.chars() {
            // After another letter, `escape_debug` leaves a combining mark alone.
            if matches!(c, ' '..='~') || format!("a{c}").escape_debug().count() == 2 {
                text.push(c);
            } else {
                text.extend(c.escape_debug());
            }
        }
        Self(text)
    }

    /// From bytes that may be padded with NULs, and may not be UTF-8.
    pub fn padded(bytes: &[u8]) -> Self {
        let end = bytes.iter().rposition(|&byte| byte != 0);
        Self::new(&String::from_utf8_lossy(
            &bytes[..end.map_or(0, |end| end + 1)],
        ))
    }

    pub fn xml(&self) -> String {
        let text = self.0.replace('&', "&amp;").replace('"', "&quot;");
        text.replace('<', "&lt;").replace('>', "&gt;")
    }

    pub fn width(&self) -> usize {
        self.0.width()
    }
}

impl From<String> for Text {
    fn from(raw: String) -> Self {
        Self::new(&raw)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `ns` to three digits, with a unit.
pub fn time(ns: u64) -> String {
    let (size, unit) = match ns {
        0 => return "0".into(),
        1..1_000 => return format!("{ns}ns"),
        1_000..999_500 => (1e3, "us"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let number = ns as f64 / size;
    let decimals = usize::from(number < 9.995) + usize::from(number < 99.95);
    format!("{number:.decimals$}{unit}")
}

/// `part` of `whole`, in percent.
pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part.min(whole) as f64 / whole.max(1) as f64
}

/// Rows in columns. A heading that starts with `>` is that of a column of numbers.
pub fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> Vec<String> {
    let first = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows = || std::iter::once(&first).chain(&rows);
    let widths: [usize; N] =
        std::array::from_fn(|column| rows().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let mut line = String::new();
        for ((cell, width), heading) in row.iter().zip(widths).zip(headings) {
            let padding = " ".repeat(width - cell.width());
            let _ = match heading.starts_with('>') {
                true => write!(line, "{padding}{cell}  "),
                false => write!(line, "{cell}{padding}  "),
            };
        }
        line.trim_end().to_owned()
    };
    rows().map(line).collect()
}
