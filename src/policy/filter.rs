//! A filter on results as a policy states it. The masking is in [`crate::mask`].

use std::fmt;

use super::condition::{Expression, Facts};
use super::matching::{Audience, Membership, Targets};
use super::source::Source;
use super::spec::{self, Mode};
use crate::caller::Caller;
use crate::mask::{Action, Field, MaskPattern, MaskRules};
use crate::yaml::{Location, Problem};

pub(crate) struct ResultFilter {
    pub id: String,
    pub targets: Targets,
    pub audience: Audience,
    pub when: Option<Expression>,
    pub masks: MaskRules,
    /// In bytes.
    pub max_size: Option<usize>,
    pub reason: Option<String>,
    pub monitor: bool,
    pub source: Source,
}

impl ResultFilter {
    pub(super) fn compile(spec: spec::Filter, source: Source) -> Result<Self, Problem> {
        let at = source.at();
        let spec::Filter { tools, resources, prompts, except, .. } = spec;
        let targets = Targets::new(&spec::Targets { tools, resources, prompts, except });
        if targets.is_empty() {
            return Err(at.key("id").error("the filter names no tool, resource or prompt"));
        }
        let mask_at = at.key("mask");
        let mut fields = parse_each(&spec.remove, &at.key("remove"), |text| Field::parse(text, Action::Remove))?;
        fields.extend(parse_each(&spec.mask.fields, &mask_at.key("fields"), |text| Field::parse(text, Action::Mask))?);
        let patterns = parse_each(&spec.mask.patterns, &mask_at.key("patterns"), MaskPattern::parse)?;
        let masks = MaskRules::new(fields, spec.mask.kinds, patterns);
        let max_size = spec.max_size.map(|size| size.0);
        if masks.is_empty() && max_size.is_none() {
            return Err(at.key("id").error("the filter does nothing; give it `remove`, `mask` or `max_size`"));
        }
        if max_size == Some(0) {
            return Err(at.key("max_size").error("`max_size` must be more than 0"));
        }
        Ok(Self {
            id: spec.id,
            targets,
            audience: Audience::restricted(spec.to),
            when: spec.when.map(|when| Expression::compile(&when, &at.key("when"))).transpose()?,
            masks,
            max_size,
            reason: spec.reason.map(|reason| reason.trim().to_owned()),
            monitor: spec.mode == Mode::Monitor,
            source,
        })
    }

    /// A filter also applies to a caller of whom its `to` is in doubt, and where its `when` cannot be evaluated.
    pub(crate) fn applies(&self, facts: Facts) -> bool {
        self.is_for(facts.caller) && self.when.as_ref().is_none_or(|when| when.catches(facts) != Ok(false))
    }

    /// Whether the filter applies to some request by the caller of `facts`. Their other parts do not count.
    pub(crate) fn may_apply(&self, facts: Facts) -> bool {
        let varies = |when: &Expression| when.varies_by_call() || when.reads_tool();
        if self.when.as_ref().is_some_and(varies) { self.is_for(facts.caller) } else { self.applies(facts) }
    }

    pub(crate) fn names_resources(&self) -> bool {
        !self.targets.resources.listed.is_empty()
    }

    fn is_for(&self, caller: &Caller) -> bool {
        matches!(self.audience.membership(caller), Membership::Member | Membership::InDoubt(_))
    }
}

/// What the filter does, such as "removes notes; masks ssn, any card; cuts at 100.0 KiB".
impl fmt::Display for ResultFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fields =
            |action| self.masks.fields.iter().filter(move |it| it.action == action).map(|it| it.source.clone());
        let kinds = self.masks.kinds.iter().map(|kind| format!("any {}", kind.as_str()));
        let patterns = self.masks.patterns.iter().map(|pattern| format!("/{}/", pattern.source));
        let size = self.max_size.map(|size| bytesize::ByteSize(size as u64).to_string());
        let parts = [
            ("removes", Vec::from_iter(fields(Action::Remove))),
            ("masks", fields(Action::Mask).chain(kinds).chain(patterns).collect()),
            ("cuts at", Vec::from_iter(size)),
        ];
        let given = parts.iter().filter(|(_, what)| !what.is_empty());
        f.write_str(&Vec::from_iter(given.map(|(verb, what)| format!("{verb} {}", what.join(", ")))).join("; "))
    }
}

fn parse_each<T>(
    texts: &[String],
    at: &Location,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Problem> {
    texts.iter().enumerate().map(|(index, text)| parse(text).map_err(|cause| at.key(index).error(cause))).collect()
}
