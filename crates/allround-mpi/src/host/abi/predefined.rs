//! MPI's predefined objects, as each ABI spells them.

use std::ffi::CStr;

pub struct Spelling {
    /// The name in `mpi.h`.
    #[allow(dead_code, reason = "only the tests against real headers read it")]
    pub name: &'static str,
    pub open_mpi: Option<&'static CStr>,
    pub mpich: Option<u32>,
    pub standard: Option<u32>,
}

macro_rules! optional {
    () => {
        None
    };
    ($value:literal) => {
        Some($value)
    };
}

macro_rules! spellings {
    ($(#[$doc:meta])* $enum:ident:
     $($variant:ident $name:literal [$($open_mpi:literal)?] [$($mpich:literal)?] [$($standard:literal)?],)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $enum { $($variant,)* }

        impl $enum {
            #[allow(dead_code, reason = "some tables are walked only by tests")]
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn spelling(self) -> &'static Spelling {
                match self {
                    $(Self::$variant => &Spelling {
                        name: $name,
                        open_mpi: optional!($($open_mpi)?),
                        mpich: optional!($($mpich)?),
                        standard: optional!($($standard)?),
                    },)*
                }
            }
        }
    };
}

spellings! {
    /// The objects that are neither ops nor datatypes.
    Predefined:
    CommWorld "MPI_COMM_WORLD" [c"ompi_mpi_comm_world"] [0x4400_0000] [0x101],
    CommSelf "MPI_COMM_SELF" [c"ompi_mpi_comm_self"] [0x4400_0001] [0x102],
    CommNull "MPI_COMM_NULL" [c"ompi_mpi_comm_null"] [0x0400_0000] [0x100],
    RequestNull "MPI_REQUEST_NULL" [c"ompi_request_null"] [0x2c00_0000] [0x180],
    DatatypeNull "MPI_DATATYPE_NULL" [c"ompi_mpi_datatype_null"] [0x0c00_0000] [0x200],
    OpNull "MPI_OP_NULL" [c"ompi_mpi_op_null"] [0x1800_0000] [0x20],
    InfoNull "MPI_INFO_NULL" [c"ompi_mpi_info_null"] [0x1c00_0000] [0x130],
    ErrorsReturn "MPI_ERRORS_RETURN" [c"ompi_mpi_errors_return"] [0x5400_0001] [0x143],
    MessageNoProc "MPI_MESSAGE_NO_PROC" [c"ompi_message_no_proc"] [0x6c00_0000] [0x129],
}

spellings! {
    PredefinedOp:
    Sum "MPI_SUM" [c"ompi_mpi_op_sum"] [0x5800_0003] [0x21],
    Prod "MPI_PROD" [c"ompi_mpi_op_prod"] [0x5800_0004] [0x24],
    Max "MPI_MAX" [c"ompi_mpi_op_max"] [0x5800_0001] [0x23],
    Min "MPI_MIN" [c"ompi_mpi_op_min"] [0x5800_0002] [0x22],
    Land "MPI_LAND" [c"ompi_mpi_op_land"] [0x5800_0005] [0x30],
    Lor "MPI_LOR" [c"ompi_mpi_op_lor"] [0x5800_0007] [0x31],
    Lxor "MPI_LXOR" [c"ompi_mpi_op_lxor"] [0x5800_0009] [0x32],
    Band "MPI_BAND" [c"ompi_mpi_op_band"] [0x5800_0006] [0x28],
    Bor "MPI_BOR" [c"ompi_mpi_op_bor"] [0x5800_0008] [0x29],
    Bxor "MPI_BXOR" [c"ompi_mpi_op_bxor"] [0x5800_000a] [0x2a],
    MaxLoc "MPI_MAXLOC" [c"ompi_mpi_op_maxloc"] [0x5800_000c] [0x39],
    MinLoc "MPI_MINLOC" [c"ompi_mpi_op_minloc"] [0x5800_000b] [0x38],
    Replace "MPI_REPLACE" [c"ompi_mpi_op_replace"] [0x5800_000d] [0x3c],
    NoOp "MPI_NO_OP" [c"ompi_mpi_op_no_op"] [0x5800_000e] [0x3d],
}

