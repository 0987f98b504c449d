//! The caller whose labels an operator reads or clears, at one issuer or at all of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::blocks::Issuer;
use crate::config::auth::Auth;
use crate::labels::{self, LabelList, LabelOwner};
use crate::store::{StoreClient, StoreError};

/// Whose labels a command is about.
#[derive(Serialize, Deserialize)]
pub(crate) struct LabelTarget {
    pub(super) subject: String,
    /// As the operator has named it. `None` stands for every issuer.
    pub(super) issuer: Option<String>,
    issuers: Vec<Issuer>,
}

impl LabelTarget {
    pub(crate) fn new(subject: &str, issuer: Option<&str>, auth: &Auth) -> Result<Self, String> {
        let mut issuers = Issuer::all(auth);
        if let Some(name) = issuer {
            Issuer::check_exists(name, auth)?;
            issuers.retain(|known| known.name == name);
        }
        // A provider can be configured both for JWTs and for introspection.
        let mut known = BTreeSet::new();
        issuers.retain(|issuer| known.insert(issuer.id.clone()));
        Ok(Self { subject: subject.to_owned(), issuer: issuer.map(str::to_owned), issuers })
    }

    /// Each list that has a label in force, with the name of its issuer.
    pub(crate) async fn lists(&self, store: &StoreClient) -> Result<Vec<(&str, LabelList)>, StoreError> {
        let mut all = Vec::new();
        for issuer in &self.issuers {
            let lists = labels::lists_of(store, self.owner(issuer)).await?;
            all.extend(lists.into_iter().map(|list| (issuer.name.as_str(), list)));
        }
        Ok(all)
    }

    pub(super) async fn clear(&self, store: &StoreClient) -> Result<BTreeSet<String>, StoreError> {
        let mut cleared = BTreeSet::new();
        for issuer in &self.issuers {
            cleared.extend(labels::clear(store, self.owner(issuer)).await?);
        }
        Ok(cleared)
    }

    fn owner<'a>(&'a self, issuer: &'a Issuer) -> LabelOwner<'a> {
        LabelOwner { issuer_id: &issuer.id, subject: &self.subject }
    }
}
