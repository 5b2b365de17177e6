static inline float8 tilecl_load_float8(__global const float *from) {
#if defined(POCL_DEVICE_ADDRESS_BITS)
    typedef float8 loose __attribute__((aligned(1), may_alias));
    return *(__global const loose *)from;
#else
    return vload8(0, from);
#endif
}
static inline void tilecl_store_float8(float8 value, __global float *to) {
#if defined(POCL_DEVICE_ADDRESS_BITS)
    typedef float8 loose __attribute__((aligned(1), may_alias));
    *(__global loose *)to = value;
#else
    vstore8(value, 0, to);
#endif
}

#pragma OPENCL FP_CONTRACT OFF

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void blur_0_kernel(
    __global const float *restrict x, long x_offset,
    __global float *restrict y, long y_offset)
{
    x += x_offset;
    y += y_offset;
    int v1 = (int)get_global_id(0);
    int j_tile = v1 & 7;
    int v2 = v1 >> 3;
    int n = v2 >> 6;
    int v3 = n * 512;
    int v4 = j_tile + v3;
    int i = v2 & 63;
    int v5 = j_tile + i * 8 + v3;
    int v6 = 1 <= v5;
    int v7 = (1 <= v4 + max(i - 1, 0) * 8) & v6;
    int v8 = v4 + min(i + 1, 63) * 8 <= 4094;
    int v9 = (v7 & (v5 <= 4094)) & v8;
    if (v9) {
        int v10 = j_tile * 8;
        int v11 = v10 + i * 64 + n * 4096;
        __global const float *p = x + v11;
        int v12 = 1 <= i;
        float8 v13 = v12 ? tilecl_load_float8(p - 65) : (float8)(0.0f);
        int8 v14 = (int8)(v10) + (int8)(0, 1, 2, 3, 4, 5, 6, 7);
        int8 v15 = (int8)(1) <= v14;
        float8 v16 = v15 ? v13 : (float8)(0.0f);
        float8 v17 = v12 ? tilecl_load_float8(p - 64) : (float8)(0.0f);
        float8 v18 = v16 + v17;
        float8 v19 = v12 ? tilecl_load_float8(p - 63) : (float8)(0.0f);
        int8 v20 = v14 <= (int8)(62);
        float8 v21 = v18 + (v20 ? v19 : (float8)(0.0f));
        float8 v22 = tilecl_load_float8(p - 1);
        float8 v23 = v15 ? v22 : (float8)(0.0f);
        float8 v24 = tilecl_load_float8(p);
        float8 v25 = v23 + v24;
        float8 v26 = tilecl_load_float8(p + 1);
        float8 v27 = v21 + (v25 + (v20 ? v26 : (float8)(0.0f)));
        int v28 = i <= 62;
        float8 v29 = v28 ? tilecl_load_float8(p + 63) : (float8)(0.0f);
        float8 v30 = v15 ? v29 : (float8)(0.0f);
        float8 v31 = v28 ? tilecl_load_float8(p + 64) : (float8)(0.0f);
        float8 v32 = v30 + v31;
        float8 v33 = v28 ? tilecl_load_float8(p + 65) : (float8)(0.0f);
        __global float *p1 = y + v11;
        tilecl_store_float8(v27 + (v32 + (v20 ? v33 : (float8)(0.0f))), p1);
    } else {
        int v34 = j_tile * 8;
        int v35 = v34 + 8;
        int v36 = i * 64 + n * 4096;
        for (int j = v34; j < v35; j++) {
            float acc = 0.0f;
            int v37 = v36 + j;
            for (int di = 0; di < 3; di++) {
                float v38 = acc;
                float acc1 = 0.0f;
                int v39 = v37 + di * 64;
                int v40 = i + di;
                int v41 = (1 <= v40) & (v40 <= 64);
                for (int dj = 0; dj < 3; dj++) {
                    float v42 = acc1;
                    __global const float *p2 = x + (v39 + dj);
                    int v43 = j + dj;
                    float v44 = (v41 & ((1 <= v43) & (v43 <= 64))) ? p2[-65] : 0.0f;
                    float v45 = v42 + v44;
                    acc1 = v45;
                }
                float v46 = acc1;
                float v47 = v38 + v46;
                acc = v47;
            }
            float v48 = acc;
            __global float *p3 = y + v37;
            p3[0] = v48;
        }
    }
}
