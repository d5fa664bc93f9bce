//! A connection's bytes on their way in and out, as the limits see them.

use std::convert::Infallible;
use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::crowd::{Seat, Turn};
use crate::load::Hold;

/// Tells its seat what is read, and when writing is blocked.
pub struct Socket {
    pub stream: TcpStream,
    pub seat: Arc<Seat>,
}

/// A response's body. Its request counts, and so do its bytes, until the socket has taken them.
pub struct Outgoing {
    pub body: Body,
    pub hold: Option<Hold>,
    pub turn: Option<Turn>,
}

/// A body that lies in memory in three parts.
pub struct Parts(pub std::array::IntoIter<Bytes, 3>);

/// hyper drops it once it is written.
pub struct Piece {
    bytes: Chain<Chain<Bytes, Bytes>, Bytes>,
    _until_written: (Option<Hold>, Option<Turn>),
}

impl Socket {
    fn noted(&self, written: Poll<Result<usize>>) -> Poll<Result<usize>> {
        self.seat.note_write(written.is_pending());
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.seat.note_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.noted(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.noted(written)
    }

    /// Otherwise hyper would copy each piece into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Outgoing {
    /// hyper would send the last of a large body's `Parts` in a write of its own.
    fn next_part(&mut self, context: &mut Context<'_>) -> Bytes {
        let is_in_memory = self.body.size_hint().exact().is_some_and(|left| left > 0);
        match is_in_memory.then(|| Pin::new(&mut self.body).poll_frame(context)) {
            Some(Poll::Ready(Some(Ok(frame)))) => frame.into_data().unwrap_or_default(),
            _ => Bytes::new(),
        }
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Piece;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Piece>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context).map_ok(|frame| {
            frame.map_data(|first| {
                let bytes = first.chain(self.next_part(context)).chain(self.next_part(context));
                let held = match self.body.is_end_stream() {
                    true => (self.hold.take().map(|hold| hold.resized(bytes.remaining())), self.turn.take()),
                    false => (self.hold.as_ref().map(|hold| hold.beside(bytes.remaining())), None),
                };
                Piece { bytes, _until_written: held }
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl hyper::body::Body for Parts {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.len() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|part| part.len() as u64).sum())
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        self.bytes.chunks_vectored(slices)
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
