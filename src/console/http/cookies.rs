//! Cookies whose content is sealed, so that it can be neither read nor altered, and is good at every replica.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::response::Response;
use crate::clock::{millis, now_ms};
use crate::console::error::Result;
use crate::console::site::Site;
use crate::crypto::digest::{self, Digest};

/// Bounds how many cookies one response clears.
const MAX_COOKIES_READ: usize = 32;

/// One kind of cookie, which holds a `T`.
pub(in crate::console) struct SealedCookie<T> {
    name: &'static str,
    /// Tells cookies of one kind apart, where a browser can have several.
    suffix: String,
    content: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> SealedCookie<T> {
    pub(in crate::console) const fn named(name: &'static str) -> Self {
        Self { name, suffix: String::new(), content: PhantomData }
    }

    pub(in crate::console) fn with_suffix(&self, suffix: &str) -> Self {
        Self { suffix: suffix.to_owned(), ..Self::named(self.name) }
    }

    /// Clears the browser's cookies of this kind, except for those with the greatest suffixes that fit in the bounds.
    pub(in crate::console) fn keep_last(
        &self,
        site: &Site,
        headers: &HeaderMap,
        response: &mut Response,
        (max_cookies, max_bytes): (usize, usize),
    ) {
        let prefix = self.full_name(site);
        let sizes = BTreeMap::from_iter(cookies_in(headers).filter_map(|cookie| {
            Some((cookie.name().strip_prefix(&prefix)?.to_owned(), cookie.name().len() + cookie.value().len()))
        }));
        let mut bytes = 0;
        for (index, (suffix, size)) in sizes.iter().rev().enumerate().take(MAX_COOKIES_READ) {
            bytes += size;
            if index >= max_cookies || bytes > max_bytes {
                self.with_suffix(suffix).clear(site, response);
            }
        }
    }

    /// `None` if the cookie is absent, forged or expired.
    pub(in crate::console) async fn read(&self, site: &Site, headers: &HeaderMap) -> Result<Option<T>> {
        let Some(sealed) = self.value(site, headers) else { return Ok(None) };
        let opened: Option<(u64, T)> = site.unseal(&self.binding(), &sealed).await?;
        Ok(opened.filter(|(expires, _)| *expires > now_ms()).map(|(_, content)| content))
    }

    pub(in crate::console) fn is_present(&self, site: &Site, headers: &HeaderMap) -> bool {
        self.value(site, headers).is_some()
    }

    pub(in crate::console) fn set(&self, site: &Site, response: &mut Response, content: &T, lifetime: Duration) {
        let sealed = site.gateway.seals.seal(&self.binding(), &(now_ms() + millis(lifetime), content));
        self.write(site, response, sealed, lifetime);
    }

    pub(in crate::console) fn clear(&self, site: &Site, response: &mut Response) {
        self.write(site, response, String::new(), Duration::ZERO);
    }

    fn write(&self, site: &Site, response: &mut Response, value: String, lifetime: Duration) {
        let path = site.snapshot.public_path();
        let cookie = Cookie::build((self.full_name(site), value))
            .path(if path.is_empty() { "/" } else { path })
            .http_only(true)
            .secure(is_https(site))
            // With `Strict`, a link in a notification and the provider's redirect would come without the cookie.
            .same_site(SameSite::Lax)
            .max_age(lifetime.try_into().unwrap_or_default());
        if let Ok(header) = HeaderValue::try_from(cookie.to_string()) {
            response.headers_mut().append(SET_COOKIE, header);
        }
    }

    fn value(&self, site: &Site, headers: &HeaderMap) -> Option<String> {
        let name = self.full_name(site);
        let found = cookies_in(headers).find(|cookie| cookie.name() == name)?;
        Some(found.value().to_owned())
    }

    /// With `__Host-`, a browser lets no other host of the domain set the cookie. That prefix needs the path `/`.
    fn full_name(&self, site: &Site) -> String {
        let prefix = match (is_https(site), site.snapshot.public_path()) {
            (false, _) => "",
            (true, "") => "__Host-",
            (true, _) => "__Secure-",
        };
        format!("{prefix}toolgate_{}{}", self.name, self.suffix)
    }

    fn binding(&self) -> Digest {
        digest::of_fields(["console cookie", self.name])
    }
}

fn cookies_in(headers: &HeaderMap) -> impl Iterator<Item = Cookie<'_>> {
    // Another application on the same host may have set a cookie that is not ASCII.
    let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    lines.flat_map(Cookie::split_parse).flatten()
}

/// The config's checks allow anything else only on loopback.
fn is_https(site: &Site) -> bool {
    site.snapshot.public_url.starts_with("https:")
}
