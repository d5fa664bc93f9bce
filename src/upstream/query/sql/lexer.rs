//! PostgreSQL's lexical rules, as far as they decide where a variable stands.

use smol_str::SmolStr;

use super::Fault;
use crate::upstream::query::text::Text;

/// Comments are left out.
pub struct Token<'a> {
    pub kind: Kind<'a>,
    pub text: &'a str,
    pub offset: usize,
    /// Space or a comment precedes it.
    pub is_spaced: bool,
}

#[derive(PartialEq)]
pub enum Kind<'a> {
    /// A keyword, a name or a number.
    Word,
    QuotedName,
    Symbol,
    Variable(SmolStr),
    /// Its value. `None` if it has backslash escapes, which are not undone.
    String(Option<std::borrow::Cow<'a, str>>),
}

pub fn tokens(sql: &str) -> Result<Vec<Token<'_>>, Fault> {
    let (mut tokens, mut rest, mut is_spaced) = (Vec::new(), sql, false);
    while !rest.is_empty() {
        let offset = sql.len() - rest.len();
        let (kind, length) = next(rest).map_err(|(message, help)| Fault { offset, message, help })?;
        let (text, after) = rest.split_at(length);
        let is_space = kind.is_none();
        tokens.extend(kind.map(|kind| Token { kind, text, offset, is_spaced }));
        (rest, is_spaced) = (after, is_space);
    }
    Ok(tokens)
}

impl Token<'_> {
    /// Whether it is one of these words or symbols, in any letter case.
    pub fn is(&self, choices: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol)
            && choices.split(' ').any(|choice| choice.eq_ignore_ascii_case(self.text))
    }

    pub fn is_operator(&self) -> bool {
        self.is("+ - * / < > = ~ ! @ # % ^ & | ?")
    }

    /// A variable, or a string with one in it.
    pub fn has_variable(&self) -> bool {
        matches!(self.kind, Kind::Variable(_) | Kind::String(_)) && self.text.contains("{{")
    }
}

/// The first token, or `None` for space and comments, with its length.
fn next(sql: &str) -> Result<(Option<Kind<'_>>, usize), (String, &'static str)> {
    let open = |what: &str| (format!("this {what} has no end"), "close it");
    let is_letter = |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii();
    let until = |ends: &dyn Fn(char) -> bool| sql.find(ends).unwrap_or(sql.len());
    let inner = |start: usize, end: usize| sql.get(start..end).unwrap_or_default();
    let (kind, length) = match sql.as_bytes() {
        [b'-', b'-', ..] => return Ok((None, until(&|letter| letter == '\n' || letter == '\r'))),
        [b'/', b'*', ..] => return Ok((None, comment_length(sql).ok_or_else(|| open("comment"))?)),
        [space, ..] if space.is_ascii_whitespace() => return Ok((None, 1)),
        [b'{', b'{', ..] => {
            let length = sql.find("}}").map_or(sql.len(), |end| end + 2);
            let text = Text::parse(inner(0, length)).map_err(|fault| (fault, "write the rest in SQL"))?;
            (Kind::Variable(text.only_variable().cloned().unwrap_or_default()), length)
        }
        [b'"', ..] => (Kind::QuotedName, quoted_length(sql, 1, b'"', false).ok_or_else(|| open("name"))?),
        [b'\'', ..] | [b'e' | b'E', b'\'', ..] => {
            let has_escapes = !sql.starts_with('\'');
            let start = 1 + usize::from(has_escapes);
            let length = quoted_length(sql, start, b'\'', has_escapes).ok_or_else(|| open("string"))?;
            let value = Some(inner(start, length - 1)).filter(|value| !(has_escapes && value.contains('\\')));
            (Kind::String(value.map(|value| value.replace("''", "'").into())), length)
        }
        [b'$', digit, ..] if digit.is_ascii_digit() => {
            return Err(("parameters are not numbered here".into(), "write `{{name}}`"));
        }
        [b'$', ..] => {
            let tag = inner(1, sql.len()).find(|letter| !is_letter(letter)).map(|end| inner(0, end + 2));
            let tag = tag.filter(|tag| tag.ends_with('$'));
            let tag = tag.ok_or_else(|| ("this `$` opens no string".to_owned(), "remove it"))?;
            let value = inner(tag.len(), sql.len()).split_once(tag).ok_or_else(|| open("string"))?.0;
            (Kind::String(Some(value.into())), value.len() + 2 * tag.len())
        }
        [b':', b':', ..] => (Kind::Symbol, 2),
        _ if sql.starts_with(is_letter) => (Kind::Word, until(&|letter| !is_letter(letter) && letter != '$')),
        _ => (Kind::Symbol, 1),
    };
    Ok((Some(kind), length))
}

/// Such comments nest.
fn comment_length(sql: &str) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match sql.as_bytes().get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

fn quoted_length(sql: &str, mut at: usize, quote: u8, has_escapes: bool) -> Option<usize> {
    loop {
        at += match sql.as_bytes().get(at..)? {
            [] => return None,
            [b'\\', ..] if has_escapes => 2,
            [first, second, ..] if *first == quote && *second == quote => 2,
            [first, ..] if *first == quote => return Some(at + 1),
            _ => 1,
        };
    }
}
