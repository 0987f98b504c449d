//! The `proxy` setting, at the top of the config and on an upstream.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::proxy::ProxyRules;

/// `env` for HTTP_PROXY, HTTPS_PROXY and NO_PROXY, the URL of a proxy, or `false` for none.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Proxy {
    Off(#[schemars(extend("const" = false))] bool),
    /// `env` or a URL.
    Named(String),
}

impl Proxy {
    pub(super) fn url(&self) -> Option<&str> {
        match self {
            Self::Named(url) if url != "env" => Some(url),
            Self::Named(_) | Self::Off(_) => None,
        }
    }
}

/// What a setting means. `None` is a setting that was left out.
pub(crate) fn rules(setting: Option<&Proxy>) -> Result<ProxyRules, String> {
    match setting {
        None | Some(Proxy::Off(_)) => Ok(ProxyRules::default()),
        Some(Proxy::Named(name)) if name == "env" => ProxyRules::from_env(),
        // Commands that run without the deployment's environment leave `${env.X}` as it is.
        Some(Proxy::Named(url)) if url.contains("${env.") => {
            Err("`proxy` needs an environment variable that is not set".to_owned())
        }
        Some(Proxy::Named(url)) => ProxyRules::from_url(url),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::ConfigFile;

    fn setting_for(upstream: Value) -> Option<Proxy> {
        let config = json!({ "version": 1, "auth": {}, "proxy": "env", "upstreams": { "up": upstream } });
        let config = ConfigFile::deserialize(config).unwrap();
        config.proxy_for(&config.upstreams["up"]).cloned()
    }

    #[test]
    fn an_upstream_inherits_the_setting_unless_it_turns_it_off_or_is_local() {
        assert_eq!(setting_for(json!({ "url": "https://a.test" })), Some(Proxy::Named("env".to_owned())));
        let off = setting_for(json!({ "url": "https://a.test", "proxy": false }));
        assert!(off.is_some() && rules(off.as_ref()).unwrap() == ProxyRules::default());
        assert_eq!(setting_for(json!({ "url": "http://[::1]:9" })), None);
        assert_eq!(setting_for(json!({ "url": "http://a.test", "socket": "up.sock" })), None);
        assert_eq!(setting_for(json!({ "command": ["server"] })), None);
    }

    #[test]
    fn a_variable_that_was_not_filled_in_is_not_sent_as_a_password() {
        let setting = Proxy::Named("http://gate:${env.PASSWORD}@proxy.test".to_owned());
        assert!(rules(Some(&setting)).err().unwrap().contains("not set"));
    }
}
