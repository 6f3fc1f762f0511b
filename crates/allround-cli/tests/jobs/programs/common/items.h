/* The data of the tests: seeded items, the reference for each op, and datatypes whose layout is known by formula. */
#pragma once
#include "check.h"

static inline uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ a >> 29) * 0xd1342543de82ef95u + b + 1;
    x = (x ^ x >> 32) * 0xaf251af3b0f025b5u;
    return x ^ x >> 31;
}

/* A number below the bound, from a stream. */
static inline int draw(uint64_t *stream, int bound) { return (*stream = mix(*stream, 0)) % bound; }

/* An item is at most 8 bytes, and is handled as its little-endian bits. AFFINE is the map x -> a * x + b. */
enum kind { UINT8, INT16, INT32, UINT64, FLOAT, DOUBLE, INT_PAIR, AFFINE, KINDS };
static const int item_sizes[] = {1, 2, 4, 8, 4, 8, 8, 8};

/* COMPOSE and SHUFFLED_SUM are user ops. Only the second is commutative. */
enum op { SUM, PROD, MAX, MIN, BXOR, BOR, BAND, LAND, LXOR, MAXLOC, MINLOC, COMPOSE, SHUFFLED_SUM };

static inline bool is_user_op(enum op op) { return op >= COMPOSE; }

static inline enum op draw_op(uint64_t *stream, enum kind kind) {
    if (kind == AFFINE) return draw(stream, 3) ? COMPOSE : SHUFFLED_SUM;
    if (kind == INT_PAIR) return MAXLOC + draw(stream, 2);
    return draw(stream, 2) ? SUM : draw(stream, kind < FLOAT ? LXOR + 1 : MIN + 1);
}

/* With SMALL_VALUES set, no sum rounds or wraps: for algorithms that combine in another order, and for a plain host. */
static bool small_values;

union item { uint64_t bits; int16_t i16; int32_t i32, pair[2]; uint32_t half[2]; float f32; double f64; };

static inline uint64_t item_at(enum kind kind, uint64_t key, long index) {
    uint64_t noise = mix(key, index);
    union item item = {0};
    if (kind == FLOAT) item.f32 = small_values ? 1 + noise % 3 : (float)((int32_t)noise | 1) / (3 << (noise >> 60));
    else if (kind == DOUBLE)
        item.f64 = small_values ? 1 + noise % 3 : (double)(int64_t)(noise | 1) / (3 << (noise >> 60));
    else if (kind == INT_PAIR) item.pair[0] = (int)(noise % 5) - 2, item.pair[1] = (int)(noise >> 54) - 500;
    else if (kind == AFFINE) item.bits = noise | 1;
    else item.bits = small_values || noise % 8 == 0 ? noise % 3 : noise >> (64 - 8 * item_sizes[kind]);
    return item.bits;
}

#define ARITHMETIC(op, x, y) (op == SUM ? x + y : op == PROD ? x * y : (op == MAX) == (x > y) ? x : y)

static inline uint64_t combine(enum kind kind, enum op op, uint64_t left, uint64_t right) {
    union item l = {left}, r = {right}, result = {0};
    if (kind == FLOAT) return result.f32 = ARITHMETIC(op, l.f32, r.f32), result.bits;
    if (kind == DOUBLE) return result.f64 = ARITHMETIC(op, l.f64, r.f64), result.bits;
    uint64_t mask = ~0ull >> (64 - 8 * item_sizes[kind]);
    bool left_is_larger = kind == INT16                     ? l.i16 > r.i16
                          : kind == UINT8 || kind == UINT64 ? left > right
                                                            : l.i32 > r.i32;
    switch (op) {
    case SUM: return (left + right) & mask;
    case PROD: return (left * right) & mask;
    case MAX: return left_is_larger ? left : right;
    case MIN: return left_is_larger ? right : left;
    case BXOR: return left ^ right;
    case BOR: return left | right;
    case BAND: return left & right;
    case LAND: return left && right;
    case LXOR: return !left != !right;
    case MAXLOC:
    case MINLOC:
        if (l.i32 == r.i32) return l.pair[1] < r.pair[1] ? left : right;
        return (op == MAXLOC) == left_is_larger ? left : right;
    case COMPOSE:
        result.half[0] = l.half[0] * r.half[0], result.half[1] = l.half[1] * r.half[0] + r.half[1];
        return result.bits;
    default: return left + right + left * right;
    }
}

