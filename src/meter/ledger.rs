//! Every live charge, in an order that gives the total of any window from two look-ups.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use indexmap::IndexMap;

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
    /// Each account's lines, the oldest first. They are numbered, so that a sweep can stop and go on.
    accounts: IndexMap<[u8; 16], VecDeque<Line>, foldhash::fast::RandomState>,
    /// The longest window that it has had of late, so that shortening one and changing it back loses nothing.
    retention_millis: u64,
    /// When all that was charged under that window has left it.
    retention_ends: u64,
}

#[derive(Clone, Copy)]
struct Line {
    /// The account's running total before this line.
    before: u128,
    stamp: u64,
    amount: u64,
    payer: u32,
}

/// The book and the account that a sweep has come to.
#[derive(Clone, Copy, Default)]
pub struct Sweep(u64, usize);

impl Ledger {
    /// The sum of the charges from the millisecond `since` on, and the millisecond of the first.
    pub fn total(&self, account: Account, since: u64) -> (u64, Option<u64>) {
        let lines = self.books.get(&account.book).and_then(|book| book.accounts.get(&account.key));
        let ends = lines.and_then(|lines| {
            lines.get(lines.partition_point(|line| line.stamp < since << SERIAL_BITS)).zip(lines.back())
        });
        let Some((first, last)) = ends else { return (0, None) };
        ((last.after() - first.before).try_into().unwrap_or(u64::MAX), Some(first.stamp >> SERIAL_BITS))
    }

    pub fn share_of(&self, payer: u32) -> usize {
        self.shares.get(&payer).copied().unwrap_or(0)
    }

    /// Stamps the charge, and enters it. If the clock has gone back, it counts from the account's last charge.
    pub fn charge(&mut self, charge: Charge, now: u64) -> Charge {
        self.enter(Charge { stamp: now << SERIAL_BITS, ..charge })
    }

    /// Under its own stamp, unless its account has that one already, or a later one.
    fn enter(&mut self, charge: Charge) -> Charge {
        let book = self.books.entry(charge.account.book).or_default();
        let lines = book.accounts.entry(charge.account.key).or_insert_with(|| VecDeque::with_capacity(1));
        let stamp = lines.back().map_or(0, |last| last.stamp + 1).max(charge.stamp);
        let before = lines.back().map_or(0, Line::after);
        lines.push_back(Line { before, stamp, amount: charge.amount, payer: charge.payer });
        book.retain_for(charge.window_millis, stamp >> SERIAL_BITS);
        *self.shares.entry(charge.payer).or_default() += 1;
        Charge { stamp, ..charge }
    }

    pub fn refund(&mut self, charge: &Charge) {
        let book = self.books.get_mut(&charge.account.book);
        let Some(lines) = book.and_then(|book| book.accounts.get_mut(&charge.account.key)) else { return };
        let Ok(place) = lines.binary_search_by_key(&charge.stamp, |line| line.stamp) else { return };
        let Some(line) = lines.remove(place) else { return };
        for later in lines.range_mut(place..) {
            later.before -= u128::from(line.amount);
        }
        release(&mut self.shares, line.payer);
    }

    /// Enters what was stored, in any order. A refund takes back one equal charge.
    pub fn restore(&mut self, mut entries: Vec<Entry>) {
        entries.sort_unstable();
        for equal in entries.chunk_by(|left, right| left.charge == right.charge) {
            let refunds = equal.iter().filter(|entry| entry.is_refund).count();
            let charges = equal.iter().map(|entry| entry.charge);
            match equal.len().checked_sub(2 * refunds) {
                Some(standing) => charges.take(standing).for_each(|charge| _ = self.enter(charge)),
                // The charge was entered before.
                None => charges.take(1).for_each(|charge| self.refund(&charge)),
            }
        }
    }

    /// Keeps a book's charges for a window that has grown since they were made.
    pub fn retain_for(&mut self, book: u64, window_millis: u64, now: u64) {
        self.books.entry(book).and_modify(|book| book.retain_for(window_millis, now));
    }

