"""Runs inside gdb on libnccl, and prints as macros where the stand-in for CUDA finds each field that it needs."""

import gdb

# The name here, NCCL's or CUDA's types (of which releases have one), and the fields.
WANTED = {
    "ARGUMENTS": (["struct ncclDevKernelArgs"], ["comm", "channelMask", "workStorageType", "workMask", "workBuf"]),
    "BATCH": (["struct ncclDevWorkBatch"], ["nextJump", "nextExtends", "workType", "offsetBase", "offsetBitset"]),
    "COMM": (["struct ncclKernelComm", "struct ncclDevComm"], ["abortFlag", "workStarted", "workCompleted"]),
    "STAMPS": (["struct ncclDevProfiler"], []),
    "MESSAGE": (["struct ncclDevWorkP2p"], ["profilerEnabled"]),
    "COLLECTIVE": (["struct ncclDevWorkColl"], ["profilerEnabled"]),
    "REGISTERED": (["struct ncclDevWorkCollReg"], []),
    "DEVICE": (["struct cudaDeviceProp"], ["major", "totalGlobalMem", "multiProcessorCount", "uuid"]),
    "FUNCTION": (["struct cudaFuncAttributes"], ["maxThreadsPerBlock"]),
    "POINTER": (["struct cudaPointerAttributes"], ["type", "device", "devicePointer"]),
    "LAUNCH": (["struct CUlaunchConfig_st"], ["hStream"]),
}


def lookup(names):
    for name in names:
        try:
            return gdb.lookup_type(name)
        except gdb.error:
            continue
    raise gdb.GdbError(f"the library has none of {names}")


def bits(structure, base=0):
    """The first bit and the width of each field, also within unions that have no name."""
    for field in structure.strip_typedefs().fields():
        if field.name:
            yield field.name, (base + getattr(field, "bitpos", 0), field.bitsize or 8 * field.type.sizeof)
        else:
            yield from bits(field.type, base + field.bitpos)


for own, (names, fields) in WANTED.items():
    structure = lookup(names)
    found = dict(bits(structure))
    print(f"#define {own}_SIZE {structure.sizeof}")
    for field in fields:
        print(f"#define {own}_{field} Field{{{found[field][0]}, {min(found[field][1], 64)}}}")
