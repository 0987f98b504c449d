//! What a caller can get into the audit log and other output.
