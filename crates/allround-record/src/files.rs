//! The totals of MPI-IO for each path.

/// What one rank did with the files that it opened under one path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileTraffic {
    /// As the program gave it. Empty for the totals of all paths that there was no room for.
    pub path: String,
    pub calls: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// These two include the waits for nonblocking calls, and syncing counts as writing.
    pub reading_nanoseconds: u64,
    pub writing_nanoseconds: u64,
    /// Opening, closing, setting views and the like.
    pub managing_nanoseconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// A path that the recorder knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileRef(pub(crate) u16);

/// The words of a record.
pub(crate) mod layout {
    pub const PATH: usize = 0;
    pub const CALLS: usize = 1;
    /// One for each direction.
    pub const BYTES: usize = 2;
    /// One for each direction, and then one for all else.
    pub const NANOSECONDS: usize = 4;
    pub const WORDS: usize = 7;
}
