/* Every predefined op on every predefined type that the host has, against scalar arithmetic done here. */
#include "../common/check.h"
#include "../common/seeded.h"
#include <complex.h>
#include <stddef.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

typedef unsigned __int128 bits;

enum format { SIGNED, UNSIGNED, IEEE, BRAIN, LONG_DOUBLE };
enum { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, MAXLOC, MINLOC, OPS };
enum group {
    COMPLEX = 1 << SUM | 1 << PROD,
    REAL = COMPLEX | 1 << MAX | 1 << MIN,
    LOGICAL = 1 << LAND | 1 << LOR | 1 << LXOR,
    BYTE = 1 << BAND | 1 << BOR | 1 << BXOR,
    FORTRAN_INTEGER = REAL | BYTE,
    INTEGER = FORTRAN_INTEGER | LOGICAL,
    PAIR = 1 << MAXLOC | 1 << MINLOC,
};

struct field {
    enum format format;
    int size, offset;
};

/* The imaginary part or the index is in `second`, which is otherwise empty. */
struct type {
    enum group group;
    struct field first, second;
};

/* Integers use `whole`. Everything else is a small whole number, which keeps any order of operations exact. */
struct value {
    bits whole;
    double complex number;
};

enum { HOLE = 0xa5, COUNT = 131 };
static int combinations;

static void store(char *element, struct field field, bits whole, double number) {
    union {
        bits whole;
        _Float16 f16;
        float f32;
        double f64;
        _Float128 f128;
        long double extended;
    } as = {whole};
    if (field.format == LONG_DOUBLE) as.extended = number;
    if (field.format == BRAIN) as.f32 = number, as.whole >>= 16;
    if (field.format == IEEE && field.size == 2) as.f16 = number;
    if (field.format == IEEE && field.size == 4) as.f32 = number;
    if (field.format == IEEE && field.size == 8) as.f64 = number;
    if (field.format == IEEE && field.size == 16) as.f128 = number;
    if (field.format == LONG_DOUBLE && __LDBL_MANT_DIG__ == 64) as.whole &= ((bits)1 << 80) - 1;
    memcpy(element + field.offset, &as, field.size);
}

static void store_value(char *element, struct type type, struct value value) {
    store(element, type.first, type.group == PAIR ? (bits)(__int128)creal(value.number) : value.whole, creal(value.number));
    store(element, type.second, (bits)(__int128)cimag(value.number), cimag(value.number));
}

static struct value operand(struct type type, int op, int of_rank, int index) {
    uint64_t state = scramble(of_rank * 1000 + index);
    int spare = 128 - 8 * type.first.size;
    bits whole = (bits)scramble(state + 7) << 64 | scramble(state + 8);
    whole = type.first.format == SIGNED ? (bits)((__int128)whole >> spare) : whole >> spare;
    if (type.group == LOGICAL) whole = 1;
    if ((1 << op & LOGICAL) && between(&state, 0, 2) == 0) whole = 0;
    double real = between(&state, 1, 3) * (between(&state, 0, 1) ? 1 : -1);
    return (struct value){whole, CMPLX(real, type.second.size ? between(&state, 1, 2) : 0)};
}

static struct value combine(struct type type, int op, struct value a, struct value b) {
    double x = creal(a.number), y = creal(b.number);
    bool whole_less = type.first.format == SIGNED ? (__int128)a.whole < (__int128)b.whole : a.whole < b.whole;
    bool less = type.first.format > UNSIGNED || type.group == PAIR ? x < y : whole_less;
    if (type.group == PAIR && x == y) return cimag(a.number) < cimag(b.number) ? a : b;
    switch (op) {
    case SUM: return (struct value){a.whole + b.whole, a.number + b.number};
    case PROD: return (struct value){a.whole * b.whole, a.number * b.number};
    case MAX:
    case MAXLOC: return less ? b : a;
    case MIN:
    case MINLOC: return less ? a : b;
    case LAND: return (struct value){a.whole && b.whole, 0};
    case LOR: return (struct value){a.whole || b.whole, 0};
    case LXOR: return (struct value){!a.whole != !b.whole, 0};
    case BAND: return (struct value){a.whole & b.whole, 0};
    case BOR: return (struct value){a.whole | b.whole, 0};
    default: return (struct value){a.whole ^ b.whole, 0};
    }
}

