//! Text for a terminal.

/// Text from a caller or a server must not drive the terminal, forge a line, or hide from its reader.
pub fn visible(text: &str) -> String {
    let is_plain = |letter: char| "\\\"'".contains(letter) || letter.escape_debug().len() == 1;
    text.chars()
        .map(|letter| if is_plain(letter) { letter.to_string() } else { letter.escape_default().to_string() })
        .collect()
}
