//! Finds the strings and numbers in JSON text, for the jobs that need their exact spelling.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub enum Token {
    /// The range includes the quotes.
    String(Range<usize>),
    Number(Range<usize>),
}

/// The tokens of `text` in order. It does not check that the text is valid.
pub fn tokens(text: &[u8]) -> impl Iterator<Item = Token> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start =
            next + text.get(next..)?.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        if text.get(start) != Some(&b'"') {
            let in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
            next = start + text.get(start..)?.iter().take_while(in_number).count();
            return Some(Token::Number(start..next));
        }
        next = start + 1;
        loop {
            let stop = next + memchr::memchr2(b'"', b'\\', text.get(next..)?)?;
            if text.get(stop) == Some(&b'"') {
                next = stop + 1;
                return Some(Token::String(start..next));
            }
            next = stop + 2;
        }
    })
}
