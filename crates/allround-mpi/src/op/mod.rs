//! From the program's ops to the engine's reducers.
