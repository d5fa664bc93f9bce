//! Reads a whole HTTP body, of a request or of an upstream's reply.

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Body;

use super::{Excess, take_bytes};

pub enum Uncollected<E> {
    TooLarge,
    NoRoom(Excess),
    Broken(E),
}

/// A declared length is taken at once, so that the excess is refused before it is read.
pub async fn collect<B>(body: &mut B, limit: usize) -> Result<Bytes, Uncollected<B::Error>>
where
    B: Body<Data = Bytes> + Unpin,
{
    let mut taken = 0;
    let mut make_room = |length: usize| {
        (length <= limit).then_some(()).ok_or(Uncollected::TooLarge)?;
        let more = length.saturating_sub(taken);
        taken += more;
        take_bytes(more).map_err(Uncollected::NoRoom)
    };
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    make_room(declared)?;
    // Pieces are copied as they come, since each would keep a whole read buffer alive.
    let mut whole = BytesMut::new();
    while let Some(frame) = body.frame().await {
        let Ok(piece) = frame.map_err(Uncollected::Broken)?.into_data() else { continue };
        if whole.is_empty() && piece.len() == declared && body.is_end_stream() {
            return Ok(piece);
        }
        make_room(whole.len() + piece.len())?;
        whole.reserve(declared.saturating_sub(whole.len()));
        whole.extend_from_slice(&piece);
    }
    Ok(whole.freeze())
}
