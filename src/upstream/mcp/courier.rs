//! Sends one link's HTTP requests with the right access token, and remembers which tokens its replies could hold.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use parking_lot::Mutex;

use crate::upstream::connections::ReplyBody;
use crate::upstream::destination::Destination;
use crate::upstream::oauth::Bearer;
use crate::upstream::{Behalf, Failure};

const REMEMBERED_TOKENS: usize = 8;

pub struct Courier {
    pub destination: Arc<Destination>,
    /// That of the link's latest call, for the requests that belong to no call.
    behalf: Mutex<Behalf>,
    tokens: Mutex<Vec<Arc<Bearer>>>,
}

impl Courier {
    pub fn new(destination: &Arc<Destination>, behalf: Behalf) -> Courier {
        Courier { destination: Arc::clone(destination), behalf: Mutex::new(behalf), tokens: Mutex::default() }
    }

    pub fn act_for(&self, behalf: &Behalf) {
        if let Behalf::Caller(Some(_)) = behalf {
            *self.behalf.lock() = behalf.clone();
        }
    }

    /// Without a caller's token of its own, a request goes out as the link's latest call did.
    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
        behalf: &Behalf,
    ) -> Result<Response<ReplyBody>, Failure> {
        let behalf = if let Behalf::Gateway = behalf { &self.behalf.lock().clone() } else { behalf };
        let bearer = self.destination.bearer(behalf).await?;
        // Before it is sent, since it may come back on another stream ahead of the response.
        if let Some(bearer) = &bearer {
            let mut tokens = self.tokens.lock();
            tokens.retain(|known| !Arc::ptr_eq(known, bearer));
            tokens.truncate(REMEMBERED_TOKENS - 1);
            tokens.insert(0, Arc::clone(bearer));
        }
        self.destination.send(request, bearer.as_deref()).await
    }

    pub fn mask(&self, json: Bytes) -> Bytes {
        let tokens = self.tokens.lock().clone();
        tokens.iter().fold(json, |json, bearer| bearer.mask.json(json))
    }
}
