//! A node's shared memory: rendezvous, channels, single copy and waiting.
