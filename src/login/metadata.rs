//! The metadata documents of a server (RFC 9728) and of its provider (RFC 8414, OpenID Connect Discovery).

use serde::Deserialize;
use url::Url;

use crate::text::quoted;

#[derive(Deserialize)]
pub(super) struct ResourceMetadata {
    pub resource: String,
    pub authorization_servers: Vec<String>,
    pub scopes_supported: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
pub(super) struct ProviderMetadata {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

impl ResourceMetadata {
    /// Where it may be, in the order in which a client must look.
    pub(super) fn urls(server: &Url) -> Vec<String> {
        let root = format!("{}/.well-known/oauth-protected-resource", server.origin().ascii_serialization());
        let mut urls = vec![format!("{root}{}", server.path().trim_end_matches('/')), root];
        urls.dedup();
        urls
    }

    /// A server that could name any resource would be given tokens that are meant for another.
    pub(super) fn check(&self, server: &Url) -> Result<(), String> {
        let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
        let covers_server = |it: Url| it.origin() == server.origin() && folder(server).starts_with(&folder(&it));
        if !Url::parse(&self.resource).is_ok_and(covers_server) {
            return Err(format!("it is about the resource {}, and not about this server", quoted(&self.resource)));
        }
        if self.authorization_servers.is_empty() {
            return Err("it names no authorization server".to_owned());
        }
        Ok(())
    }
}

impl ProviderMetadata {
    /// Where it may be, in the order in which a client must look.
    pub(super) fn urls(issuer: &Url) -> Vec<String> {
        let origin = issuer.origin().ascii_serialization();
        let path = issuer.path().trim_end_matches('/');
        let mut urls = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        urls.dedup();
        urls
    }

    /// A slash after the host is the one difference that is allowed, since both forms lead to the same document.
    pub(super) fn check(&self, issuer: &str) -> Result<(), String> {
        let with_path = |text: &str| if text.matches('/').count() == 2 { format!("{text}/") } else { text.to_owned() };
        if with_path(&self.issuer) != with_path(issuer) {
            return Err(format!("it names the issuer {}, and not {}", quoted(&self.issuer), quoted(issuer)));
        }
        Ok(())
    }

    pub(super) fn supports_pkce(&self) -> bool {
        self.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256")
    }
}
