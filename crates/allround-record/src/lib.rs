//! The recording's format, its writer and its reader.
