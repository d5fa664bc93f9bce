//! Keep-alive connections, each of which runs inside the task that is using it.
//!
//! hyper-util's pool gives each connection a task of its own. A reply then passes between two tasks
//! piece by piece, so all replies in flight lie half-read in memory at once, and none is in the cache.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::lazy;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::coop::unconstrained;
use tower_service::Service;

use super::Failure;
use super::client::root_cause;

/// Node and uvicorn close an idle connection after five seconds. A call that met such a close could
/// not be sent again, so the pool lets go first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Each connection keeps its buffer, which hyper would let grow to 400 KiB. It also bounds a reply's headers.
const READ_BUFFER_BYTES: usize = 64 << 10;

pub struct Connections {
    connector: HttpsConnector<HttpConnector>,
    origins: Arc<Origins>,
}

type Origins = Mutex<HashMap<(Scheme, Authority), Arc<Idle>>>;

/// Those to one origin, the longest idle first.
type Idle = Mutex<Vec<(Instant, Connection)>>;

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    socket: Option<Box<Socket>>,
}

type Socket = http1::Connection<MaybeHttpsStream<TokioIo<TcpStream>>, Full<Bytes>>;

/// A response's body. When it is dropped, its connection is kept if all of it has been read.
pub struct ReplyBody {
    body: Incoming,
    /// After `body`, since hyper must see that go first.
    lease: Lease,
}

struct Lease {
    connection: Option<Connection>,
    idle: Arc<Idle>,
}

impl Connections {
    pub fn new(connector: HttpsConnector<HttpConnector>) -> Connections {
        Connections { connector, origins: Arc::default() }
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<ReplyBody>, Failure> {
        let path = request.uri().path_and_query().filter(|path| path.as_str() != "/").cloned();
        let url = std::mem::replace(request.uri_mut(), path.map(Uri::from).unwrap_or_default());
        let idle = self.idle_to(&url).ok_or_else(|| Failure::Unreachable("the URL has no host".into()))?;
        loop {
            let kept = idle.lock().pop().filter(|(since, _)| since.elapsed() < IDLE_TIMEOUT);
            let (mut connection, was_kept) = match kept {
                Some((_, connection)) => (connection, true),
                None => (Box::pin(self.connect(&url)).await?, false),
            };
            if was_kept && !connection.is_ready() {
                continue;
            }
            let mut response = pin!(connection.sender.try_send_request(request));
            match poll_fn(|context| connection.drive(context, |context| response.poll_unpin(context))).await {
                Ok(response) => {
                    let lease = Lease { connection: Some(connection), idle };
                    return Ok(response.map(|body| ReplyBody { body, lease }));
                }
                // hyper gives a request back only if none of it has left.
                Err(mut error) => match error.take_message().filter(|_| was_kept) {
                    Some(unsent) => request = unsent,
                    None => return Err(Failure::Broken(root_cause(&error.into_error()))),
                },
            }
        }
    }

    fn idle_to(&self, url: &Uri) -> Option<Arc<Idle>> {
        let (origin, mut origins) = ((url.scheme()?.clone(), url.authority()?.clone()), self.origins.lock());
        if origins.is_empty() {
            tokio::spawn(close_stale(Arc::clone(&self.origins)));
        }
        Some(Arc::clone(origins.entry(origin).or_default()))
    }

    async fn connect(&self, url: &Uri) -> Result<Connection, Failure> {
        let stream = self.connector.clone().call(url.clone()).await;
        let stream = stream.map_err(|error| Failure::Unreachable(root_cause(&*error)))?;
        let opened = http1::Builder::new().max_buf_size(READ_BUFFER_BYTES).handshake(stream).await;
        let (sender, socket) = opened.map_err(|error| Failure::Unreachable(root_cause(&error)))?;
        Ok(Connection { sender, socket: Some(Box::new(socket)) })
    }
}

/// Ends once no connection is idle or in use.
async fn close_stale(origins: Arc<Origins>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT / 4).await;
        let mut origins = origins.lock();
        origins.retain(|_, idle| {
            let (is_in_use, mut idle) = (Arc::strong_count(idle) > 1, idle.lock());
            idle.retain(|(since, _)| since.elapsed() < IDLE_TIMEOUT);
            is_in_use || !idle.is_empty()
        });
        if origins.is_empty() {
            return;
        }
    }
}

impl Connection {
    /// Polls for something that only this connection can bring.
    fn drive<T>(
        &mut self,
        context: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // With the task's own waker, the socket would wake the task that it is running in.
        if let Poll::Ready(done) = poll(&mut Context::from_waker(Waker::noop())) {
            return Poll::Ready(done);
        }
        self.run(context);
        poll(context)
    }

    /// False if a reply is unfinished, or if the server has since closed it or written to it.
    fn is_ready(&mut self) -> bool {
        // A task that has used up its turn would otherwise find nothing to read.
        unconstrained(lazy(|context| self.run(context))).now_or_never();
        self.sender.is_ready()
    }

    /// hyper reports a failure to whoever waits for the response or reads its body.
    fn run(&mut self, context: &mut Context<'_>) {
        self.socket.take_if(|socket| socket.poll_unpin(context).is_ready());
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let ReplyBody { body, lease } = self.get_mut();
        let Some(connection) = &mut lease.connection else { return Poll::Ready(None) };
        connection.drive(context, |context| Pin::new(&mut *body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take_if(Connection::is_ready) {
            self.idle.lock().push((Instant::now(), connection));
        }
    }
}
