// The kernels of offload.lus. Each takes a pointer for every input, then for every output, then its local memory.

// One work item for each sample of each band.
__kernel void filter_bank(__global const float *x, __global const float *taps, __global float *y) {
    const size_t sample = get_global_id(0), band = get_global_id(1), samples = get_global_size(0);
    float total = 0.0f;
    for (int k = 0; k < 33; k++) total += taps[band * 33 + k] * x[sample + k];
    y[band * samples + sample] = total;
}

// One work group for each band. It adds its squares pairwise in local memory.
__kernel void band_power(__global const float *y, __global float *power, __local float *partial) {
    const size_t i = get_local_id(0), samples = get_local_size(0);
    partial[i] = y[get_global_id(0)] * y[get_global_id(0)];
    for (size_t stride = samples / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < stride) partial[i] += partial[i + stride];
    }
    if (i == 0) power[get_group_id(0)] = partial[0] / samples;
}
