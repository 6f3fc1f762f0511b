/* Every way to complete an array of requests. */
#pragma once
#include "check.h"
#include <sched.h>

enum way { WAIT, WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, GET_STATUS, WAYS };

/* Told of each request as soon as MPI says that it is complete. The status is null if it was ignored. */
typedef void on_completion(int index, const MPI_Status *status, void *context);

/* Completes the requests for which `active` is set, and clears it. The others must be null or inactive. */
static inline void complete_all(enum way way, bool ignore_statuses, int count, MPI_Request *requests, bool *active,
                                on_completion *completed, void *context) {
    MPI_Status *storage = zeroed(count, sizeof *storage);
    MPI_Status *statuses = ignore_statuses ? MPI_STATUSES_IGNORE : storage;
    MPI_Status *status = ignore_statuses ? MPI_STATUS_IGNORE : storage;
    int *indices = zeroed(count, sizeof *indices), left = 0, cursor = 0;
    for (int i = 0; i < count; i++) left += active[i];
    while (left > 0) {
        int flag = true, done = 1, error;
        bool whole_array = way == WAITALL || way == TESTALL;
        /* The calls for one request take turns, downwards on odd ranks. */
        do cursor = (cursor + (rank % 2 ? count - 1 : 1)) % count; while (!active[cursor]);
        indices[0] = cursor;
        switch (way) {
        case WAIT: error = MPI_Wait(&requests[cursor], status); break;
        case WAITALL: error = MPI_Waitall(count, requests, statuses); break;
        case WAITANY: error = MPI_Waitany(count, requests, indices, status); break;
        case WAITSOME: error = MPI_Waitsome(count, requests, &done, indices, statuses); break;
        case TEST: error = MPI_Test(&requests[cursor], &flag, status); break;
        case TESTALL: error = MPI_Testall(count, requests, &flag, statuses); break;
        case TESTANY: error = MPI_Testany(count, requests, indices, &flag, status); break;
        case TESTSOME: error = MPI_Testsome(count, requests, &done, indices, statuses); break;
        default: error = MPI_Request_get_status(requests[cursor], &flag, status);
        }
        CHECK(error == MPI_SUCCESS && done != MPI_UNDEFINED, "(way %d)", way);
        if (!flag || done == 0) sched_yield();
        for (int n = 0; flag && n < (whole_array ? count : done); n++) {
            int index = whole_array ? n : indices[n];
            if (whole_array && !active[index]) continue;
            CHECK(index >= 0 && index < count && active[index], "(way %d gave index %d)", way, index);
            active[index] = false, left--;
            completed(index, ignore_statuses ? NULL : &storage[n], context);
            if (way != GET_STATUS) continue;
            CHECK(requests[index] != MPI_REQUEST_NULL);
            MPI_Test(&requests[index], &flag, MPI_STATUS_IGNORE);
            CHECK(flag, "(a request that was complete no longer is)");
        }
    }
    free(storage), free(indices);
}
