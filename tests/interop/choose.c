/* Stands in for a driver with a device for each argument, and prints the one that is opened. */
#include <stdio.h>
#include <stdlib.h>

#include "launch.h"

static char **names;

cl_int clGetPlatformIDs(cl_uint most, cl_platform_id *platforms, cl_uint *count) {
    (void)most;
    *platforms = NULL, *count = 1;
    return CL_SUCCESS;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint most,
                      cl_device_id *devices, cl_uint *count) {
    (void)platform, (void)type;
    for (*count = 0; *count < most && names[*count]; ++*count)
        devices[*count] = (cl_device_id)names[*count];
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info query, size_t most, void *value,
                       size_t *size) {
    (void)query, (void)size;
    snprintf(value, most, "%s", (char *)device);
    return CL_SUCCESS;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count,
                           const cl_device_id *devices,
                           void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *),
                           void *data, cl_int *status) {
    (void)properties, (void)count, (void)notify, (void)data, (void)status;
    fputs((char *)devices[0], stdout);
    exit(EXIT_SUCCESS);
}

int main(int count, char **arguments) {
    (void)count;
    names = arguments + 1;
    open_queue();
    return EXIT_FAILURE;
}
