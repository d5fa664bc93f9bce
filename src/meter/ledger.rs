//! Every live charge, in an order that gives the total of any window from two look-ups.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::charge::SERIAL_BITS;
use super::{Account, Charge, Entry};

#[derive(Default)]
pub struct Ledger {
    books: BTreeMap<u64, Book>,
    /// How many charges each payer has.
    shares: HashMap<u32, usize>,
}

#[derive(Default)]
struct Book {
    lines: BTreeMap<Position, Line>,
    /// The longest window that it has had, so that shortening one and changing it back loses nothing.
    retention_millis: u64,
}

/// An account's key, and a stamp.
type Position = ([u8; 16], u64);

#[derive(Clone, Copy)]
struct Line {
    /// The account's running total before this line. It wraps, since only differences are read.
    before: u64,
    amount: u64,
    payer: u32,
}

/// How far a sweep has come.
#[derive(Clone, Copy, Default)]
pub struct Sweep(u64, Position);

impl Ledger {
    /// The sum of the charges from the millisecond `since` on, and the millisecond of the first.
    pub fn total(&self, account: Account, since: u64) -> (u64, Option<u64>) {
        let Some(book) = self.books.get(&account.book) else { return (0, None) };
        let mut lines = book.lines.range((account.key, since << SERIAL_BITS)..=(account.key, u64::MAX));
        let Some(((_, stamp), first)) = lines.next() else { return (0, None) };
        let last = lines.next_back().map_or(first, |(_, line)| line);
        (last.after().wrapping_sub(first.before), Some(stamp >> SERIAL_BITS))
    }

    pub fn share_of(&self, payer: u32) -> usize {
        self.shares.get(&payer).copied().unwrap_or(0)
    }

    /// Stamps the charge, and enters it. If the clock has gone back, it counts from the account's last charge.
    pub fn charge(&mut self, charge: Charge, now: u64) -> Charge {
        let (book, key) = (self.books.entry(charge.account.book).or_default(), charge.account.key);
        let last = book.lines.range((key, 0)..=(key, u64::MAX)).next_back();
        let stamp = last.map_or(0, |((_, stamp), _)| stamp + 1).max(now << SERIAL_BITS);
        let before = last.map_or(0, |(_, line)| line.after());
        book.lines.insert((key, stamp), Line { before, amount: charge.amount, payer: charge.payer });
        book.retention_millis = book.retention_millis.max(charge.window_millis);
        *self.shares.entry(charge.payer).or_default() += 1;
        Charge { stamp, ..charge }
    }

    pub fn refund(&mut self, charge: &Charge) {
        let position = (charge.account.key, charge.stamp);
        let Some(book) = self.books.get_mut(&charge.account.book) else { return };
        let Some(line) = book.lines.remove(&position) else { return };
        for (_, later) in book.lines.range_mut(position..=(position.0, u64::MAX)) {
            later.before = later.before.wrapping_sub(line.amount);
        }
        release(&mut self.shares, line.payer);
    }

    /// Enters what was stored, in any order. A refund takes back one equal charge.
    pub fn restore(&mut self, mut entries: Vec<Entry>) {
        entries.sort_unstable();
        for equal in entries.chunk_by(|left, right| left.charge == right.charge) {
            let refunds = equal.iter().filter(|entry| entry.is_refund).count();
            match equal.first() {
                Some(Entry { charge, .. }) if 2 * refunds < equal.len() => {
                    _ = self.charge(*charge, charge.millis())
                }
                Some(Entry { charge, .. }) if 2 * refunds > equal.len() => self.refund(charge),
                _ => {}
            }
        }
    }

    /// Keeps a book's charges for a window that has grown since they were made.
    pub fn retain_for(&mut self, book: u64, window_millis: u64) {
        self.books
            .entry(book)
            .and_modify(|book| book.retention_millis = book.retention_millis.max(window_millis));
    }

    /// The millisecond from which no window needs the charge.
    pub fn expiry_of(&self, charge: &Charge) -> u64 {
        let retention = self.books.get(&charge.account.book).map_or(0, |book| book.retention_millis);
        charge.millis() + retention.max(charge.window_millis)
    }

    /// Drops what has expired among the next few thousand lines, so that no call waits long for the
    /// lock. Returns where to go on.
    pub fn sweep(&mut self, Sweep(number, from): Sweep, now: u64) -> Option<Sweep> {
        const STEP: usize = 2_000;
        let (&number, book) = self.books.range_mut(number..).next()?;
        let end = book.lines.range(from..).nth(STEP).map(|(position, _)| *position);
        let retention = book.retention_millis;
        let range = from..end.unwrap_or(([u8::MAX; 16], u64::MAX));
        for (_, line) in
            book.lines.extract_if(range, |(_, stamp), _| (stamp >> SERIAL_BITS) + retention <= now)
        {
            release(&mut self.shares, line.payer);
        }
        if book.lines.is_empty() {
            self.books.remove(&number);
        }
        end.map(|end| Sweep(number, end))
            .or(number.checked_add(1).map(|next| Sweep(next, Position::default())))
    }

    pub fn charges(&self) -> usize {
        self.shares.values().sum()
    }
}

impl Line {
    fn after(&self) -> u64 {
        self.before.wrapping_add(self.amount)
    }
}

fn release(shares: &mut HashMap<u32, usize>, payer: u32) {
    match shares.get_mut(&payer) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = shares.remove(&payer),
    }
}
