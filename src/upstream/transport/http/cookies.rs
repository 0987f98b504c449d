//! The cookies of one upstream session, by which a load balancer finds the server that holds it.
//!
//! A session has one origin, so `Domain`, `Path` and `Secure` are not read.

use std::sync::Arc;

use cookie::Cookie;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::clock::now_ms;

/// Of all names and values in a jar. The oldest cookies give way.
const MAX_BYTES: usize = 8 << 10;
/// Cookies go to other replicas inside the client's session id, which has to fit into a header.
const MAX_PORTABLE_BYTES: usize = 1 << 10;

#[derive(Clone, Default)]
pub(crate) struct CookieJar(Arc<Mutex<IndexMap<String, StoredCookie>>>);

#[derive(Serialize, Deserialize)]
struct StoredCookie {
    value: String,
    /// In Unix seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<i64>,
}

impl CookieJar {
    /// Keeps the cookies that a response sets.
    pub(super) fn store(&self, response: &HeaderMap) {
        for header in response.get_all(SET_COOKIE) {
            let Some(cookie) = header.to_str().ok().and_then(|text| Cookie::parse(text).ok()) else { continue };
            let by_age = cookie.max_age().map(|age| now_seconds().saturating_add(age.whole_seconds()));
            let expires = by_age.or_else(|| Some(cookie.expires_datetime()?.unix_timestamp()));
            let mut cookies = self.0.lock();
            cookies.shift_remove(cookie.name());
            if header.len() <= MAX_BYTES {
                cookies.insert(cookie.name().to_owned(), StoredCookie { value: cookie.value().to_owned(), expires });
            }
            while size(&cookies) > MAX_BYTES {
                cookies.shift_remove_index(0);
            }
        }
    }

    /// Adds the cookies to a request, after any that the upstream's `headers` set.
    pub(super) fn add_to(&self, request: &mut HeaderMap) {
        let mut cookies = self.0.lock();
        cookies.retain(|_, cookie| cookie.expires.is_none_or(|expires| expires > now_seconds()));
        if cookies.is_empty() {
            return;
        }
        let configured = request.get(COOKIE).map(|header| header.as_bytes().to_vec());
        let stored = cookies.iter().map(|(name, cookie)| format!("{name}={}", cookie.value).into_bytes());
        let pairs = Vec::from_iter(configured.into_iter().chain(stored));
        if let Ok(mut header) = HeaderValue::from_bytes(&pairs.join(&b"; "[..])) {
            header.set_sensitive(true);
            request.insert(COOKIE, header);
        }
    }

    /// Whether the jar stays out of the session's serialized form, because it is empty or too large.
    pub(crate) fn is_left_behind(&self) -> bool {
        !(1..=MAX_PORTABLE_BYTES).contains(&size(&self.0.lock()))
    }
}

impl Serialize for CookieJar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.lock().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for CookieJar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Arc::new(Mutex::new(IndexMap::deserialize(deserializer)?))))
    }
}

/// Each cookie counts for 32 bytes more than its text, which bounds their number too.
fn size(cookies: &IndexMap<String, StoredCookie>) -> usize {
    cookies.iter().map(|(name, cookie)| name.len() + cookie.value.len() + 32).sum()
}

fn now_seconds() -> i64 {
    (now_ms() / 1000).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent_after(set_cookies: &[&str]) -> String {
        let jar = CookieJar::default();
        jar.store(&set_cookies.iter().map(|text| (SET_COOKIE, text.parse().unwrap())).collect());
        let mut request = HeaderMap::from_iter([(COOKIE, HeaderValue::from_static("own=1"))]);
        jar.add_to(&mut request);
        request[COOKIE].to_str().unwrap().to_owned()
    }

    #[test]
    fn a_cookie_is_sent_until_it_is_replaced_or_expires() {
        assert_eq!(sent_after(&["a=1; Path=/; HttpOnly", "b=\"x\"", "a=2; Max-Age=60"]), "own=1; b=\"x\"; a=2");
        assert_eq!(
            sent_after(&["a=1", "a=; Max-Age=0", "b=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT", "junk"]),
            "own=1"
        );
    }

    #[test]
    fn the_oldest_cookies_give_way() {
        let large = ["a", "b", "c"].map(|name| format!("{name}={}", "x".repeat(4000)));
        assert_eq!(sent_after(&[&large[0], &large[1], &large[2]]), format!("own=1; {}; {}", large[1], large[2]));
    }
}
