//! What a request is about, and the lists of names by which rules and limits pick their requests.

use std::sync::Arc;

use super::spec;
use super::uri::{Readings, UriPattern};
use crate::text::Pattern;

/// One tool, prompt or resource.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub kind: TargetKind,
    /// The name of a tool or a prompt, or the URI of a resource.
    pub name: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetKind {
    Tool,
    Prompt,
    Resource,
}

/// The `tools`, `prompts`, `resources` and `except` of a rule or a limit.
pub(crate) struct Targets {
    pub tools: Names,
    pub prompts: Names,
    pub resources: Names,
    resource_uris: Vec<UriPattern>,
    except_uris: Vec<UriPattern>,
}

/// Patterns as they are written, and the exceptions to them.
pub(crate) struct Names {
    pub listed: Vec<Pattern>,
    pub except: Vec<Pattern>,
}

/// A target that is ready to be compared with many [`Targets`].
pub(super) enum Candidate<'a> {
    Tool(&'a str),
    Prompt(&'a str),
    Resource(Readings),
}

/// How a URI is compared, since a server may read it in several ways.
#[derive(Clone, Copy)]
pub(super) enum UriMatch {
    /// Every reading must be covered. This is for an allow.
    Every,
    /// One covered reading is enough. This is for whatever restricts.
    Any,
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

impl<'a> Candidate<'a> {
    /// `None` for a URI that no rule can cover, because it is not clear where it leads.
    pub(super) fn new(kind: TargetKind, name: &'a str) -> Option<Self> {
        match kind {
            TargetKind::Tool => Some(Self::Tool(name)),
            TargetKind::Prompt => Some(Self::Prompt(name)),
            TargetKind::Resource => Readings::of(name).map(Self::Resource),
        }
    }
}

impl Targets {
    pub(super) fn new(spec: &spec::Targets) -> Self {
        let uris = |patterns: &[String]| patterns.iter().map(|pattern| UriPattern::new(pattern)).collect();
        Self {
            tools: Names::new(&spec.tools, &spec.except),
            prompts: Names::new(&spec.prompts, &spec.except),
            resources: Names::new(&spec.resources, &spec.except),
            resource_uris: uris(&spec.resources),
            except_uris: if spec.resources.is_empty() { Vec::new() } else { uris(&spec.except) },
        }
    }

    pub(crate) fn of_kind(&self, kind: TargetKind) -> &Names {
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

    pub(super) fn covers(&self, candidate: &Candidate, uri_match: UriMatch) -> bool {
        let uri = match candidate {
            Candidate::Tool(name) => return self.tools.contains(name),
            Candidate::Prompt(name) => return self.prompts.contains(name),
            Candidate::Resource(uri) => uri,
        };
        let every = |patterns: &[UriPattern]| patterns.iter().any(|pattern| pattern.surely_matches(uri));
        let any = |patterns: &[UriPattern]| patterns.iter().any(|pattern| pattern.may_match(uri));
        match uri_match {
            UriMatch::Every => every(&self.resource_uris) && !any(&self.except_uris),
            UriMatch::Any => any(&self.resource_uris) && !every(&self.except_uris),
        }
    }
}

impl Names {
    fn new(listed: &[String], except: &[String]) -> Self {
        let patterns = |names: &[String]| names.iter().map(|name| Pattern::new(name)).collect();
        Self { listed: patterns(listed), except: if listed.is_empty() { Vec::new() } else { patterns(except) } }
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.listed.iter().any(|pattern| pattern.matches(name))
            && !self.except.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether these are sure to contain every name that `pattern` matches.
    pub(crate) fn contains_all(&self, pattern: &Pattern) -> bool {
        // Only a `*` can match the `*` in the other pattern's text, so a match means that it is at least as wide.
        self.listed.iter().any(|listed| listed.matches(pattern.as_str()))
            && !self.except.iter().any(|except| except.overlaps(pattern))
    }
}
