//! An operator's command. Its JSON form is what the command line sends to a running gateway.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BlockRequest, LabelTarget};
use crate::blocks::Target;
use crate::store::{Counter, RecordFilter, RecordId};

#[derive(Serialize, Deserialize)]
pub(crate) struct AdminRequest {
    /// The operator's user name, for the audit log.
    pub by: String,
    pub command: AdminCommand,
    /// The sender takes a listing row by row. An earlier version of the command line takes one sorted array.
    #[serde(default)]
    pub takes_rows: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum AdminCommand {
    List(RecordFilter),
    Show(RecordId),
    Resolve { id: RecordId, resolution: Resolution, owner: Option<String>, note: Option<String> },
    Budgets(BudgetFilter),
    Reset(BudgetFilter),
    Blocks,
    Block { request: BlockRequest, note: Option<String> },
    Unblock { target: Target, note: Option<String> },
    Labels(LabelTarget),
    ClearLabels { target: LabelTarget, note: Option<String> },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Resolution {
    Done,
    NotRun,
    ClearError,
}

/// Selects budget counters. A field that is `None` matches every counter.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BudgetFilter {
    pub upstream: Option<String>,
    pub id: Option<String>,
    pub holder: Option<String>,
    /// The owner and the id of each budget that `upstream` shares with others. Their counters match as its own do.
    #[serde(default)]
    pub shared: Vec<(String, String)>,
}

impl AdminCommand {
    pub(super) fn has_rows(&self) -> bool {
        matches!(self, Self::List(_) | Self::Budgets(_) | Self::Reset(_))
    }

    pub(crate) fn changes_store(&self) -> bool {
        matches!(
            self,
            Self::Resolve { .. }
                | Self::Reset(_)
                | Self::Block { .. }
                | Self::Unblock { .. }
                | Self::ClearLabels { .. }
        )
    }
}

impl BudgetFilter {
    /// The gateway's internal counters never match. A holder matches by its label or by its key.
    pub(crate) fn matches(&self, counter: &Counter) -> bool {
        let same = |wanted: &Option<String>, found: &String| wanted.as_ref().is_none_or(|wanted| wanted == found);
        let is_shared = || self.shared.iter().any(|(owner, id)| *owner == counter.upstream && *id == counter.id);
        !counter.is_internal()
            && (same(&self.upstream, &counter.upstream) || is_shared())
            && same(&self.id, &counter.id)
            && (same(&self.holder, &counter.label) || same(&self.holder, &counter.holder))
    }
}
