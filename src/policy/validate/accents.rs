//! Unicode has `é` as one character, and as `e` with a mark after it. The two look the same and Cedar tells
//! them apart, so a `forbid` with the wrong one never matches, and no reader can see why.

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::config::{Config, Problems, Severity};
use crate::json::same_but_for_case;
use crate::policy::rule::Rule;

const MARKS: std::ops::RangeInclusive<char> = '\u{300}'..='\u{36f}';

/// The names outside ASCII that policies can meet, by what they look like.
pub struct Accents<'a>(HashMap<String, Vec<&'a str>>);

impl<'a> Accents<'a> {
    pub fn of(config: &'a Config) -> Accents<'a> {
        let mut by_look = HashMap::<_, Vec<_>>::default();
        for name in names_in(config).filter(|name| !name.is_ascii()) {
            by_look.entry(look_of(name)).or_default().push(name.as_str());
        }
        Accents(by_look)
    }

    /// A policy may have both forms, as one on arguments should.
    pub fn check(&self, rule: &Rule, problems: &mut Problems) {
        let words = Vec::from_iter(rule.vocabulary().into_iter().filter(|word| !word.is_ascii()));
        let looks = Vec::from_iter(words.iter().map(|word| look_of(word)));
        for (word, look) in words.iter().zip(&looks) {
            let known = self.0.get(look).map_or(&[][..], Vec::as_slice);
            if known.iter().any(|name| words.contains(name)) {
                continue;
            }
            if let Some(name) = known.iter().find(|name| !same_but_for_case(name, word)) {
                let (word, name) = (word.escape_default(), name.escape_default());
                let problem =
                    rule.error(format!("\"{word}\" looks like \"{name}\", but has another Unicode form"));
                problems.push(problem.help(format!("write \"{name}\", or the two will never match")));
            } else if has_separate_accent(word) && looks.iter().filter(|other| *other == look).count() == 1 {
                let word = word.escape_default();
                let problem = rule.error(format!("\"{word}\" has an accent apart from its letter"));
                let help = "most callers send the two as one character, which would not match; add that form";
                problems.push(problem.help(help).severity(Severity::Warning));
            }
        }
    }
}

fn names_in(config: &Config) -> impl Iterator<Item = &SmolStr> {
    let roster = &config.roster;
    let holders = roster.agents.iter().chain(&roster.users).chain(&roster.groups);
    let held = holders.flat_map(|(id, holder)| holder.apps.keys().chain(&holder.capabilities).chain([id]));
    let entities = roster.roles.values().flat_map(|role| role.by_operation()).flat_map(|(_, all)| all);
    let of_servers = config.servers.iter().flat_map(|(key, server)| {
        server.tools.values().flat_map(|tool| &tool.capability).chain(&server.capability).chain([key])
    });
    held.chain(roster.roles.keys()).chain(entities).chain(of_servers)
}

/// The same for all forms and letter cases of a text. Host names are folded in just this way (UTS 46).
fn look_of(text: &str) -> String {
    let is_separator = |letter: char| letter.is_ascii() && !letter.is_ascii_alphabetic();
    let folded = |word: &str| url::Host::parse(word).map_or_else(|_| word.into(), |host| host.to_string());
    let words = Vec::from_iter(text.split(is_separator).map(folded));
    words.join(" ") + &String::from_iter(text.matches(is_separator))
}

fn has_separate_accent(text: &str) -> bool {
    text.chars().zip(text.chars().skip(1)).any(|(letter, next)| letter.is_ascii() && MARKS.contains(&next))
}
