//! Mistakes that a policy can have and still load.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::catalog::Tool;
use crate::offline::project::Project;
use crate::policy::spec::Key;
use crate::policy::{ArgumentUse, Effect, Expression, Limit, Names, Policy, Rule, TargetPolicy, ToolEntry};
use crate::schema::ToolSignature;
use crate::text::Pattern;
use crate::yaml::{Location, Problems};

/// A tool of a lock file, with the policy that applies to it.
struct PinnedTool<'a> {
    tool: &'a Tool,
    policy: Arc<TargetPolicy>,
}

/// The tools of each upstream that one file governs, by name. `None` where one of them has no lock file.
type GovernedTools<'a> = Option<Vec<&'a PinnedTools<'a>>>;
type PinnedTools<'a> = IndexMap<&'a str, PinnedTool<'a>>;

impl Project {
    pub(crate) fn lint(&self, problems: &mut Problems) {
        let known: HashMap<&str, PinnedTools> = (self.pinned.iter())
            .filter_map(|(name, tools)| {
                let policy = self.policies.by_upstream.get(name)?;
                let tools =
                    tools.iter().map(|(name, tool)| (name.as_str(), PinnedTool { tool, policy: policy.tool(name) }));
                Some((name.as_str(), tools.collect()))
            })
            .collect();
        let rules = Vec::from_iter(self.scoped(&known, |policy| &policy.rules));
        self.lint_callers(rules.iter().map(|(rule, _)| *rule), problems);
        let mut lint = Linter { problems };
        for (rule, scope) in rules {
            let at = rule.source.at();
            let covered = lint.names(&rule.targets.tools, &at.key(rule.effect.key()), &scope);
            lint.expression(
                rule.when.as_ref(),
                &at.key("when"),
                if rule.targets.names_only_tools() { &covered } else { &[] },
            );
        }
        for (rate, scope) in self.scoped(&known, |policy| &policy.rate_limits) {
            lint.limit(&rate.limit, None, &scope);
        }
        for (budget, scope) in self.scoped(&known, |policy| &policy.budgets) {
            lint.limit(&budget.limit, Some(&budget.sum), &scope);
        }
        for (entry, scope) in self.scoped(&known, |policy| &policy.entries) {
            scope.inspect(|tools| lint.entry(entry, tools));
        }
        for (upstream, policy) in &self.policies.by_upstream {
            lint.allows(policy, &self.tool_names(upstream, policy));
        }
        self.lint_lock_files(problems);
    }

    /// Each entry once, however many upstreams share it.
    fn scoped<'a, T: 'a>(
        &'a self,
        known: &'a HashMap<&str, PinnedTools<'a>>,
        entries: impl Fn(&'a Policy) -> &'a Vec<Arc<T>>,
    ) -> impl Iterator<Item = (&'a T, GovernedTools<'a>)> {
        let mut governed = IndexMap::<*const T, (&T, Vec<&str>)>::new();
        for (upstream, policy) in &self.policies.by_upstream {
            for entry in entries(policy) {
                governed.entry(Arc::as_ptr(entry)).or_insert((entry, Vec::new())).1.push(upstream);
            }
        }
        governed.into_values().map(|(entry, upstreams)| (entry, upstreams.iter().map(|it| known.get(it)).collect()))
    }
}

struct Linter<'p> {
    problems: &'p mut Problems,
}

