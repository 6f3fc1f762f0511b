//! Whether this node's ranks use the engine. They decide together, and without sending anything through MPI.

pub fn publish() {}

pub fn meet() {}
