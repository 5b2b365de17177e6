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
    int v5 = max(i - 1, 0);
    int v6 = j_tile + i * 8 + v3;
    int v7 = v6 <= 4094;
    int v8 = ((1 <= v4 + v5 * 8) & (1 <= v6)) & v7;
    int v9 = min(i + 1, 63);
    int v10 = v8 & (v4 + v9 * 8 <= 4094);
    if (v10) {
        int v11 = j_tile * 8;
        int v12 = n * 4096;
        int v13 = v11 + v12;
        __global const float *p = x + (v13 + v5 * 64);
        float8 v14 = vload8(0, p - 1);
        int v15 = 1 <= i;
        int8 v16 = (int8)(-v15);
        int8 v17 = (int8)(v11) + (int8)(0, 1, 2, 3, 4, 5, 6, 7);
        int8 v18 = (int8)(1) <= v17;
        float8 v19 = (v16 & v18) ? v14 : (float8)(0.0f);
        float8 v20 = vload8(0, p);
        float8 v21 = v19 + (v15 ? v20 : (float8)(0.0f));
        float8 v22 = vload8(0, p + 1);
        int8 v23 = v17 <= (int8)(62);
        float8 v24 = v21 + ((v16 & v23) ? v22 : (float8)(0.0f));
        int v25 = v11 + i * 64 + v12;
        __global const float *p1 = x + v25;
        float8 v26 = vload8(0, p1 - 1);
        float8 v27 = v18 ? v26 : (float8)(0.0f);
        float8 v28 = vload8(0, p1);
        float8 v29 = v27 + v28;
        float8 v30 = vload8(0, p1 + 1);
        float8 v31 = v24 + (v29 + (v23 ? v30 : (float8)(0.0f)));
        __global const float *p2 = x + (v13 + v9 * 64);
        float8 v32 = vload8(0, p2 - 1);
        int v33 = i <= 62;
        int8 v34 = (int8)(-v33);
        float8 v35 = (v34 & v18) ? v32 : (float8)(0.0f);
        float8 v36 = vload8(0, p2);
        float8 v37 = v35 + (v33 ? v36 : (float8)(0.0f));
        float8 v38 = vload8(0, p2 + 1);
        __global float *p3 = y + v25;
        vstore8(v31 + (v37 + ((v34 & v23) ? v38 : (float8)(0.0f))), 0, p3);
    } else {
        int v39 = j_tile * 8;
        int v40 = v39 + 8;
        int v41 = i * 64 + n * 4096;
        for (int j = v39; j < v40; j++) {
            float acc = 0.0f;
            int v42 = v41 + j;
            for (int di = 0; di < 3; di++) {
                float v43 = acc;
                float acc1 = 0.0f;
                int v44 = v42 + di * 64;
                int v45 = i + di;
                int v46 = (1 <= v45) & (v45 <= 64);
                for (int dj = 0; dj < 3; dj++) {
                    float v47 = acc1;
                    __global const float *p4 = x + (v44 + dj);
                    int v48 = j + dj;
                    float v49 = (v46 & ((1 <= v48) & (v48 <= 64))) ? p4[-65] : 0.0f;
                    float v50 = v47 + v49;
                    acc1 = v50;
                }
                float v51 = acc1;
                float v52 = v43 + v51;
                acc = v52;
            }
            float v53 = acc;
            __global float *p5 = y + v42;
            p5[0] = v53;
        }
    }
}