impl Linter<'_> {
    /// Gives the tools that `names` cover.
    fn names<'a>(&mut self, names: &Names, at: &Location, scope: &GovernedTools<'a>) -> Vec<&'a PinnedTool<'a>> {
        let Some(tools) = scope else { return Vec::new() };
        let only_tools = ["resources", "prompts"].iter().all(|key| at.key(key).value().is_none());
        let except = names.except.iter().enumerate().filter(|_| only_tools).map(|found| ("except", found));
        for (key, (index, pattern)) in names.listed.iter().enumerate().map(|found| ("tools", found)).chain(except) {
            if matching(pattern, tools).is_empty() {
                self.no_such_tool(at.key(key).key(index).error(missing(pattern)), pattern, tools);
            }
        }
        let listed = names.listed.iter().flat_map(|pattern| matching(pattern, tools));
        listed.filter(|known| names.contains(&known.tool.name)).collect()
    }

    fn limit(&mut self, limit: &Limit, sum: Option<&Expression>, scope: &GovernedTools) {
        let at = limit.source.at();
        let covered = self.names(&limit.targets.tools, &at, scope);
        let tools = if limit.targets.names_only_tools() { &covered[..] } else { &[] };
        for (key, expression) in [("when", limit.when.as_ref()), ("by", limit.by()), ("sum", sum)] {
            self.expression(expression, &at.key(key), tools);
        }
    }

    fn no_such_tool(&mut self, problem: crate::yaml::Problem, pattern: &Pattern, tools: &[&PinnedTools]) {
        let problem = problem.help("if the server has changed, run `toolgate pin`");
        self.problems.push(problem.suggest(pattern.as_str(), tools.iter().flat_map(|tools| tools.keys().copied())));
    }

    fn expression(&mut self, expression: Option<&Expression>, at: &Location, tools: &[&PinnedTool]) {
        let Some(expression) = expression else { return };
        let names = || tools.iter().map(|known| known.tool.name.as_str());
        for name in expression.tools.iter().filter(|name| !tools.is_empty() && !names().any(|known| known == *name)) {
            self.problems.push(at.error(format!("this covers no tool named `{name}`")).suggest(name, names()));
        }
        for used in &expression.uses {
            let name = used.argument();
            if let ArgumentUse::StartsWith(_, prefix) = used {
                self.starts_with(name, prefix, at);
                continue;
            }
            let is_tested = expression.uses.contains(&ArgumentUse::Tests(name.to_owned()));
            // A condition on several tools may tell them apart before it reads what only some have.
            let (having, lacking): (Vec<&PinnedTool>, Vec<_>) = tools.iter().partition(|known| known.declares(name));
            if let Some(known) = lacking.first().filter(|_| having.is_empty() || !is_tested && !expression.reads_tool())
            {
                self.undeclared(at, name, known);
            } else if let Some(known) = having.iter().find(|known| !is_tested && !known.always_has(name)) {
                let message =
                    format!("`{name}` is optional in `{}`, and without it this cannot be evaluated", known.tool.name);
                let help = format!("guard it with `has(args.{name})`, or require it in the tool's `schema`");
                self.problems.push(at.error(message).help(help).warning());
            }
        }
    }

    fn starts_with(&mut self, name: &str, prefix: &str, at: &Location) {
        let named = |words: &[&str]| words.iter().any(|word| name.to_lowercase().ends_with(word));
        let (passes, function) = match () {
            () if prefix.contains("://") || named(&["url", "uri"]) => {
                ("`user@host` and longer host names", "url_matches")
            }
            () if prefix.starts_with('/') || named(&["path", "dir", "file"]) => ("`..`", "path_matches"),
            () => return,
        };
        let problem = at.error(format!("`startsWith` on `{name}` lets {passes} through"));
        self.problems.push(problem.help(format!("use `{function}(args.{name}, [...])`")).warning());
    }

    fn entry(&mut self, entry: &ToolEntry, tools: &[&PinnedTools]) {
        let at = entry.source.at();
        let covered = matching(&entry.pattern, tools);
        let Some(first) = covered.first() else {
            return self.no_such_tool(at.key_error(missing(&entry.pattern)), &entry.pattern, tools);
        };
        let schema = entry.fragment.as_ref().map_or(&serde_json::Value::Null, |fragment| &fragment.schema);
        for name in schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys()) {
            if !covered.iter().any(|known| known.declares(name)) {
                self.undeclared(&at.key("schema").key("properties").key(name), name, first);
            }
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(|name| name.as_str());
        let mut needed: Vec<_> = required.map(|name| (at.key("schema").key("required"), name)).collect();
        if let Some(Key::Derived { from }) = entry.spec.idempotency.as_ref().and_then(|settings| settings.key.as_ref())
        {
            needed.extend(from.iter().map(|name| (at.key("idempotency").key("key"), name.as_str())));
        }
        for (at, name) in needed {
            covered.iter().find(|known| !known.declares(name)).inspect(|known| self.undeclared(&at, name, known));
        }
    }

    fn undeclared(&mut self, at: &Location, name: &str, known: &PinnedTool) {
        let problem = at.error(format!("the tool `{}` has no argument `{name}`", known.tool.name));
        self.problems.push(problem.suggest(name, known.signature().declared().names()));
    }

    fn allows(&mut self, policy: &Policy, tools: &BTreeSet<&str>) {
        let mut beaten = IndexMap::<&str, Option<Arc<Rule>>>::new();
        let tools: Vec<_> = tools.iter().map(|name| (name, policy.tool(name))).collect();
        for (name, tool) in &tools {
            let denies: Vec<_> = tool.rules.iter().filter(|rule| rule.effect == Effect::Deny).collect();
            let mut granting = None;
            for allow in tool.rules.iter().filter(|rule| rule.effect == Effect::Allow) {
                let deny = denies.iter().find(|deny| deny.always_beats(allow)).map(|deny| Arc::clone(deny));
                granting = granting.or(deny.is_none().then_some(allow));
                beaten.entry(&allow.id).and_modify(|so_far| *so_far = so_far.take().and(deny.clone())).or_insert(deny);
            }
            if let Some(allow) = granting.filter(|_| tool.settings.effect.is_none() && tool.settings.key.is_none()) {
                let problem =
                    allow.source.at().key("allow").key_error(format!("`{name}` is allowed and has no `effect`"));
                let help =
                    "it is taken for a write without a key; give it `effect: read` or `effect: write` under `tools`";
                self.problems.push(problem.help(help).warning());
            }
        }
        for allow in policy.rules.iter().filter(|rule| rule.targets.names_only_tools()) {
            if let Some(Some(deny)) = beaten.get(allow.id.as_str()) {
                let message = format!("this allow grants nothing, because the deny `{}` always beats it", deny.id);
                self.problems.push(allow.source.at().key("allow").key_error(message).warning());
            }
        }
    }
}

impl PinnedTool<'_> {
    fn signature(&self) -> ToolSignature<'_> {
        ToolSignature { server: self.tool.schema.as_ref().ok(), policy: &self.policy }
    }

    /// Nothing can be said against a tool whose schema is unusable.
    fn declares(&self, name: &str) -> bool {
        self.tool.schema.is_err()
            || self.signature().declared().declares(name)
            || self.policy.settings.inject.contains_key(name)
    }

    fn always_has(&self, name: &str) -> bool {
        self.tool.schema.is_err()
            || self.signature().outline().requires(name)
            || self.policy.settings.inject.contains_key(name)
    }
}

fn matching<'a>(pattern: &Pattern, scope: &[&'a PinnedTools<'a>]) -> Vec<&'a PinnedTool<'a>> {
    match pattern.is_exact() {
        true => scope.iter().filter_map(|tools| tools.get(pattern.as_str())).collect(),
        false => scope.iter().flat_map(|tools| tools.values()).filter(|it| pattern.matches(&it.tool.name)).collect(),
    }
}

fn missing(pattern: &Pattern) -> String {
    format!("no tool in the lock file {} `{pattern}`", if pattern.is_exact() { "is named" } else { "matches" })
}