static void reduce_all_ways(const char *name, MPI_Datatype handle, struct type type, int extent) {
    MPI_Op ops[OPS] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN,  MPI_LAND,   MPI_LOR,
                       MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
    _Alignas(16) char mine[COUNT * 32], got[COUNT * 32], wanted[COUNT * 32];
    for (int op = 0; op < OPS; op++) {
        if (!(type.group & 1 << op)) continue;
        combinations++;
        for (int count = 1; count <= COUNT; count *= COUNT) {
            snprintf(doing, sizeof doing, "op %d on %d of %s", op, count, name);
            memset(mine, rank, sizeof mine), memset(got, HOLE, sizeof got), memset(wanted, HOLE, sizeof wanted);
            for (int i = 0; i < count; i++) {
                struct value result = operand(type, op, 0, i);
                for (int r = 1; r < ranks; r++) result = combine(type, op, result, operand(type, op, r, i));
                store_value(mine + i * extent, type, operand(type, op, rank, i));
                store_value(wanted + i * extent, type, result);
            }
            MPI_Allreduce(mine, got, count, handle, ops[op], MPI_COMM_WORLD);
            for (int i = 0; i < LENGTH(got); i++) CHECK(got[i] == wanted[i], "(byte %d)", i);
        }
    }
}

/* An optional type that the host lacks is null or empty. */
static void plain(const char *name, MPI_Datatype handle, enum group group, enum format format) {
    int size = 0;
    if (handle != MPI_DATATYPE_NULL) MPI_Type_size(handle, &size);
    if (size == 0) return;
    int first = group == COMPLEX || group == PAIR ? size / 2 : size;
    reduce_all_ways(name, handle, (struct type){group, {format, first, 0}, {format, size - first, first}}, size);
}