    /// The millisecond from which no window needs the charge.
    pub fn expiry_of(&self, charge: &Charge) -> u64 {
        let retention = self.books.get(&charge.account.book).map_or(0, |book| book.retention_millis);
        charge.millis() + retention.max(charge.window_millis)
    }

    /// Drops what has expired among the next few thousand lines, so that no call waits long for the
    /// lock. Returns where to go on.
    pub fn sweep(&mut self, Sweep(number, mut place): Sweep, now: u64) -> Option<Sweep> {
        const STEP: usize = 2_000;
        let (&number, book) = self.books.range_mut(number..).next()?;
        let retention = book.retention_millis;
        for _ in 0..STEP {
            let Some((_, lines)) = book.accounts.get_index_mut(place) else { break };
            if let Some(line) = lines.pop_front_if(|line| (line.stamp >> SERIAL_BITS) + retention <= now) {
                release(&mut self.shares, line.payer);
            } else if lines.is_empty() {
                book.accounts.swap_remove_index(place);
            } else {
                lines.shrink_to(4 * lines.len());
                place += 1;
            }
        }
        if place < book.accounts.len() {
            return Some(Sweep(number, place));
        }
        book.accounts.shrink_to(4 * book.accounts.len());
        if book.accounts.is_empty() {
            self.books.remove(&number);
        }
        number.checked_add(1).map(|next| Sweep(next, 0))
    }

    pub fn charges(&self) -> usize {
        self.shares.values().sum()
    }
}

impl Book {
    fn retain_for(&mut self, window_millis: u64, now: u64) {
        if window_millis >= self.retention_millis || self.retention_ends <= now {
            self.retention_millis = window_millis;
            self.retention_ends = self.retention_ends.max(now + window_millis);
        }
    }
}

impl Line {
    fn after(&self) -> u128 {
        self.before + u128::from(self.amount)
    }
}

fn release(shares: &mut HashMap<u32, usize>, payer: u32) {
    match shares.get_mut(&payer) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = shares.remove(&payer),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACCOUNT: Account = Account { book: 1, key: [0; 16] };

    fn charge(account: Account, amount: u64, window_millis: u64) -> Charge {
        Charge { account, stamp: 0, amount, payer: 0, window_millis }
    }

    fn charges_after_sweep(ledger: &mut Ledger, now: u64) -> usize {
        std::iter::successors(Some(Sweep::default()), |from| ledger.sweep(*from, now)).for_each(drop);
        ledger.charges()
    }

    #[test]
    fn a_shortened_window_stops_holding_charges_once_the_old_one_has_passed() {
        let mut ledger = Ledger::default();
        ledger.charge(charge(ACCOUNT, 1, 1_000), 0);
        ledger.charge(charge(ACCOUNT, 1, 10), 900);
        assert_eq!(charges_after_sweep(&mut ledger, 999), 2);
        ledger.charge(charge(ACCOUNT, 1, 10), 1_000);
        assert_eq!(charges_after_sweep(&mut ledger, 1_000), 1);
    }

    #[test]
    fn a_sweep_in_steps_reaches_every_account() {
        let mut ledger = Ledger::default();
        for number in 0..10_000_u128 {
            let account = Account { book: (number % 2) as u64, key: number.to_be_bytes() };
            ledger.charge(charge(account, 1, 10), (number % 5) as u64);
        }
        assert_eq!([9, 12, 14].map(|now| charges_after_sweep(&mut ledger, now)), [10_000, 4_000, 0]);
    }

    #[test]
    fn a_total_too_large_to_hold_does_not_wrap() {
        let mut ledger = Ledger::default();
        (0..4).for_each(|now| _ = ledger.charge(charge(ACCOUNT, 1 << 62, 10), now));
        assert_eq!([0, 1].map(|since| ledger.total(ACCOUNT, since).0), [u64::MAX, 3 << 62]);
    }
}
