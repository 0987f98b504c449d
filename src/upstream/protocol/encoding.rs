//! A request as it is written to a server, under an id of the gateway's own.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::HeaderValue;

use crate::crypto::random;
use crate::json::{Lookup, Object};
use crate::mcp::headers::{
    Headers, {self},
};
use crate::mcp::{
    Method, meta, {self},
};
use crate::upstream::ClientProfile;

pub(in crate::upstream) struct Call {
    pub id: u64,
    pub method: Method,
    pub body: Bytes,
    pub headers: Headers,
}

impl Call {
    /// Under the stateless revision a request carries its `terms`, and repeats its name in headers.
    pub(in crate::upstream) fn on_terms(method: Method, mut params: Object, terms: &ClientProfile) -> Self {
        if !terms.revision.is_stateless() {
            return Self::new(method, params);
        }
        let id = own_id(&mut params);
        let name = method.name_key().and_then(|key| params.member(key)?.as_str());
        let mut headers = vec![(headers::METHOD, HeaderValue::from_static(method.as_str()))];
        headers.extend(name.map(|name| (headers::NAME, headers::encode(name))));
        Self { id, method, body: mcp::encode_request(&id.into(), method.as_str(), &terms.stamp(params)), headers }
    }

    /// For a handshake revision.
    pub(in crate::upstream) fn new(method: Method, mut params: Object) -> Self {
        let id = own_id(&mut params);
        Self { id, method, body: mcp::encode_request(&id.into(), method.as_str(), &params), headers: Headers::new() }
    }
}

/// A call's progress token is its id.
fn own_id(params: &mut Object) -> u64 {
    let id = next_id();
    if let Some(token) = params.member_mut("_meta").and_then(|own| own.member_mut(meta::PROGRESS_TOKEN)) {
        *token = id.into();
    }
    id
}

/// Ids start anywhere, so that replicas which share an upstream session do not collide.
pub(in crate::upstream) fn next_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(u64::from_be_bytes(random::bytes()) >> 14));
    NEXT.fetch_add(1, Relaxed)
}
