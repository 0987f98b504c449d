//! The `Bearer` challenge in a response's `WWW-Authenticate` headers (RFC 6750).

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

#[derive(Default)]
pub(crate) struct BearerChallenge {
    pub error: Option<String>,
    /// Separated by spaces.
    pub scope: Option<String>,
    /// RFC 9728.
    pub resource_metadata: Option<String>,
}

impl BearerChallenge {
    /// It is empty if the response has none that can be read.
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let mut challenges = lines.flat_map(|line| http_auth::ChallengeParser::new(line).map_while(Result::ok));
        let Some(bearer) = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Self::default();
        };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        Self { error: parameter("error"), scope: parameter("scope"), resource_metadata: parameter("resource_metadata") }
    }
}
