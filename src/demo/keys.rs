//! The demo's keys, which are new for each run.

use super::step::Sender;
use crate::auth::GeneratedApiKey;
use crate::yaml::splice::flow;

/// Each key's holder, subject and role.
type Holder = (Sender, &'static str, &'static str);

const AGENTS: [Holder; 4] = [
    (Sender::Reporting, "reporting-agent", "reporting"),
    (Sender::Support, "support-agent", "support"),
    (Sender::NightlyReport, "nightly-report", "reporting"),
    (Sender::Returns, "returns-agent", "support"),
];
const PEOPLE: [Holder; 2] = [(Sender::Manager, "manager-1", "manager"), (Sender::Operator, "operator-1", "platform")];

pub(crate) struct DemoKeys {
    agents: Vec<(Sender, GeneratedApiKey)>,
    people: Vec<(Sender, GeneratedApiKey)>,
}

impl DemoKeys {
    pub(super) fn generate() -> Self {
        let agent = |(sender, subject, role): Holder| (sender, GeneratedApiKey::new(subject, &[role.to_owned()], &[]));
        let person =
            |(sender, subject, role): Holder| (sender, GeneratedApiKey::for_console(subject, &[role.to_owned()], &[]));
        Self { agents: AGENTS.map(agent).into(), people: PEOPLE.map(person).into() }
    }

    /// It is empty for [`Sender::Anonymous`].
    pub(crate) fn of(&self, sender: Sender) -> &str {
        let mut all = self.agents.iter().chain(&self.people);
        all.find(|(holder, _)| *holder == sender).map_or("", |(_, generated)| &generated.key)
    }

    /// The lines under `auth.api_keys`.
    pub(super) fn agent_entries(&self) -> String {
        entries(&self.agents)
    }

    /// The lines under `console.api_keys`.
    pub(super) fn console_entries(&self) -> String {
        entries(&self.people)
    }
}

fn entries(keys: &[(Sender, GeneratedApiKey)]) -> String {
    Vec::from_iter(keys.iter().map(|(_, generated)| format!("    - {}", flow(&generated.entry)))).join("\n")
}
