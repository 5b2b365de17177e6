static inline float tilecl_maximum_float(float a, float b) { float m = a > b ? a : b; return a != a ? a : m; }

#pragma OPENCL FP_CONTRACT OFF

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void softmax_0_kernel(
    __global const float *restrict x, long x_offset,
    __global float *restrict y, long y_offset)
{
    __local float shared[64] __attribute__((aligned(16)));
    __local float shared1[64] __attribute__((aligned(16)));
    x += x_offset;
    y += y_offset;
    int v1 = (int)get_local_id(0);
    int i = (int)get_group_id(0) * 8 + (v1 >> 3);
    int member = v1 & 7;
    int v2 = i * 32 + member * 4;
    __global const float *p = x + v2;
    float4 v3 = *(__global const float4 *)p;
    float v4 = tilecl_maximum_float(tilecl_maximum_float(tilecl_maximum_float(v3.s0, v3.s1), v3.s2), v3.s3);
    __local float *p1 = shared + v1;
    int v5 = v1 - member;
    __local float *p2 = shared + v5;
    __local float *p3 = shared1 + v1;
    __local float *p4 = shared1 + v5;
    __global float *p5 = y + v2;
    p1[0] = v4;
    barrier(CLK_LOCAL_MEM_FENCE);
    float v6 = p2[0];
    float v7 = p2[1];
    float v8 = p2[2];
    float v9 = p2[3];
    float v10 = p2[4];
    float v11 = p2[5];
    float v12 = p2[6];
    float v13 = p2[7];
    float v14 = tilecl_maximum_float(tilecl_maximum_float(tilecl_maximum_float(tilecl_maximum_float(tilecl_maximum_float(tilecl_maximum_float(v6, v7), v8), v9), v10), v11), v12);
    float v15 = tilecl_maximum_float(v14, v13);
    float v16 = exp(v3.s0 - v15);
    float v17 = exp(v3.s1 - v15);
    float v18 = exp(v3.s2 - v15);
    float v19 = exp(v3.s3 - v15);
    p3[0] = v16 + v17 + v18 + v19;
    barrier(CLK_LOCAL_MEM_FENCE);
    float v20 = p4[0];
    float v21 = p4[1];
    float v22 = p4[2];
    float v23 = p4[3];
    float v24 = p4[4];
    float v25 = p4[5];
    float v26 = p4[6];
    float v27 = p4[7];
    float v28 = v20 + v21 + v22 + v23 + v24 + v25 + v26;
    float v29 = v28 + v27;
    *(__global float4 *)p5 = (float4)(v16 / v29, v17 / v29, v18 / v29, v19 / v29);
}
