//! Where a value comes from, such as `args.edits[].newText`.

use std::fmt;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::offline::lint) struct ValuePath {
    variable: &'static str,
    pub steps: Vec<Step>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::offline::lint) enum Step {
    Member(String),
    /// Some item of a list.
    Item,
}

impl ValuePath {
    pub(super) fn of(variable: &'static str) -> Self {
        Self { variable, steps: Vec::new() }
    }

    pub(super) fn then(&self, step: Step) -> Self {
        Self { variable: self.variable, steps: [&self.steps[..], &[step]].concat() }
    }

    /// The path of the value that is reached after the first `length` steps.
    pub(in crate::offline::lint) fn prefix(&self, length: usize) -> Self {
        Self { variable: self.variable, steps: self.steps[..length].to_vec() }
    }

    pub(super) fn is_in_arguments(&self) -> bool {
        self.variable == "args"
    }
}

impl fmt::Display for ValuePath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.variable)?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Member(name) => write!(f, ".{name}"),
            Step::Item => f.write_str("[]"),
        })
    }
}
