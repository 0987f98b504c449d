//! An operator's request to block a caller, and the check of its subject.
//!
//! A block of a mistyped subject stops nobody. But a provider can issue any subject, and a caller may be blocked before
//! their first call, so only what looks like an accident of pasting is refused. A likeness is a warning.

use serde::{Deserialize, Serialize};

use crate::activity::{self, Filter};
use crate::blocks::Target;
use crate::config::Config;
use crate::config::auth::{API_KEY_ISSUER, CERTIFICATE_ISSUER};
use crate::store::StoreClient;
use crate::text::{escape_invisible, fold_case, near_miss, quoted};

#[derive(Serialize, Deserialize)]
pub(crate) struct BlockRequest {
    pub target: Target,
    /// The operator says that the subject is right, however odd it looks.
    is_exact: bool,
    /// The subject in the config that is the target's, or else one that is nearly the same.
    configured: Option<String>,
}

impl BlockRequest {
    pub(crate) fn new(subject: &str, issuer: Option<&str>, is_exact: bool, config: &Config) -> Result<Self, String> {
        let target = Target::to_block(subject, issuer, &config.auth)?;
        let subjects = configured_subjects(config, issuer);
        let configured = if subjects.contains(&subject) { Some(subject) } else { near_miss(subject, subjects) };
        Ok(Self { target, is_exact, configured: configured.map(str::to_owned) })
    }

    /// Refuses the subject, or returns a warning if another caller may have been meant.
    pub(super) async fn check_subject(&self, store: &StoreClient) -> Result<Option<String>, String> {
        let subject = self.target.subject.as_str();
        let filter = Filter { issuer: self.target.issuer_name(), ..Filter::default() };
        // Activity only gives advice, so a block goes ahead without it.
        let calls = activity::search(store, &filter).await.map(|found| found.calls).unwrap_or_default();
        let recent = || calls.iter().map(|call| &*call.subject);
        let is_known = self.configured.as_deref() == Some(subject) || recent().any(|other| other == subject);

        let folded = fold_case(subject.trim());
        let similar_caller = recent().find(|other| *other != subject && fold_case(other.trim()) == folded);
        let likeness = match (self.configured.as_deref().filter(|other| *other != subject), similar_caller) {
            (Some(other), _) => Some(format!("the config has the similar subject {}", quoted(other))),
            (None, Some(other)) => Some(format!("a recent caller has the similar subject {}", quoted(other))),
            (None, None) => None,
        };
        match oddity(subject) {
            Some(oddity) if !is_known && !self.is_exact => Err(format!(
                "the subject {} {oddity}{}; correct it, or if it is right, use `--exact` in the command or `exact` in \
                 the API",
                quoted(subject),
                likeness.map(|likeness| format!(", and {likeness}")).unwrap_or_default(),
            )),
            _ => Ok(likeness.map(|likeness| format!("{likeness}, which this block does not cover"))),
        }
    }
}

fn oddity(subject: &str) -> Option<&'static str> {
    if escape_invisible(subject) != subject {
        Some("has a control character or an invisible one")
    } else if subject.trim() != subject {
        Some("starts or ends with a space")
    } else {
        None
    }
}

/// The subjects of API keys, console keys and client certificates, under one issuer or under all.
fn configured_subjects<'a>(config: &'a Config, issuer: Option<&str>) -> Vec<&'a str> {
    let agents = config.auth.api_keys.iter().map(|key| (API_KEY_ISSUER, &key.subject));
    let people = config.console.iter().flat_map(|console| &console.api_keys).map(|key| (key.issuer(), &key.subject));
    let certificates = config.auth.client_certificates.iter().flat_map(|certificates| certificates.roles.keys());
    let all = agents.chain(people).chain(certificates.map(|subject| (CERTIFICATE_ISSUER, subject)));
    all.filter(|(own, _)| issuer.is_none_or(|issuer| issuer == *own)).map(|(_, subject)| subject.as_str()).collect()
}
