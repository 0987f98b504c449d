//! The tool, prompt or resource that a request names, and the patterns by which rules and limits select it.

use std::sync::Arc;

use super::tool_name::ToolName;
use super::uri::{ResourceUri, UriPattern};
use crate::policy::spec;
use crate::text::Pattern;

/// One tool, prompt or resource.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub kind: TargetKind,
    /// The name of a tool or a prompt, or the URI of a resource.
    pub name: Arc<str>,
    /// Only for a tool that has the `operation` setting.
    pub operation: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetKind {
    Tool,
    Prompt,
    Resource,
}

/// The `tools`, `prompts`, `resources` and `except` of a rule or a limit.
pub(crate) struct Targets {
    pub tools: NamePatterns,
    pub prompts: NamePatterns,
    pub resources: NamePatterns,
    resource_uris: Vec<UriPattern>,
    except_uris: Vec<UriPattern>,
}

/// Patterns as they are written, and the exceptions to them.
pub(crate) struct NamePatterns {
    pub listed: Vec<Pattern>,
    pub except: Vec<Pattern>,
}

/// A target whose URI, if it is a resource, has been normalized once for comparison with many [`Targets`].
pub(in crate::policy) enum PreparedTarget<'a> {
    Tool(ToolName<'a>),
    Prompt(&'a str),
    Resource(ResourceUri),
}

/// How a URI is compared, since a server may use any of the forms of a [`ResourceUri`].
#[derive(Clone, Copy)]
pub(in crate::policy) enum UriMatch {
    /// Every form must be covered. Allow rules use this.
    Every,
    /// One covered form is enough. All other rules, and limits, use this.
    Any,
}

impl Target {
    pub(in crate::policy) fn new(kind: TargetKind, name: &str) -> Self {
        Self { kind, name: name.into(), operation: None }
    }

    /// The name with the operation, as a policy writes it.
    pub(crate) fn full_name(&self) -> ToolName<'_> {
        ToolName { tool: &self.name, operation: self.operation.as_deref() }
    }
}

impl TargetKind {
    pub(crate) const ALL: [Self; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
        }
    }
}

impl<'a> PreparedTarget<'a> {
    /// `None` for an ambiguous URI, which no rule covers. See [`ResourceUri::parse`].
    pub(in crate::policy) fn new(kind: TargetKind, name: &'a str) -> Option<Self> {
        match kind {
            TargetKind::Tool => Some(Self::Tool(ToolName::whole(name))),
            TargetKind::Prompt => Some(Self::Prompt(name)),
            TargetKind::Resource => ResourceUri::parse(name).map(Self::Resource),
        }
    }
}

impl Targets {
    pub(in crate::policy) fn new(spec: &spec::Targets) -> Self {
        let uris = |patterns: &[String]| patterns.iter().map(|pattern| UriPattern::new(pattern)).collect();
        Self {
            tools: NamePatterns::new(&spec.tools, &spec.except),
            prompts: NamePatterns::new(&spec.prompts, &spec.except),
            resources: NamePatterns::new(&spec.resources, &spec.except),
            resource_uris: uris(&spec.resources),
            except_uris: if spec.resources.is_empty() { Vec::new() } else { uris(&spec.except) },
        }
    }

    pub(crate) fn of_kind(&self, kind: TargetKind) -> &NamePatterns {
        match kind {
            TargetKind::Tool => &self.tools,
            TargetKind::Prompt => &self.prompts,
            TargetKind::Resource => &self.resources,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tools.listed.is_empty() && self.names_only_tools()
    }

    pub(crate) fn names_only_tools(&self) -> bool {
        self.prompts.listed.is_empty() && self.resources.listed.is_empty()
    }

    /// Whether a URI that [`ResourceUri::parse`] refuses could lead to a resource that is listed here.
    pub(in crate::policy) fn may_cover_ambiguous(&self, uri: &str) -> bool {
        self.resource_uris.iter().any(|pattern| pattern.may_match_ambiguous(uri))
    }

    pub(in crate::policy) fn covers(&self, target: &PreparedTarget, uri_match: UriMatch) -> bool {
        let uri = match target {
            PreparedTarget::Tool(name) => return self.tools.contains_tool(*name),
            PreparedTarget::Prompt(name) => return self.prompts.contains(name),
            PreparedTarget::Resource(uri) => uri,
        };
        let every = |patterns: &[UriPattern]| patterns.iter().any(|pattern| pattern.matches_every_form(uri));
        let any = |patterns: &[UriPattern]| patterns.iter().any(|pattern| pattern.matches_any_form(uri));
        match uri_match {
            UriMatch::Every => every(&self.resource_uris) && !any(&self.except_uris),
            UriMatch::Any => any(&self.resource_uris) && !every(&self.except_uris),
        }
    }
}

impl NamePatterns {
    fn new(listed: &[String], except: &[String]) -> Self {
        let patterns = |names: &[String]| names.iter().map(|name| Pattern::new(name)).collect();
        Self { listed: patterns(listed), except: if listed.is_empty() { Vec::new() } else { patterns(except) } }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.contains_tool(ToolName::whole(name))
    }

    pub(crate) fn contains_tool(&self, name: ToolName) -> bool {
        self.listed.iter().any(|pattern| name.is_matched_by(pattern))
            && !self.except.iter().any(|pattern| name.is_matched_by(pattern))
    }

    /// Whether this list is sure to contain every name that `pattern` matches.
    pub(crate) fn contains_all(&self, pattern: &Pattern) -> bool {
        // Only a `*` can match the `*` in the other pattern's text, so a match means that it is at least as wide.
        self.listed.iter().any(|listed| listed.matches(pattern.as_str()))
            && !self.except.iter().any(|except| except.overlaps(pattern))
    }

    /// As [`Self::contains_all`], for a pattern of tools in a policy that has tools with operations.
    pub(crate) fn contains_all_tools(&self, pattern: ToolName) -> bool {
        let tools = Pattern::new(pattern.tool);
        let may_take_out = |except: &Pattern| {
            except.overlaps(&tools)
                || ToolName::readings(except.as_str()).any(|it| Pattern::new(it.tool).overlaps(&tools))
        };
        self.listed.iter().any(|listed| pattern.is_matched_by(listed)) && !self.except.iter().any(may_take_out)
    }
}
