/* Calls the probe from frames of every shape, three times each. */
#include <alloca.h>
#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

#include "probe.h"

APART void use(void *data) { (void)data; }
APART void wrapper(void) { probe_callers(); }
APART void left(void) { wrapper(); }
APART void right(void) { wrapper(); }

APART void large(void) {
    char data[1 << 20];
    use(data);
    wrapper();
}

APART void varying(int bytes) {
    use(alloca(bytes));
    wrapper();
}

APART void aligned(int bytes) {
    _Alignas(256) char data[256];
    use(data);
    use(alloca(bytes));
    wrapper();
}

/* Both callers leave the stack pointer the same, with the return addresses in other places. */
APART void shallow(void) { varying(1024); }
APART void deep(void) {
    char data[512];
    use(data);
    varying(512);
}

APART void recursive(int depth) { depth ? recursive(depth - 1) : left(); }

APART void *on_thread(void *unused) {
    right();
    return unused;
}

APART void on_coroutine(void) {
    static ucontext_t inside, outside;
    static char *stack;
    if (!stack) stack = malloc(1 << 18);
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 1 << 18};
    inside.uc_link = &outside;
    makecontext(&inside, left, 0);
    swapcontext(&outside, &inside);
}

APART int main(void) {
    for (volatile int round = 0; round < 3; round++) {
        left();
        right();
        large();
        aligned(100);
        shallow();
        deep();
        recursive(2);
        recursive(100);
        on_coroutine();
    }
    pthread_t thread;
    pthread_create(&thread, NULL, on_thread, NULL);
    return pthread_join(thread, NULL);
}
