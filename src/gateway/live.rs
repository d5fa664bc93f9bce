//! The part of a session that lasts only as long as the process: its calls, questions and subscriptions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{OwnedMutexGuard, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::digest::random_bytes;
use crate::mcp::{Answer, Id};
use crate::upstream::{Notice, Outbox, Subscription};

pub const MAX_SUBSCRIPTIONS: usize = 256;
const NOTICE_BACKLOG: usize = 256;

pub struct Live {
    pub outbox: Outbox,
    pub subscriptions: Mutex<HashMap<SmolStr, Subscription>>,
    notices: Arc<tokio::sync::Mutex<mpsc::Receiver<Notice>>>,
    /// Ends the stream that is reading the notices, which began at this time.
    reader: Mutex<(CancellationToken, Timestamp)>,
    calls: Mutex<Vec<(Id, std::sync::Weak<CancellationToken>)>>,
    questions: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    next_question: AtomicU64,
}

/// A request to the client that awaits its answer.
pub struct Question<'a> {
    live: &'a Live,
    number: u64,
    answer: oneshot::Receiver<Answer>,
}

impl Default for Live {
    fn default() -> Live {
        let (outbox, notices) = mpsc::channel(NOTICE_BACKLOG);
        let (subscriptions, reader, calls, questions) = Default::default();
        // An id is never used twice in a session, which other processes serve too. JavaScript can hold any of these.
        let next_question = AtomicU64::new(u64::from_be_bytes(random_bytes()) >> 12);
        Live {
            outbox,
            subscriptions,
            notices: Arc::new(notices.into()),
            reader,
            calls,
            questions,
            next_question,
        }
    }
}

impl Live {
    /// The call can be cancelled for as long as the returned token is kept.
    pub fn begin_call(&self, id: &Id) -> Arc<CancellationToken> {
        let token = Arc::new(CancellationToken::new());
        let mut calls = self.calls.lock();
        calls.retain(|(_, token)| token.strong_count() > 0);
        calls.push((id.clone(), Arc::downgrade(&token)));
        token
    }

    /// Returns whether such a call runs here.
    pub fn cancel_call(&self, id: &Id) -> bool {
        let calls = self.calls.lock();
        let tokens = calls.iter().filter(|(own, _)| own == id).filter_map(|(_, token)| token.upgrade());
        tokens.map(|token| token.cancel()).count() > 0
    }

    pub fn new_question(&self) -> Question<'_> {
        let ((sender, answer), number) = (oneshot::channel(), self.next_question.fetch_add(1, Relaxed));
        self.questions.lock().insert(number, sender);
        Question { live: self, number, answer }
    }

    /// Returns whether that question is open here.
    pub fn answer_question(&self, id: &Id, answer: Answer) -> bool {
        let number = id.as_json().as_i64().map(i64::unsigned_abs);
        number
            .and_then(|number| self.questions.lock().remove(&number))
            .map(|sender| sender.send(answer))
            .is_some()
    }

    pub fn has_notices(&self) -> bool {
        self.outbox.capacity() < NOTICE_BACKLOG
    }

    /// Whether a stream of this process is reading the notices.
    pub fn is_heard(&self) -> bool {
        self.notices.try_lock().is_err()
    }

    pub fn take_unheard(&self) -> Vec<Notice> {
        self.notices
            .try_lock()
            .map(|mut notices| std::iter::from_fn(|| notices.try_recv().ok()).collect())
            .unwrap_or_default()
    }

    pub fn end_stream_before(&self, time: Timestamp) {
        let (stream, began) = &*self.reader.lock();
        if *began < time {
            stream.cancel();
        }
    }

    /// Each notice goes to one stream: the newest, since an older one may be dead without our knowing.
    pub async fn take_over_notices(&self) -> (OwnedMutexGuard<mpsc::Receiver<Notice>>, CancellationToken) {
        let replaced = CancellationToken::new();
        std::mem::replace(&mut *self.reader.lock(), (replaced.clone(), Timestamp::now())).0.cancel();
        (Arc::clone(&self.notices).lock_owned().await, replaced)
    }
}

impl Question<'_> {
    pub fn id(&self) -> Id {
        self.number.into()
    }

    pub async fn answer(&mut self) -> Option<Answer> {
        (&mut self.answer).await.ok()
    }
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.live.questions.lock().remove(&self.number);
    }
}
