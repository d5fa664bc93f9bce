//! Tells which parts of a configured value are secrets. Missing one leaks it, and masking a setting
//! corrupts the results that happen to hold its value.

use std::sync::LazyLock;

use regex::Regex;

const SECRET_WORDS: &str = "auth|authorization|key|token|secret|password|passwd|cookie|credentials?";
const SETTING_WORDS: &str = "mode|type|method|url|uri|endpoint|host|domain|path|file|dir|header|name|region";

/// A word or a number that is this long is unlikely to be a setting.
const LONG: usize = 16;

struct Patterns {
    secret_name: Regex,
    hinting_name: Regex,
    setting_name: Regex,
    /// `--api-key=…`, `Authorization: Bearer …`, `?token=…`, `Password=…;` or `"token": "…"`.
    assignment: Regex,
    url_login: Regex,
}

#[expect(clippy::expect_used, reason = "the patterns are constants")]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(&format!("(?i){pattern}")).expect("a valid pattern");
    Patterns {
        secret_name: compile(&format!("({SECRET_WORDS}|(^|[_-])(pat|pass))$")),
        hinting_name: compile(SECRET_WORDS),
        setting_name: compile(&format!("({SETTING_WORDS})$")),
        assignment: compile(&format!(
            r#"([a-z_-]*(?:{SECRET_WORDS})[a-z0-9_-]*)"? *[=:] *["']?(?:(?:bearer|basic|token) +)?([^\s"'&;]+)"#
        )),
        url_login: compile(r"://([^\s/:@]*:([^\s/]+))@"),
    }
});

/// The secrets in `text`, which is configured as `name` and holds the values of `variables`.
pub fn secrets_in(name: &str, text: &str, variables: &[(String, String)]) -> Vec<String> {
    let mut secrets = Vec::new();
    if variables.is_empty() {
        secrets.extend(text.split_whitespace().last().filter(|value| is_secret(name, value)));
    }
    for (variable, value) in variables {
        let is_stored = variable.starts_with("vault://") || super::secrets::file_path(variable).is_some();
        if is_stored || !is_plain(value) || is_secret(name, value) || is_secret(variable, value) {
            secrets.push(value.trim_start_matches("Bearer "));
        }
    }
    for (_, [name, value]) in PATTERNS.assignment.captures_iter(text).map(|found| found.extract()) {
        secrets.extend(Some(value).filter(|value| is_secret(name, value)));
    }
    for (_, [login, password]) in PATTERNS.url_login.captures_iter(text).map(|found| found.extract()) {
        // In `postgres:postgres@`, the password alone is also an everyday word.
        secrets.push(if login == format!("{password}:{password}") { login } else { password });
    }
    let decoded = |secret| percent_encoding::percent_decode_str(secret).decode_utf8_lossy().into_owned();
    secrets.into_iter().flat_map(|secret| [secret.to_owned(), decoded(secret)]).collect()
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_hinted = PATTERNS.hinting_name.is_match(name) && !PATTERNS.setting_name.is_match(name);
    PATTERNS.secret_name.is_match(name) || (is_hinted && !is_plain(value))
}

/// A path, or a short word or number.
fn is_plain(value: &str) -> bool {
    let is_word_or_number = value.chars().all(char::is_alphabetic) || value.parse::<f64>().is_ok();
    let is_path = value.starts_with('/') && !value.contains(['+', '=']);
    is_path || (value.len() < LONG && is_word_or_number)
}
