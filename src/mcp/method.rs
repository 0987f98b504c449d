//! The requests that the gateway supports. Any other is refused.

use super::revision::Revision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Initialize,
    Discover,
    Ping,
    ListTools,
    CallTool,
    ListResources,
    ListTemplates,
    ReadResource,
    Subscribe,
    Unsubscribe,
    ListPrompts,
    GetPrompt,
    Complete,
    SetLogLevel,
    Listen,
}

use Method::*;

impl Method {
    const ALL: [Self; 15] = [
        CallTool,
        ListTools,
        Initialize,
        Discover,
        Ping,
        ListResources,
        ListTemplates,
        ReadResource,
        Subscribe,
        Unsubscribe,
        ListPrompts,
        GetPrompt,
        Complete,
        SetLogLevel,
        Listen,
    ];

    pub(crate) fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.as_str() == name)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Initialize => "initialize",
            Discover => "server/discover",
            Ping => "ping",
            ListTools => "tools/list",
            CallTool => "tools/call",
            ListResources => "resources/list",
            ListTemplates => "resources/templates/list",
            ReadResource => "resources/read",
            Subscribe => "resources/subscribe",
            Unsubscribe => "resources/unsubscribe",
            ListPrompts => "prompts/list",
            GetPrompt => "prompts/get",
            Complete => "completion/complete",
            SetLogLevel => "logging/setLevel",
            Listen => "subscriptions/listen",
        }
    }

    pub(crate) fn exists_in(self, revision: Revision) -> bool {
        match self {
            Initialize | Ping | Subscribe | Unsubscribe | SetLogLevel => !revision.is_stateless(),
            Discover | Listen => revision.is_stateless(),
            ListTools | CallTool | ListResources | ListTemplates | ReadResource | ListPrompts | GetPrompt
            | Complete => true,
        }
    }

    /// The parameter that names what the request is about, which `Mcp-Name` mirrors.
    pub(crate) fn name_key(self) -> Option<&'static str> {
        match self {
            CallTool | GetPrompt => Some("name"),
            ReadResource | Subscribe | Unsubscribe => Some("uri"),
            _ => None,
        }
    }

    /// Whether the request is about one tool, prompt or resource, and may take several rounds.
    pub(crate) fn is_call(self) -> bool {
        matches!(self, CallTool | GetPrompt | ReadResource)
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self, ListTools | ListResources | ListTemplates | ListPrompts)
    }

    pub(crate) fn takes_arguments(self) -> bool {
        matches!(self, CallTool | GetPrompt)
    }

    pub(crate) fn is_cacheable(self) -> bool {
        matches!(self, Discover | ListTools | ListResources | ListTemplates | ReadResource | ListPrompts)
    }
}