/* The canonical order: adjacent pairs, then adjacent pairs of the results, and so on. Overwrites the items. */
static inline uint64_t combine_canonically(enum kind kind, enum op op, uint64_t *items, int count) {
    for (int width = 1; width < count; width *= 2)
        for (int i = 0; i + width < count; i += 2 * width) items[i] = combine(kind, op, items[i], items[i + width]);
    return items[0];
}

/* How the items lie in one element of a datatype. Counts of items are multiples of GRAIN where a shape needs it. */
enum shape { DENSE, SPACED, BEFORE_BASE, TRIPLE, REVERSED, PAIRS_APART, SHAPES };
enum { GRAIN = 6, SHAPES_OF_ONE_ITEM = TRIPLE, MAX_OVERHANG = 3 };
static const struct { int items, extent, places[GRAIN]; } shapes[SHAPES] = {
    [DENSE] = {1, 1, {0}},           [SPACED] = {1, 2, {0}},      [BEFORE_BASE] = {1, 1, {-MAX_OVERHANG}},
    [TRIPLE] = {3, 3, {0, 1, 2}},    [REVERSED] = {2, 2, {1, 0}}, [PAIRS_APART] = {6, 9, {0, 1, 3, 4, 7, 8}}};

/* The place of an item among consecutive elements, in items from the buffer's address. */
static inline long place_of(enum shape shape, long index) {
    if (shape == DENSE) return index;
    return index / shapes[shape].items * shapes[shape].extent + shapes[shape].places[index % shapes[shape].items];
}

static MPI_Datatype datatypes[KINDS][SHAPES];
static MPI_Op ops[SHUFFLED_SUM + 1];

/* A user function learns the layout only from the handle, which must be the one that the program passed. */
static inline void apply(enum op op, char *in, char *inout, int count, MPI_Datatype type) {
    int shape = 0;
    while (shape < SHAPES && datatypes[AFFINE][shape] != type) shape++;
    CHECK(shape < SHAPES, "(a user op got an unknown datatype)");
    for (long i = 0; i < (long)count * shapes[shape].items; i++) {
        uint64_t left, right;
        memcpy(&left, in + 8 * place_of(shape, i), 8);
        memcpy(&right, inout + 8 * place_of(shape, i), 8);
        right = combine(AFFINE, op, left, right);
        memcpy(inout + 8 * place_of(shape, i), &right, 8);
    }
}

static inline void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    apply(COMPOSE, in, inout, *count, *type);
}

static inline void shuffled_sum(void *in, void *inout, int *count, MPI_Datatype *type) {
    apply(SHUFFLED_SUM, in, inout, *count, *type);
}

static inline MPI_Datatype make_datatype(enum kind kind, enum shape shape) {
    MPI_Datatype items[] = {MPI_UINT8_T, MPI_SHORT,  MPI_INT,  MPI_UINT64_T,
                            MPI_FLOAT,   MPI_DOUBLE, MPI_2INT, MPI_UINT64_T};
    MPI_Datatype placed, type;
    if (shape == DENSE && kind != AFFINE) return items[kind];
    MPI_Type_create_indexed_block(shapes[shape].items, 1, shapes[shape].places, items[kind], &placed);
    int lower_bound = shape == BEFORE_BASE ? -MAX_OVERHANG : 0;
    MPI_Type_create_resized(placed, lower_bound * item_sizes[kind], shapes[shape].extent * item_sizes[kind], &type);
    MPI_Type_free(&placed);
    MPI_Type_commit(&type);
    return type;
}

static inline void make_types_and_ops(void) {
    MPI_Op predefined[] = {MPI_SUM,  MPI_PROD, MPI_MAX,  MPI_MIN,    MPI_BXOR,  MPI_BOR,
                           MPI_BAND, MPI_LAND, MPI_LXOR, MPI_MAXLOC, MPI_MINLOC};
    small_values = getenv("SMALL_VALUES");
    memcpy(ops, predefined, sizeof predefined);
    MPI_Op_create(compose, false, &ops[COMPOSE]);
    MPI_Op_create(shuffled_sum, true, &ops[SHUFFLED_SUM]);
    for (int kind = 0; kind < KINDS; kind++)
        for (int shape = 0; shape < SHAPES; shape++) datatypes[kind][shape] = make_datatype(kind, shape);
}
