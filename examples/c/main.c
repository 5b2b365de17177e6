/* Runs a pooling layer and a long sum with no Python, and checks both against plain C.

       tilecl export layers.toml -o exported
       cc -std=c99 -Iexported main.c launch.c -lOpenCL -lm -o layers && ./layers
*/
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "launch.h"

enum { X, Y }; /* A workload's buffers: its inputs, and then its outputs. */

static float *allocate(const tilecl_buffer *buffer) {
    float *data = malloc(buffer->bytes);
    check(data ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY, "malloc");
    return data;
}

static int pool_is_right(const tilecl_workload *workload, const float *x, const float *y) {
    const int64_t *in = workload->buffers[X].shape, *out = workload->buffers[Y].shape;
    for (int64_t plane = 0; plane < out[0] * out[1]; plane++)
        for (int64_t i = 0; i < out[2]; i++)
            for (int64_t j = 0; j < out[3]; j++) {
                float largest = -INFINITY;
                for (int64_t row = 2 * i - 1; row <= 2 * i + 1; row++)
                    for (int64_t column = 2 * j - 1; column <= 2 * j + 1; column++)
                        if (row >= 0 && row < in[2] && column >= 0 && column < in[3])
                            largest = fmaxf(largest, x[(plane * in[2] + row) * in[3] + column]);
                if (*y++ != largest)
                    return 0;
            }
    return 1;
}

static int sum_is_right(const tilecl_workload *workload, const float *x, const float *y) {
    double total = 0;
    for (int64_t i = 0; i < workload->buffers[X].shape[0]; i++)
        total += x[i];
    return fabs(*y - total) <= 1e-5 * total;
}

static int run(cl_command_queue queue, const tilecl_workload *workload,
               int (*is_right)(const tilecl_workload *, const float *, const float *)) {
    float *x = allocate(&workload->buffers[X]), *y = allocate(&workload->buffers[Y]);
    for (size_t i = 0; i < workload->buffers[X].bytes / sizeof *x; i++)
        x[i] = (float)rand() / (float)RAND_MAX;

    layer self = layer_create(queue, workload);
    layer_write(&self, X, x);
    layer_enqueue(&self);
    layer_read(&self, Y, y);
    layer_release(&self);

    int right = is_right(workload, x, y);
    printf("%s: %s, launches: %zu, scratch bytes: %zu\n", workload->name, right ? "right" : "WRONG",
           workload->launch_count, workload->scratch_bytes);
    free(x);
    free(y);
    return right;
}

int main(void) {
    printf("Kernels for %s\n", TILECL_DEVICE_NAME);
    cl_command_queue queue = open_queue();
    int right = run(queue, &tilecl_max_pool_0, pool_is_right);
    right &= run(queue, &tilecl_sum_0, sum_is_right);
    close_queue(queue);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
