#pragma OPENCL FP_CONTRACT OFF

__attribute__((reqd_work_group_size(64, 1, 1)))
__kernel void blur_0_kernel(
    __global const float *restrict x, long x_offset,
    __global float *restrict y, long y_offset)
{
    x += x_offset;
    y += y_offset;
    int v1 = (int)get_global_id(0);
    int j_tile = v1 & 15;
    int v2 = v1 >> 4;
    int i_tile = v2 & 31;
    int n = v2 >> 5;
    int v3 = j_tile * 4 + i_tile * 128 + n * 4096;
    __global const float *p = x + v3;
    int v4 = 1 <= i_tile;
    int v5 = 1 <= j_tile;
    float v6 = (v4 & v5) ? p[-65] : 0.0f;
    float4 v7 = v4 ? *(__global const float4 *)(p - 64) : (float4)(0.0f);
    float v8 = v6 + v7.s0 + v7.s1;
    float v9 = v7.s0 + v7.s1 + v7.s2;
    float v10 = v7.s1 + v7.s2 + v7.s3;
    float v11 = v7.s2 + v7.s3;
    int v12 = j_tile <= 14;
    float v13 = (v4 & v12) ? p[-60] : 0.0f;
    float v14 = v11 + v13;
    float v15 = v5 ? p[-1] : 0.0f;
    float4 v16 = *(__global const float4 *)p;
    float v17 = v15 + v16.s0 + v16.s1;
    float v18 = v8 + v17;
    float v19 = v16.s0 + v16.s1 + v16.s2;
    float v20 = v9 + v19;
    float v21 = v16.s1 + v16.s2 + v16.s3;
    float v22 = v10 + v21;
    float v23 = v16.s2 + v16.s3;
    float v24 = v12 ? p[4] : 0.0f;
    float v25 = v23 + v24;
    float v26 = v14 + v25;
    float v27 = v5 ? p[63] : 0.0f;
    float4 v28 = *(__global const float4 *)(p + 64);
    float v29 = v27 + v28.s0 + v28.s1;
    float v30 = v18 + v29;
    float v31 = v28.s0 + v28.s1 + v28.s2;
    float v32 = v20 + v31;
    float v33 = v28.s1 + v28.s2 + v28.s3;
    float v34 = v22 + v33;
    float v35 = v28.s2 + v28.s3;
    float v36 = v17 + v29;
    float v37 = v19 + v31;
    float v38 = v21 + v33;
    float v39 = v12 ? p[68] : 0.0f;
    float v40 = v35 + v39;
    float4 v41 = (float4)(v30, v32, v34, v26 + v40);
    float v42 = v25 + v40;
    int v43 = i_tile <= 30;
    float v44 = (v43 & v5) ? p[127] : 0.0f;
    float4 v45 = v43 ? *(__global const float4 *)(p + 128) : (float4)(0.0f);
    float v46 = v36 + (v44 + v45.s0 + v45.s1);
    float v47 = v37 + (v45.s0 + v45.s1 + v45.s2);
    float v48 = v38 + (v45.s1 + v45.s2 + v45.s3);
    float v49 = v45.s2 + v45.s3;
    float v50 = (v43 & v12) ? p[132] : 0.0f;
    float4 v51 = (float4)(v46, v47, v48, v42 + (v49 + v50));
    __global float *p1 = y + v3;
    *(__global float4 *)p1 = v41;
    *(__global float4 *)(p1 + 64) = v51;
}
