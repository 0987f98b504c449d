//! One request that the demo sends, and the outcome that it should have.

pub(crate) struct Step {
    pub(super) sender: Sender,
    pub(super) action: Action,
    pub expected_outcome: &'static str,
    /// Texts in the server's result that must not reach the client.
    pub hidden: &'static [&'static str],
}

/// The holder of a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    Anonymous,
    Reporting,
    Support,
    /// The sample activity has its own two agents, so that it uses up nothing of the others' limits and budgets.
    NightlyReport,
    Returns,
    Manager,
    Operator,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    ListTools,
    /// The arguments are a JSON object.
    Call {
        tool: &'static str,
        arguments: &'static str,
    },
    /// Approves or denies the latest approval request, through the console's API.
    Decide {
        decision: &'static str,
        note: &'static str,
    },
}

impl Step {
    pub(super) const fn list_tools(sender: Sender) -> Self {
        Self { sender, action: Action::ListTools, expected_outcome: "ok", hidden: &[] }
    }

    pub(super) const fn call(
        sender: Sender,
        tool: &'static str,
        arguments: &'static str,
        expected_outcome: &'static str,
    ) -> Self {
        Self { sender, action: Action::Call { tool, arguments }, expected_outcome, hidden: &[] }
    }

    pub(super) const fn decide(
        sender: Sender,
        decision: &'static str,
        note: &'static str,
        expected_outcome: &'static str,
    ) -> Self {
        Self { sender, action: Action::Decide { decision, note }, expected_outcome, hidden: &[] }
    }

    pub(super) const fn hiding(self, hidden: &'static [&'static str]) -> Self {
        Self { hidden, ..self }
    }
}
