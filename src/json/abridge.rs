//! Shortens JSON text, so that `serde_json` can check its grammar without walking through long strings.
//!
//! A parser stops at each escape, and a tool's text has one every few dozen bytes. Here 64 bytes are
//! checked at a time, and only what is valid inside a string is left out. So the short text is JSON
//! exactly if the whole one is.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

const BLOCK: usize = 64;
const SHORTEST_CUT: usize = 4 * BLOCK;
const LONGEST_ESCAPE: usize = br"\u0000".len();

/// Stands for what is left out, so that a shortened string does not read as some word of the protocol.
const GAP: char = '…';

pub struct Abridged<'a> {
    pub text: Cow<'a, str>,
    /// Where each gap ends in `text`, and how much further on that is in the whole.
    gaps: Vec<(usize, usize)>,
}

impl<'a> Abridged<'a> {
    pub fn of(whole: &'a str) -> Abridged<'a> {
        let (mut text, mut gaps, mut copied) = (String::new(), Vec::new(), 0);
        if whole.len() > SHORTEST_CUT {
            for cut in dispatch!(Level::new(), simd => string_middles(simd, whole.as_bytes())) {
                let Some(cut) = between_characters(whole, cut) else { continue };
                text.push_str(whole.get(copied..cut.start).unwrap_or_default());
                text.push(GAP);
                gaps.push((text.len(), cut.end - text.len()));
                copied = cut.end;
            }
        }
        let rest = whole.get(copied..).unwrap_or_default();
        Abridged { text: if gaps.is_empty() { rest.into() } else { (text + rest).into() }, gaps }
    }

    /// Where a key or a value, which must be a slice of `text`, stands in the whole.
    pub fn place_of(&self, part: &str) -> Range<usize> {
        let in_whole = |place: usize| {
            let gaps_before = self.gaps.partition_point(|(end, _)| *end < place);
            place + gaps_before.checked_sub(1).and_then(|last| self.gaps.get(last)).map_or(0, |gap| gap.1)
        };
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        in_whole(start)..in_whole(start + part.len())
    }
}

/// The long runs of blocks that lie inside one string, and hold nothing that a string may not.
#[inline(always)]
fn string_middles<S: Simd>(simd: S, text: &[u8]) -> Vec<Range<usize>> {
    let (mut middles, mut run) = (Vec::new(), 0..0);
    let (mut is_in_string, mut first_is_escaped) = (false, false);
    for (block, start) in text.as_chunks::<BLOCK>().0.iter().zip((0..).step_by(BLOCK)) {
        // One bit for each byte.
        let bytes = u8x64::from_slice(simd, block);
        let (quotes, backslashes) = (bytes.simd_eq(b'"').to_bitmask(), bytes.simd_eq(b'\\').to_bitmask());
        let escaped = escaped_by(backslashes, &mut first_is_escaped);
        let ends = quotes & !escaped;
        let is_middle = is_in_string
            && ends | bytes.simd_lt(b' ').to_bitmask() == 0
            && are_escapes(text, start, escaped & !(quotes | backslashes | bytes.simd_eq(b'n').to_bitmask()));
        if is_middle {
            run.end = start + BLOCK;
            continue;
        }
        is_in_string ^= ends.count_ones() % 2 == 1;
        middles.extend((run.len() >= SHORTEST_CUT).then_some(run));
        run = start + BLOCK..start + BLOCK;
    }
    middles.extend((run.len() >= SHORTEST_CUT).then_some(run));
    middles
}

/// The bytes that follow an odd number of backslashes.
#[inline(always)]
fn escaped_by(backslashes: u64, first_is_escaped: &mut bool) -> u64 {
    const EVEN: u64 = u64::MAX / 3;
    let carried = u64::from(*first_is_escaped);
    let backslashes = backslashes & !carried;
    let after_backslash = backslashes << 1 | carried;
    // Adding its first bit clears a row of backslashes, which leaves the rows that start at an even place.
    let (even_rows, overflows) = backslashes.overflowing_add(backslashes & !after_backslash & !EVEN);
    *first_is_escaped = overflows;
    (EVEN ^ even_rows << 1) & after_backslash
}

#[inline(always)]
fn are_escapes(text: &[u8], start: usize, mut places: u64) -> bool {
    while places != 0 {
        match text.get(start + places.trailing_zeros() as usize..) {
            Some([b'/' | b'b' | b'f' | b'r' | b't', ..]) => {}
            Some([b'u', a, b, c, d, ..]) if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => {}
            _ => return false,
        }
        places &= places - 1;
    }
    true
}

/// Narrows a cut until it splits no character and no escape.
fn between_characters(text: &str, cut: Range<usize>) -> Option<Range<usize>> {
    let is_between = |place: &usize| {
        let before = text.as_bytes().get(place.saturating_sub(LONGEST_ESCAPE - 1)..*place);
        text.is_char_boundary(*place) && before.is_some_and(|before| !before.contains(&b'\\'))
    };
    let mut places = (cut.start..=cut.end).filter(is_between);
    Some(places.next()?..places.next_back()?).filter(|cut| cut.len() >= BLOCK)
}
