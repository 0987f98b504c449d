//! The ready policies, in front of their real servers.
