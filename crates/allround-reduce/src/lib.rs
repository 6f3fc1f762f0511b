//! Reduction and copy kernels, chosen by CPU feature.
