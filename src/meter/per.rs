//! What tells one bucket or budget from another, apart from arguments.

use smol_str::SmolStr;

/// With nothing set, all calls share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Per {
    pub principal: bool,
    pub tool: bool,
    pub server: bool,
    pub endpoint: bool,
}

/// Where a call stands in each of those respects.
pub struct Coordinates<'a> {
    pub principal: &'a SmolStr,
    pub tool: Option<&'a SmolStr>,
    pub server: Option<&'a SmolStr>,
    pub endpoint: &'a SmolStr,
}

impl Per {
    pub const WORDS: [&str; 5] = ["principal", "tool", "server", "endpoint", "all"];

    /// The error is the word that was not understood.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Per, &'a str> {
        let mut per = Per::default();
        for word in words {
            match word {
                "principal" => per.principal = true,
                "tool" => per.tool = true,
                "server" => per.server = true,
                "endpoint" => per.endpoint = true,
                "all" => {}
                _ => return Err(word),
            }
        }
        Ok(per)
    }

    pub fn words(self) -> impl Iterator<Item = &'static str> {
        let set = [self.principal, self.tool, self.server, self.endpoint];
        Per::WORDS.into_iter().zip(set).filter_map(|(word, is_set)| is_set.then_some(word))
    }

    pub fn key<'a>(self, call: &Coordinates<'a>) -> [Option<&'a SmolStr>; 4] {
        [
            self.principal.then_some(call.principal),
            call.tool.filter(|_| self.tool),
            call.server.filter(|_| self.server),
            self.endpoint.then_some(call.endpoint),
        ]
    }
}
