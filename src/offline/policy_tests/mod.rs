//! The tests in `NAME.test.yaml` files.

mod report;
mod run;

pub(crate) use self::report::TestReport;
pub(crate) use self::run::TestFile;
