//! The query by which a long list is searched and cut into pages.

use serde::Deserialize;

const MAX_LIMIT: usize = 500;

#[derive(Deserialize)]
#[serde(default)]
pub struct Paging {
    pub search: String,
    pub offset: usize,
    pub limit: usize,
}

/// Narrows a list to what one agent or user has.
#[derive(Deserialize)]
pub struct OnlyOf {
    principal: Option<String>,
}

impl OnlyOf {
    pub fn admits(&self, id: &str) -> bool {
        self.principal.as_ref().is_none_or(|only| only == id)
    }
}

impl Default for Paging {
    fn default() -> Paging {
        Paging { search: String::new(), offset: 0, limit: 50 }
    }
}

impl Paging {
    /// Whether one of an item's names holds the search text, in any case.
    pub fn matches<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let wanted = self.search.trim().to_lowercase();
        wanted.is_empty() || names.into_iter().any(|name| name.to_lowercase().contains(&wanted))
    }

    /// The number of all, and the page.
    pub fn cut<T>(&self, all: impl Iterator<Item = T>) -> (usize, Vec<T>) {
        let all = Vec::from_iter(all);
        (all.len(), all.into_iter().skip(self.offset).take(self.limit.min(MAX_LIMIT)).collect())
    }
}
