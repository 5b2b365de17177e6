/* Runs every exported workload on inputs from stdin. Each one's name and results go to stdout. */
#include <stdio.h>

#include "launch.h"

static char data[1 << 16];

int main(void) {
    cl_command_queue queue = open_queue();
    for (const tilecl_workload *const *each = tilecl_workloads; *each; each++) {
        const tilecl_buffer *buffers = (*each)->buffers;
        layer self = layer_create(queue, *each);
        for (size_t i = 0; i < (*each)->buffer_count; i++)
            if (buffers[i].role == TILECL_INPUT || buffers[i].role == TILECL_UPDATED) {
                if (fread(data, 1, buffers[i].bytes, stdin) != buffers[i].bytes)
                    return 1;
                layer_write(&self, i, data);
            }
        layer_enqueue(&self);
        fputs((*each)->name, stdout);
        for (size_t i = 0; i < (*each)->buffer_count; i++)
            if (buffers[i].role == TILECL_OUTPUT || buffers[i].role == TILECL_UPDATED) {
                layer_read(&self, i, data);
                fwrite(data, 1, buffers[i].bytes, stdout);
            }
        layer_release(&self);
    }
    return 0;
}
