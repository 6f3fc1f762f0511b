#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif
void probe_callers(void);
void probe_start(bool eagerly);
void probe_stop(void);
void probe_wait(unsigned milliseconds);
#ifdef __cplusplus
}
#endif

/* Keeps a function's frame: it is not inlined, merged with its like, or left by a tail call. */
#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))
