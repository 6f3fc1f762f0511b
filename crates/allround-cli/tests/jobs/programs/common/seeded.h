/* Seeded random numbers that are the same on every rank and machine. */
#pragma once
#include <stdint.h>

static inline uint64_t scramble(uint64_t value) {
    value = (value + 1) * 0xd1342543de82ef95u;
    value = (value ^ value >> 29) * 0x9e3779b97f4a7c15u;
    return value ^ value >> 32;
}

/* From `low` to `high`, both included. */
static inline int between(uint64_t *state, int low, int high) { return low + (int)(scramble(++*state) % (high - low + 1)); }
