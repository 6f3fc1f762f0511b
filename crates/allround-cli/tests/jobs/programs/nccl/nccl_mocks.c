// What the NCCL plugin asks of CUDA's driver and of NCCL itself, in one library that is linked as libcuda.so.1.
#include <stdlib.h>

static _Thread_local int current;

void set_device(int ordinal) { current = ordinal; }

int cuCtxGetDevice(int *ordinal) {
  *ordinal = current;
  return 0;
}

int cuDeviceGetUuid(unsigned char *uuid, int ordinal) {
  for (int byte = 0; byte < 16; byte++) uuid[byte] = 16 * byte + ordinal;
  return 0;
}

void mock_logger(void) {}

int ncclGetVersion(int *code) {
  *code = atoi(getenv("RELEASE") ? getenv("RELEASE") : "22809");
  return 0;
}
