//! The tests in `NAME.test.yaml` files.

mod file;
mod report;
mod run;
mod texts;

pub(crate) use self::file::TestFile;
pub(crate) use self::report::TestReport;
pub(crate) use self::run::run_tests;