spellings! {
    /// A host may have been built without an optional one, so ask about a type only once the program has used it.
    PredefinedType:
    Char "MPI_CHAR" [c"ompi_mpi_char"] [0x4c00_0101] [0x243],
    SignedChar "MPI_SIGNED_CHAR" [c"ompi_mpi_signed_char"] [0x4c00_0118] [0x244],
    UnsignedChar "MPI_UNSIGNED_CHAR" [c"ompi_mpi_unsigned_char"] [0x4c00_0102] [0x245],
    Wchar "MPI_WCHAR" [c"ompi_mpi_wchar"] [0x4c00_040e] [0x23c],
    Byte "MPI_BYTE" [c"ompi_mpi_byte"] [0x4c00_010d] [0x247],
    Packed "MPI_PACKED" [c"ompi_mpi_packed"] [0x4c00_010f] [0x207],
    Short "MPI_SHORT" [c"ompi_mpi_short"] [0x4c00_0203] [0x208],
    UnsignedShort "MPI_UNSIGNED_SHORT" [c"ompi_mpi_unsigned_short"] [0x4c00_0204] [0x20c],
    Int "MPI_INT" [c"ompi_mpi_int"] [0x4c00_0405] [0x209],
    Unsigned "MPI_UNSIGNED" [c"ompi_mpi_unsigned"] [0x4c00_0406] [0x20d],
    Long "MPI_LONG" [c"ompi_mpi_long"] [0x4c00_0807] [0x20a],
    UnsignedLong "MPI_UNSIGNED_LONG" [c"ompi_mpi_unsigned_long"] [0x4c00_0808] [0x20e],
    LongLong "MPI_LONG_LONG" [c"ompi_mpi_long_long_int"] [0x4c00_0809] [0x20b],
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" [c"ompi_mpi_unsigned_long_long"] [0x4c00_0819] [0x20f],
    Int8 "MPI_INT8_T" [c"ompi_mpi_int8_t"] [0x4c00_0137] [0x240],
    Int16 "MPI_INT16_T" [c"ompi_mpi_int16_t"] [0x4c00_0238] [0x248],
    Int32 "MPI_INT32_T" [c"ompi_mpi_int32_t"] [0x4c00_0439] [0x250],
    Int64 "MPI_INT64_T" [c"ompi_mpi_int64_t"] [0x4c00_083a] [0x258],
    Uint8 "MPI_UINT8_T" [c"ompi_mpi_uint8_t"] [0x4c00_013b] [0x241],
    Uint16 "MPI_UINT16_T" [c"ompi_mpi_uint16_t"] [0x4c00_023c] [0x249],
    Uint32 "MPI_UINT32_T" [c"ompi_mpi_uint32_t"] [0x4c00_043d] [0x251],
    Uint64 "MPI_UINT64_T" [c"ompi_mpi_uint64_t"] [0x4c00_083e] [0x259],
    Aint "MPI_AINT" [c"ompi_mpi_aint"] [0x4c00_0843] [0x201],
    Offset "MPI_OFFSET" [c"ompi_mpi_offset"] [0x4c00_0844] [0x203],
    Count "MPI_COUNT" [c"ompi_mpi_count"] [0x4c00_0845] [0x202],
    Float "MPI_FLOAT" [c"ompi_mpi_float"] [0x4c00_040a] [0x210],
    Double "MPI_DOUBLE" [c"ompi_mpi_double"] [0x4c00_080b] [0x214],
    LongDouble "MPI_LONG_DOUBLE" [c"ompi_mpi_long_double"] [0x4c00_100c] [0x220],
    CBool "MPI_C_BOOL" [c"ompi_mpi_c_bool"] [0x4c00_013f] [0x238],
    CFloatComplex "MPI_C_FLOAT_COMPLEX" [c"ompi_mpi_c_float_complex"] [0x4c00_0840] [0x212],
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" [c"ompi_mpi_c_double_complex"] [0x4c00_1041] [0x216],
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" [c"ompi_mpi_c_long_double_complex"] [0x4c00_2042] [0x224],
    CxxBool "MPI_CXX_BOOL" [c"ompi_mpi_cxx_bool"] [0x4c00_0133] [0x239],
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" [c"ompi_mpi_cxx_cplex"] [0x4c00_0834] [0x213],
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" [c"ompi_mpi_cxx_dblcplex"] [0x4c00_1035] [0x217],
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" [c"ompi_mpi_cxx_ldblcplex"] [0x4c00_2036] [0x225],
    FloatInt "MPI_FLOAT_INT" [c"ompi_mpi_float_int"] [0x8c00_0000] [0x228],
    DoubleInt "MPI_DOUBLE_INT" [c"ompi_mpi_double_int"] [0x8c00_0001] [0x229],
    LongInt "MPI_LONG_INT" [c"ompi_mpi_long_int"] [0x8c00_0002] [0x22a],
    ShortInt "MPI_SHORT_INT" [c"ompi_mpi_short_int"] [0x8c00_0003] [0x22c],
    TwoInt "MPI_2INT" [c"ompi_mpi_2int"] [0x4c00_0816] [0x22b],
    LongDoubleInt "MPI_LONG_DOUBLE_INT" [c"ompi_mpi_longdbl_int"] [0x8c00_0004] [0x22d],
    Character "MPI_CHARACTER" [c"ompi_mpi_character"] [0x4c00_011a] [0x21e],
    Integer "MPI_INTEGER" [c"ompi_mpi_integer"] [0x4c00_041b] [0x219],
    Real "MPI_REAL" [c"ompi_mpi_real"] [0x4c00_041c] [0x21a],
    DoublePrecision "MPI_DOUBLE_PRECISION" [c"ompi_mpi_dblprec"] [0x4c00_081f] [0x21c],
    Complex "MPI_COMPLEX" [c"ompi_mpi_cplex"] [0x4c00_081e] [0x21b],
    DoubleComplex "MPI_DOUBLE_COMPLEX" [c"ompi_mpi_dblcplex"] [0x4c00_1022] [0x21d],
    Logical "MPI_LOGICAL" [c"ompi_mpi_logical"] [0x4c00_041d] [0x218],
    TwoInteger "MPI_2INTEGER" [c"ompi_mpi_2integer"] [0x4c00_0820] [0x232],
    TwoReal "MPI_2REAL" [c"ompi_mpi_2real"] [0x4c00_0821] [0x230],
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" [c"ompi_mpi_2dblprec"] [0x4c00_1023] [0x231],
    Integer1 "MPI_INTEGER1" [c"ompi_mpi_integer1"] [0x4c00_012d] [0x2c1],
    Integer2 "MPI_INTEGER2" [c"ompi_mpi_integer2"] [0x4c00_022f] [0x2c9],
    Integer4 "MPI_INTEGER4" [c"ompi_mpi_integer4"] [0x4c00_0430] [0x2d1],
    Integer8 "MPI_INTEGER8" [c"ompi_mpi_integer8"] [0x4c00_0831] [0x2d9],
    Integer16 "MPI_INTEGER16" [c"ompi_mpi_integer16"] [0x4c00_1032] [0x2e1],
    Real2 "MPI_REAL2" [c"ompi_mpi_real2"] [0x4c00_0226] [0x2ca],
    Real4 "MPI_REAL4" [c"ompi_mpi_real4"] [0x4c00_0427] [0x2d2],
    Real8 "MPI_REAL8" [c"ompi_mpi_real8"] [0x4c00_0829] [0x2da],
    Real16 "MPI_REAL16" [c"ompi_mpi_real16"] [0x4c00_102b] [0x2e2],
    Complex4 "MPI_COMPLEX4" [c"ompi_mpi_complex4"] [0x4c00_042e] [0x2d3],
    Complex8 "MPI_COMPLEX8" [c"ompi_mpi_complex8"] [0x4c00_0828] [0x2db],
    Complex16 "MPI_COMPLEX16" [c"ompi_mpi_complex16"] [0x4c00_102a] [0x2e3],
    Complex32 "MPI_COMPLEX32" [c"ompi_mpi_complex32"] [0x4c00_202c] [0x2eb],
    Logical1 "MPI_LOGICAL1" [c"ompi_mpi_logical1"] [0x4c00_0147] [0x2c0],
    Logical2 "MPI_LOGICAL2" [c"ompi_mpi_logical2"] [0x4c00_0248] [0x2c8],
    Logical4 "MPI_LOGICAL4" [c"ompi_mpi_logical4"] [0x4c00_0449] [0x2d0],
    Logical8 "MPI_LOGICAL8" [c"ompi_mpi_logical8"] [0x4c00_084a] [0x2d8],
    Logical16 "MPI_LOGICAL16" [] [0x4c00_104b] [0x2e0],
    Float16 "MPIX_C_FLOAT16" [c"ompi_mpi_short_float"] [0x4c00_0246] [],
    Bfloat16 "MPIX_BFLOAT16" [] [0x4c00_024c] [],
    IntelBfloat16 "MPIX_C_BF16" [] [0x4c00_0247] [],
}
