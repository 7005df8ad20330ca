//! Splits a pipeline into tokens.

use kernweave::Number;

use super::mistake;
use super::{Source, Span};
use crate::Result;

/// One that starts with another comes first.
const SYMBOLS: &[&str] = &[
    "...", "**", "%", ":", "==", "!=", "<=", ">=", "<<", ">>", "<", ">", "=", "+", "-", "*", "/",
    "@", ".", ",", "(", ")", "[", "]",
];

const QUOTES: [char; 2] = ['"', '\''];

pub const OPERATORS: &str = "the operators are + - * / % ** @ .T << >> == != < <= > >=; call others by name, as in and(a, b)";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Name,
    Number(Number),
    /// With its quotes.
    Text,
    Symbol(&'static str),
    /// `;`, or the end of a line outside brackets.
    Separator,
    End,
}

#[derive(Clone, Copy)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// The last token is `End`.
pub fn tokenize(source: &Source) -> Result<Vec<Token>> {
    let mut tokens = Vec::<Token>::new();
    let (mut start, mut line, mut open_brackets) = (0, 1_u32, 0_usize);
    while let Some(first) = source.text[start..].chars().next() {
        let rest = &source.text[start..];
        let span = Span { line, start, end: start + token_length(rest, first) };
        let kind = match first {
            ';' => Some(Kind::Separator),
            '\n' if open_brackets == 0 => Some(Kind::Separator),
            _ if first == '#' || first.is_whitespace() => None,
            _ => Some(classify(source.at(span)).map_err(|error| source.blame(span, error))?),
        };
        tokens.extend(kind.map(|kind| Token { kind, span }));
        match first {
            '\n' => line = line.saturating_add(1),
            '(' | '[' => open_brackets += 1,
            ')' | ']' => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
        start = span.end;
    }
    // Right after the last token, where what is missing belongs.
    let last = tokens.iter().rfind(|token| token.kind != Kind::Separator);
    let (line, end) = last.map_or((1, 0), |token| (token.span.line, token.span.end));
    tokens.push(Token { kind: Kind::End, span: Span { line, start: end, end } });
    Ok(tokens)
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(is_in_word)
        && parse_number(text).is_none()
}

pub fn parse_number(text: &str) -> Option<Number> {
    match text {
        "true" | "false" => Some(Number::Bool(text == "true")),
        // `parse` takes more spellings of these, which are left free to be names.
        "inf" | "nan" => text.parse().ok().map(Number::Float),
        _ if text.starts_with(char::is_alphabetic) => None,
        _ if let Ok(whole) = text.parse() => Some(Number::Int(whole)),
        _ => text.parse().ok().filter(|&value| is_in_range(text, value)).map(Number::Float),
    }
}

/// Whether the `value` is zero or infinite only if its `text` is.
fn is_in_range(text: &str, value: f64) -> bool {
    let digits = text.split(['e', 'E']).next().unwrap_or(text);
    value.is_finite() && value != 0.0 || !digits.contains(|digit| matches!(digit, '1'..='9'))
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn starts_number(text: &str) -> bool {
    text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit())
}

/// The bytes in the token, comment or space that `rest` starts with.
fn token_length(rest: &str, first: char) -> usize {
    let end = if first == '#' {
        rest.find('\n')
    } else if QUOTES.contains(&first) {
        let end = rest[1..].find([first, '\n']);
        end.map(|end| 1 + end + usize::from(rest[1 + end..].starts_with(first)))
    } else if starts_number(rest) {
        // Letters are taken too, so that `2x` is one bad number.
        let signs_exponent =
            |at: usize, c| matches!(c, '+' | '-') && rest[..at].ends_with(['e', 'E']);
        let belongs = |&(at, c): &(usize, char)| is_in_word(c) || c == '.' || signs_exponent(at, c);
        rest.char_indices().find(|next| !belongs(next)).map(|(at, _)| at)
    } else if is_in_word(first) {
        rest.find(|c| !is_in_word(c))
    } else {
        let symbol = SYMBOLS.iter().find(|&symbol| rest.starts_with(symbol));
        Some(symbol.map_or(first.len_utf8(), |symbol| symbol.len()))
    };
    end.unwrap_or(rest.len())
}

fn classify(text: &str) -> Result<Kind> {
    if let Some(symbol) = SYMBOLS.iter().find(|&&symbol| symbol == text) {
        Ok(Kind::Symbol(symbol))
    } else if let Some(number) = parse_number(text) {
        Ok(Kind::Number(number))
    } else if let Some(quote) = text.chars().next().filter(|first| QUOTES.contains(first)) {
        let unclosed = || {
            mistake("this text has no end")
                .with_help(format!("close it with `{quote}` on the same line"))
        };
        text[1..].ends_with(quote).then_some(Kind::Text).ok_or_else(unclosed)
    } else if is_name(text) {
        Ok(Kind::Name)
    } else if text.parse::<f64>().is_ok() {
        Err(mistake(format!("no type holds the number `{text}`"))
            .with_help("write a float within f64's range, `inf` or 0"))
    } else if starts_number(text) {
        Err(mistake(format!("`{text}` is no number")).with_help("write it as 2, 0.5 or 1e-5"))
    } else if text.starts_with(char::REPLACEMENT_CHARACTER) {
        Err(mistake("this character is in another encoding").with_help("save it as UTF-8"))
    } else {
        let problem = format!("`{}` has no meaning here", text.escape_debug());
        Err(mistake(problem).with_help(OPERATORS))
    }
}
