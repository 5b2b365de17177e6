#pragma OPENCL FP_CONTRACT OFF

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void row_sum_0_kernel(
    __global const float *restrict x, long x_offset,
    __global float *restrict partial_)
{
    __local float shared[64] __attribute__((aligned(16)));
    x += x_offset;
    int v1 = (int)get_group_id(0);
    int part = v1 >> 2;
    int v2 = part * 16;
    int v3 = v2 + 16;
    int member = (int)get_local_id(0);
    int i = v1 & 3;
    int v4 = member * 4 + i * 65536;
    __local float *p = shared + member;
    __local float *p1 = shared + (member - (member & 7));
    __local float *p2 = shared + (member - (member >> 3) * 8);
    __global float *p3 = partial_ + (part * 4 + i);
    int v5 = member <= 0;
    float acc = 0.0f;
    for (int k = v2; k < v3; k++) {
        float v6 = acc;
        __global const float *p4 = x + (v4 + k * 512);
        float4 v7 = *(__global const float4 *)p4;
        float v8 = v7.s0 + v7.s1 + v7.s2 + v7.s3;
        float4 v9 = *(__global const float4 *)(p4 + 256);
        float v10 = v6 + (v8 + v9.s0 + v9.s1 + v9.s2 + v9.s3);
        acc = v10;
    }
    float v11 = acc;
    p[0] = v11;
    barrier(CLK_LOCAL_MEM_FENCE);
    float v12 = p1[0];
    float v13 = p1[1];
    float v14 = p1[2];
    float v15 = p1[3];
    float v16 = p1[4];
    float v17 = p1[5];
    float v18 = p1[6];
    float v19 = p1[7];
    float v20 = v12 + v13 + v14 + v15 + v16 + v17 + v18;
    float v21 = v20 + v19;
    barrier(CLK_LOCAL_MEM_FENCE);
    p[0] = v21;
    barrier(CLK_LOCAL_MEM_FENCE);
    float v22 = p2[0];
    float v23 = p2[8];
    float v24 = p2[16];
    float v25 = p2[24];
    float v26 = p2[32];
    float v27 = p2[40];
    float v28 = p2[48];
    float v29 = p2[56];
    float v30 = v22 + v23 + v24 + v25 + v26 + v27 + v28;
    if (v5) p3[0] = v30 + v29;
}

__attribute__((reqd_work_group_size(2, 1, 1)))
__kernel void row_sum_1_kernel(
    __global const float *restrict partial_,
    __global float *restrict y, long y_offset)
{
    __local float shared[2] __attribute__((aligned(16)));
    __local float shared1[2] __attribute__((aligned(16)));
    __local float shared2[2] __attribute__((aligned(16)));
    __local float shared3[2] __attribute__((aligned(16)));
    y += y_offset;
    int member = (int)get_local_id(0);
    __global const float *p = partial_ + member * 4;
    float4 v1 = *(__global const float4 *)p;
    float4 v2 = *(__global const float4 *)(p + 8);
    float v3 = v1.s0 + v2.s0;
    float v4 = v1.s1 + v2.s1;
    float v5 = v1.s2 + v2.s2;
    float v6 = v1.s3 + v2.s3;
    float4 v7 = *(__global const float4 *)(p + 16);
    float v8 = v3 + v7.s0;
    float v9 = v4 + v7.s1;
    float v10 = v5 + v7.s2;
    float v11 = v6 + v7.s3;
    float4 v12 = *(__global const float4 *)(p + 24);
    float v13 = v8 + v12.s0;
    float v14 = v9 + v12.s1;
    float v15 = v10 + v12.s2;
    float v16 = v11 + v12.s3;
    __local float *p1 = shared + member;
    __local float *p2 = shared1 + member;
    __local float *p3 = shared2 + member;
    __local float *p4 = shared3 + member;
    __local float *p5 = shared + 0;
    __local float *p6 = shared1 + 0;
    __local float *p7 = shared2 + 0;
    __local float *p8 = shared3 + 0;
    __global float *p9 = y + 0;
    int v17 = member <= 0;
    p1[0] = v13;
    p2[0] = v14;
    p3[0] = v15;
    p4[0] = v16;
    barrier(CLK_LOCAL_MEM_FENCE);
    float2 v18 = *(__local float2 *)p5;
    float2 v19 = *(__local float2 *)p6;
    float2 v20 = *(__local float2 *)p7;
    float2 v21 = *(__local float2 *)p8;
    if (v17) *(__global float4 *)p9 = (float4)(v18.s0 + v18.s1, v19.s0 + v19.s1, v20.s0 + v20.s1, v21.s0 + v21.s1);
}