#define PLAIN(handle, group, format) plain(#handle, handle, group, format)
#define WITH_INT(handle, value_type, format)                                                                           \
    do {                                                                                                               \
        typedef struct {                                                                                               \
            value_type value;                                                                                          \
            int index;                                                                                                 \
        } pair;                                                                                                        \
        struct type type = {PAIR, {format, sizeof(value_type), 0}, {SIGNED, sizeof(int), offsetof(pair, index)}};      \
        reduce_all_ways(#handle, handle, type, sizeof(pair));                                                          \
    } while (0)

static void c_types(void) {
    PLAIN(MPI_CHAR, INTEGER, (char)-1 < 1 ? SIGNED : UNSIGNED);
    PLAIN(MPI_SIGNED_CHAR, INTEGER, SIGNED), PLAIN(MPI_UNSIGNED_CHAR, INTEGER, UNSIGNED);
    PLAIN(MPI_SHORT, INTEGER, SIGNED), PLAIN(MPI_UNSIGNED_SHORT, INTEGER, UNSIGNED);
    PLAIN(MPI_INT, INTEGER, SIGNED), PLAIN(MPI_UNSIGNED, INTEGER, UNSIGNED);
    PLAIN(MPI_LONG, INTEGER, SIGNED), PLAIN(MPI_UNSIGNED_LONG, INTEGER, UNSIGNED);
    PLAIN(MPI_LONG_LONG, INTEGER, SIGNED), PLAIN(MPI_UNSIGNED_LONG_LONG, INTEGER, UNSIGNED);
    PLAIN(MPI_INT8_T, INTEGER, SIGNED), PLAIN(MPI_UINT8_T, INTEGER, UNSIGNED);
    PLAIN(MPI_INT16_T, INTEGER, SIGNED), PLAIN(MPI_UINT16_T, INTEGER, UNSIGNED);
    PLAIN(MPI_INT32_T, INTEGER, SIGNED), PLAIN(MPI_UINT32_T, INTEGER, UNSIGNED);
    PLAIN(MPI_INT64_T, INTEGER, SIGNED), PLAIN(MPI_UINT64_T, INTEGER, UNSIGNED);
    PLAIN(MPI_AINT, INTEGER, SIGNED), PLAIN(MPI_OFFSET, INTEGER, SIGNED), PLAIN(MPI_COUNT, INTEGER, SIGNED);
    PLAIN(MPI_BYTE, BYTE, UNSIGNED);
    PLAIN(MPI_C_BOOL, LOGICAL, UNSIGNED), PLAIN(MPI_CXX_BOOL, LOGICAL, UNSIGNED);
    PLAIN(MPI_FLOAT, REAL, IEEE), PLAIN(MPI_DOUBLE, REAL, IEEE), PLAIN(MPI_LONG_DOUBLE, REAL, LONG_DOUBLE);
    PLAIN(MPI_C_FLOAT_COMPLEX, COMPLEX, IEEE), PLAIN(MPI_CXX_FLOAT_COMPLEX, COMPLEX, IEEE);
    PLAIN(MPI_C_DOUBLE_COMPLEX, COMPLEX, IEEE), PLAIN(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, IEEE);
    PLAIN(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE), PLAIN(MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE);
    WITH_INT(MPI_SHORT_INT, short, SIGNED);
    WITH_INT(MPI_2INT, int, SIGNED);
    WITH_INT(MPI_LONG_INT, long, SIGNED);
    WITH_INT(MPI_FLOAT_INT, float, IEEE);
    WITH_INT(MPI_DOUBLE_INT, double, IEEE);
    WITH_INT(MPI_LONG_DOUBLE_INT, long double, LONG_DOUBLE);
}

static void fortran_types(void) {
    PLAIN(MPI_INTEGER, FORTRAN_INTEGER, SIGNED), PLAIN(MPI_LOGICAL, LOGICAL, UNSIGNED);
    PLAIN(MPI_INTEGER1, FORTRAN_INTEGER, SIGNED), PLAIN(MPI_INTEGER2, FORTRAN_INTEGER, SIGNED);
    PLAIN(MPI_INTEGER4, FORTRAN_INTEGER, SIGNED), PLAIN(MPI_INTEGER8, FORTRAN_INTEGER, SIGNED);
    PLAIN(MPI_REAL, REAL, IEEE), PLAIN(MPI_DOUBLE_PRECISION, REAL, IEEE);
    PLAIN(MPI_REAL4, REAL, IEEE), PLAIN(MPI_REAL8, REAL, IEEE), PLAIN(MPI_REAL16, REAL, IEEE);
    PLAIN(MPI_COMPLEX, COMPLEX, IEEE), PLAIN(MPI_DOUBLE_COMPLEX, COMPLEX, IEEE);
    PLAIN(MPI_COMPLEX8, COMPLEX, IEEE), PLAIN(MPI_COMPLEX16, COMPLEX, IEEE), PLAIN(MPI_COMPLEX32, COMPLEX, IEEE);
    PLAIN(MPI_2INTEGER, PAIR, SIGNED), PLAIN(MPI_2REAL, PAIR, IEEE), PLAIN(MPI_2DOUBLE_PRECISION, PAIR, IEEE);
#ifdef MPI_INTEGER16
    PLAIN(MPI_INTEGER16, FORTRAN_INTEGER, SIGNED);
#endif
#ifdef MPI_REAL2
    PLAIN(MPI_REAL2, REAL, IEEE), PLAIN(MPI_COMPLEX4, COMPLEX, IEEE);
#endif
#ifdef MPI_LOGICAL1
    PLAIN(MPI_LOGICAL1, LOGICAL, UNSIGNED), PLAIN(MPI_LOGICAL2, LOGICAL, UNSIGNED);
    PLAIN(MPI_LOGICAL4, LOGICAL, UNSIGNED), PLAIN(MPI_LOGICAL8, LOGICAL, UNSIGNED);
#endif
#ifdef MPI_LOGICAL16
    PLAIN(MPI_LOGICAL16, LOGICAL, UNSIGNED);
#endif
}

/* A host refuses a precision that it has no type for. */
static void parameterised_types(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int digits = 2; digits <= 30; digits += 4) {
        MPI_Datatype integer, real, complex_type;
        enum format format = digits == 18 ? LONG_DOUBLE : IEEE;
        if (!MPI_Type_create_f90_integer(digits, &integer)) PLAIN(integer, FORTRAN_INTEGER, SIGNED);
        if (!MPI_Type_create_f90_real(digits, 30, &real)) PLAIN(real, REAL, format);
        if (!MPI_Type_create_f90_complex(digits, 30, &complex_type)) PLAIN(complex_type, COMPLEX, format);
    }
}

static void extensions(void) {
#ifdef OPEN_MPI
    PLAIN(MPI_BYTE, INTEGER, UNSIGNED);
#endif
#ifdef MPIX_C_FLOAT16
    PLAIN(MPIX_C_FLOAT16, REAL, IEEE);
#endif
#ifdef MPIX_C_SHORT_FLOAT_COMPLEX
    PLAIN(MPIX_C_SHORT_FLOAT_COMPLEX, COMPLEX, IEEE), PLAIN(MPIX_CXX_SHORT_FLOAT_COMPLEX, COMPLEX, IEEE);
#endif
#ifdef MPIX_BFLOAT16
    PLAIN(MPIX_BFLOAT16, REAL, BRAIN);
#endif
#ifdef MPIX_C_BF16
    PLAIN(MPIX_C_BF16, REAL, BRAIN);
#endif
}

static void few_were_missing(void) { CHECK(combinations > 370, "(%d)", combinations); }

MAIN(MPI_THREAD_SINGLE, SCENARIO(c_types), SCENARIO(fortran_types), SCENARIO(parameterised_types), SCENARIO(extensions),
     SCENARIO(few_were_missing))
