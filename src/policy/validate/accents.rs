//! Unicode has `é` as one character, and as `e` with a mark after it. The two look the same and Cedar tells
//! them apart, so a `forbid` with the wrong one never matches, and no reader can see why.

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use crate::config::{Config, Problems, Severity};
use crate::json::same_but_for_case;
use crate::policy::rule::Rule;

const MARKS: std::ops::RangeInclusive<char> = '\u{300}'..='\u{36f}';

/// The names outside ASCII that policies can meet, by what they look like.
pub struct Accents<'a> {
    config: &'a Config,
    by_look: HashMap<String, Vec<&'a str>>,
}

impl<'a> Accents<'a> {
    pub fn of(config: &'a Config) -> Accents<'a> {
        let mut by_look = HashMap::<_, Vec<_>>::default();
        for name in config.names_beyond_ascii() {
            by_look.entry(look_of(name)).or_default().push(name.as_str());
        }
        Accents { config, by_look }
    }

    /// A policy may have both forms, as one on arguments should.
    pub fn check(&self, rule: &Rule, problems: &mut Problems) {
        let words = Vec::from_iter(rule.vocabulary().into_iter().filter(|word| !word.is_ascii()));
        let looks = Vec::from_iter(words.iter().map(|word| look_of(word)));
        for (word, look) in words.iter().zip(&looks) {
            let known = self.by_look.get(look).map_or(&[][..], Vec::as_slice);
            if known.iter().any(|name| words.contains(name)) {
                continue;
            }
            if let Some(name) = known.iter().find(|name| !same_but_for_case(name, word)) {
                // Nothing stored may keep the gateway from starting.
                let severity = if self.config.stored_names.contains(*name) {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                let (word, name) = (word.escape_default(), name.escape_default());
                let problem =
                    rule.error(format!("\"{word}\" looks like \"{name}\", but has another Unicode form"));
                let help = format!("write \"{name}\", or the two will never match");
                problems.push(problem.help(help).severity(severity));
            } else if has_separate_accent(word) && looks.iter().filter(|other| *other == look).count() == 1 {
                let word = word.escape_default();
                let problem = rule.error(format!("\"{word}\" has an accent apart from its letter"));
                let help = "most callers send the two as one character, which would not match; add that form";
                problems.push(problem.help(help).severity(Severity::Warning));
            }
        }
    }
}

/// The same for all forms and letter cases of a text.
fn look_of(text: &str) -> String {
    text.to_lowercase().nfc().collect()
}

fn has_separate_accent(text: &str) -> bool {
    text.chars().zip(text.chars().skip(1)).any(|(letter, next)| letter.is_ascii() && MARKS.contains(&next))
}
