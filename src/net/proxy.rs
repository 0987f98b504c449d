//! Chooses the proxy, if any, through which a URL is reached.

use std::fmt;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use secrecy::SecretString;
use url::Url;

use super::address;

/// The default uses no proxy. The URLs may hold passwords, so this type has no `Debug`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ProxyRules {
    for_http: Option<String>,
    for_https: Option<String>,
    /// The value of NO_PROXY.
    exceptions: String,
}

/// It is displayed without its credentials.
pub(super) struct ProxyServer(Intercept);

impl ProxyRules {
    /// One proxy for every URL. An error does not quote `url`.
    pub(crate) fn from_url(url: &str) -> Result<Self, String> {
        let url = proxy_url(url).ok_or(
            "must be `env`, `false` or a URL such as http://proxy.example.com:3128, \
             with any special character in a password percent-encoded",
        )?;
        Ok(Self { for_http: Some(url.clone()), for_https: Some(url), exceptions: String::new() })
    }

    /// A variable that cannot be used is an error, because ignoring it would send requests around the proxy.
    pub(crate) fn from_env() -> Result<Self, String> {
        Self::from_variables(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let read = |name: &str| {
            let spellings = [name.to_owned(), name.to_lowercase()];
            spellings.iter().find_map(|name| lookup(name).filter(|value| !value.trim().is_empty()))
        };
        let read_url = |name: &str| -> Result<Option<String>, String> {
            let Some(value) = read(name) else { return Ok(None) };
            let url = if value.contains("://") { value } else { format!("http://{}", value.trim()) };
            let problem = || format!("the environment variable {name} must be the http:// or https:// URL of a proxy");
            proxy_url(&url).map(Some).ok_or_else(problem)
        };
        Ok(Self {
            for_http: read_url("HTTP_PROXY")?,
            for_https: read_url("HTTPS_PROXY")?,
            exceptions: read("NO_PROXY").unwrap_or_default(),
        })
    }

    /// The encoded credentials in each plain HTTP request. A proxy that passes them on lets a server repeat them.
    pub(crate) fn credentials_in_requests(&self) -> Option<SecretString> {
        let matcher = Matcher::builder().all(self.for_http.as_ref()?).build();
        let proxy = matcher.intercept(&Uri::from_static("http://any.invalid"))?;
        Some(proxy.basic_auth()?.to_str().ok()?.strip_prefix("Basic ")?.into())
    }

    pub(super) fn server_for(&self, url: &Uri) -> Option<ProxyServer> {
        let proxy = if url.scheme_str() == Some("https") { self.for_https.as_ref() } else { self.for_http.as_ref() }?;
        let entries = self.exceptions.split([',', ' ']);
        let exceptions: Vec<_> = entries.filter_map(|entry| excepted_host(entry, address::port(url))).collect();
        if address::is_loopback(url) || exceptions.contains(&"*") {
            return None;
        }
        Matcher::builder().all(proxy).no(exceptions.join(",")).build().intercept(url).map(ProxyServer)
    }
}

impl ProxyServer {
    pub(super) fn url(&self) -> &Uri {
        self.0.uri()
    }

    /// The value for `Proxy-Authorization`.
    pub(super) fn authorization(&self) -> Option<&HeaderValue> {
        self.0.basic_auth()
    }
}

impl fmt::Display for ProxyServer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.url().to_string().trim_end_matches('/'))
    }
}

/// The URL in the normal form that the matcher can read. One with a path is refused, because an unencoded `/`, `?`
/// or `#` in a password would make the user's name the host.
fn proxy_url(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let has_no_path = url.path() == "/" && url.query().is_none() && url.fragment().is_none();
    (has_no_path && url.as_str().parse::<Uri>().is_ok()).then(|| url.into())
}

/// An entry of NO_PROXY as the matcher reads it, or `None` if it is for another port. The matcher knows neither
/// `example.com:8443` nor `*.example.com`.
fn excepted_host(entry: &str, port: u16) -> Option<&str> {
    let is_whole_host = |host: &str| host.ends_with(']') || !host.contains(':');
    let host = match entry.rsplit_once(':').filter(|(host, _)| is_whole_host(host)) {
        Some((host, its_port)) => (its_port.parse() == Ok(port)).then_some(host)?,
        None => entry,
    };
    Some(host.strip_prefix("*.").unwrap_or(host).trim_matches(['[', ']']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_variables(variables: &[(&str, &str)]) -> Result<ProxyRules, String> {
        ProxyRules::from_variables(|wanted| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
        })
    }

    fn proxy_for(rules: &ProxyRules, url: &str) -> Option<String> {
        rules.server_for(&url.parse().unwrap()).map(|proxy| proxy.to_string())
    }

    #[test]
    fn each_scheme_has_its_variable_in_either_case() {
        let variables = [("HTTP_PROXY", ""), ("http_proxy", "plain.test:81"), ("HTTPS_PROXY", "https://tls.test")];
        let rules = from_variables(&variables).unwrap();
        assert_eq!(proxy_for(&rules, "http://a.test").unwrap(), "http://plain.test:81");
        assert_eq!(proxy_for(&rules, "https://a.test").unwrap(), "https://tls.test");
        assert_eq!(proxy_for(&from_variables(&variables[..2]).unwrap(), "https://a.test"), None);
    }

    #[test]
    fn no_proxy_takes_domains_networks_ports_and_a_wildcard() {
        let rules = |list| from_variables(&[("HTTP_PROXY", "proxy.test"), ("no_proxy", list)]).unwrap();
        let listed = rules("a.test, .b.test,*.c.test d.test:81,192.0.2.0/24,2001:db8::1,[2001:db8::2]:80");
        for host in
            ["a.test", "x.a.test", "x.b.test", "x.c.test", "d.test:81", "192.0.2.7", "[2001:db8::1]", "[2001:db8::2]"]
        {
            assert_eq!(proxy_for(&listed, &format!("http://{host}")), None, "{host}");
        }
        for host in ["xa.test", "d.test", "198.51.100.7", "[2001:db8::2]:81"] {
            assert!(proxy_for(&listed, &format!("http://{host}")).is_some(), "{host}");
            assert_eq!(proxy_for(&rules("*"), &format!("http://{host}")), None, "{host}");
        }
    }

    #[test]
    fn loopback_is_never_proxied() {
        let rules = ProxyRules::from_url("http://proxy.test").unwrap();
        for host in ["localhost", "LOCALHOST.", "a.localhost", "127.0.0.1", "127.9.9.9", "[::1]", "[::ffff:7f00:1]"] {
            assert_eq!(proxy_for(&rules, &format!("https://{host}:1")), None, "{host}");
        }
        assert!(proxy_for(&rules, "https://localhost.test").is_some());
    }

    #[test]
    fn a_password_is_decoded_for_the_header_and_is_in_no_message() {
        for url in ["http://u:p%40ss@proxy.test", "http://u:p@ss@proxy.test"] {
            let proxy = ProxyRules::from_url(url).unwrap().server_for(&"http://a.test".parse().unwrap()).unwrap();
            assert_eq!(proxy.authorization().unwrap(), "Basic dTpwQHNz");
            assert_eq!(proxy.to_string(), "http://proxy.test");
        }
        for url in ["socks5://u:secret@proxy.test", "http://u:1/secret@proxy.test", "http://u:secret@"] {
            assert!(!ProxyRules::from_url(url).err().unwrap().contains("secret"));
            assert!(!from_variables(&[("HTTPS_PROXY", url)]).err().unwrap().contains("secret"));
        }
    }
}
