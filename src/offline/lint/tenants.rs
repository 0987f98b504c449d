//! Suggests `idempotency.by` where a write takes one of the caller's claims to its server.

use crate::idempotency::forwarded_claims;
use crate::offline::project::Project;
use crate::policy::Policy;
use crate::yaml::Problems;

/// Claims that describe the person, and so are the same in all of one subject's tokens.
const PERSONAL_CLAIMS: [&str; 9] =
    ["sub", "oid", "upn", "email", "name", "given_name", "family_name", "username", "preferred_username"];

impl Project {
    /// An API key or a certificate always has the same claims, so this concerns only tokens.
    pub(super) fn suggest_records_by(&self, upstream: &str, policy: &Policy, problems: &mut Problems) {
        if self.config.auth.providers().is_empty() {
            return;
        }
        for tool in self.tool_policies(upstream, policy) {
            if tool.settings.key.as_ref().is_none_or(|key| key.by.is_some()) {
                continue;
            }
            let paths = forwarded_claims(&self.config, upstream, &tool);
            let mut claims = paths.iter().filter_map(|path| path.strip_prefix("claims."));
            let Some(claim) = claims.find(|claim| !PERSONAL_CLAIMS.contains(claim)) else { continue };
            let matching =
                policy.tool_entries.iter().filter(|entry| tool.target().full_name().is_matched_by(&entry.pattern));
            let mut keying = matching.filter(|entry| entry.spec.effect.is_some() || entry.spec.idempotency.is_some());
            let Some(entry) = keying.next() else { continue };
            let message = format!(
                "the claim `{claim}` goes to the server with these writes, but a caller's keys are shared by all its values"
            );
            let is_identifier = claim.chars().all(|character| character.is_alphanumeric() || "_.".contains(character));
            let by =
                if is_identifier { format!("caller.claims.{claim}") } else { format!("'caller.claims[\"{claim}\"]'") };
            let help = format!(
                "a key that is used again with another value is `DUPLICATE_REQUEST`; `idempotency: {{ by: {by} }}` starts \
                 separate records for each"
            );
            problems.push(entry.source.at().key_error(message).help(help).warning());
        }
    }
}
