//! A charge to a budget, and its stored form.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

/// Stamps order the charges of one account: the millisecond, and below it a serial number.
pub(super) const SERIAL_BITS: u32 = 20;

/// One budget's total for one value of its `@per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    pub book: u64,
    pub key: [u8; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Charge {
    pub account: Account,
    /// The ledger sets it.
    pub stamp: u64,
    pub amount: u64,
    /// Whose share of the ledger it takes up.
    pub payer: u32,
    pub window_millis: u64,
}

/// What the store holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub charge: Charge,
    pub is_refund: bool,
}

impl Charge {
    pub fn millis(&self) -> u64 {
        self.stamp >> SERIAL_BITS
    }
}

impl Entry {
    const BYTES: usize = 53;

    pub fn write(&self, out: &mut Vec<u8>) {
        let Charge { account, stamp, amount, payer, window_millis } = self.charge;
        out.reserve(Entry::BYTES);
        out.put_slice(&account.key);
        [account.book, window_millis, amount, stamp].into_iter().for_each(|number| out.put_u64(number));
        out.put_u32(payer);
        out.put_u8(self.is_refund.into());
    }

    pub fn read_all(block: &[u8]) -> impl Iterator<Item = Entry> {
        block.chunks_exact(Entry::BYTES).map(|mut bytes| {
            let key = bytes.get_u128().to_be_bytes();
            let [book, window_millis, amount, stamp] = [(); 4].map(|()| bytes.get_u64());
            let charge = Charge {
                account: Account { book, key },
                stamp,
                amount,
                payer: bytes.get_u32(),
                window_millis,
            };
            Entry { charge, is_refund: bytes.get_u8() != 0 }
        })
    }
}
