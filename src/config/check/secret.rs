//! Checks the `secrets` section.

use super::checker::Checker;
use crate::config::provider_url;
use crate::config::secret::{ExchangeGrant, Secret};

pub(super) fn check(checker: &mut Checker) {
    let config = checker.config;
    for (name, secret) in &config.secrets {
        let at = checker.at("/secrets").key(name);
        let Secret { env, file, dir, by, client_credentials, token_exchange } = secret;
        let given =
            [env.is_some(), file.is_some(), dir.is_some(), client_credentials.is_some(), token_exchange.is_some()];
        if given.into_iter().filter(|given| *given).count() != 1 {
            checker.error(
                &at,
                "a secret needs exactly one of `env`, `file`, `dir`, `client_credentials` and `token_exchange`",
            );
        }
        if dir.is_some() != by.is_some() {
            checker.error(&at, "`dir` and `by` must be given together");
        } else if by.is_some() && secret.caller_path().is_none() {
            checker.error(
                &at.key("by"),
                "must name a field of the caller, such as caller.subject or caller.claims.tenant",
            );
        }
        for (key, oauth) in [("client_credentials", client_credentials), ("token_exchange", token_exchange)] {
            let Some(oauth) = oauth else { continue };
            checker.parsed(&at.key(key).key("token_url"), provider_url(&oauth.token_url));
            checker.check_gateway_credential(&at.key(key).key("client_secret"), Some(&oauth.client_secret));
        }
        if client_credentials.as_ref().is_some_and(|oauth| oauth.grant.is_some()) {
            checker.error(&at.key("client_credentials").key("grant"), "`grant` is only for `token_exchange`");
        }
        if let Some(oauth) = token_exchange.as_ref().filter(|oauth| oauth.grant == Some(ExchangeGrant::OnBehalfOf))
            && (oauth.scopes.is_empty() && oauth.resource.is_none() || oauth.audience.is_some())
        {
            let message =
                "`on_behalf_of` needs the server in `scopes`, as in api://orders/.default, and takes no `audience`";
            checker.error(&at.key("token_exchange").key("grant"), message);
        }
    }
}
