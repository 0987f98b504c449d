//! The error with which a command fails.

use crate::yaml::{Problem, Problems};

pub(crate) enum Error {
    /// Errors in config, policy or test files, each with its position.
    Files(Problems),
    Message(String),
    /// A check failed, and the command has already printed the details.
    Failed,
    /// The reader of the command's output has closed the pipe.
    ClosedPipe,
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Self::Files(problems.only_errors())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Files(problem.into())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Message(error.to_string()),
        }
    }
}
